"""Time-first acoustic model trained with CTC on utterances of different lengths."""

import torch
from torch import nn

torch.manual_seed(0)
T = N = 12
voice = torch.randn(7, 10)
encoder = nn.LSTM(10, 20)
to_letters = nn.Linear(20, 7)
ctc = nn.CTCLoss(blank=0, zero_infinity=True)
opt = torch.optim.Adam([{"params": encoder.parameters()}, {"params": to_letters.parameters(), "lr": 2e-2}], lr=1e-2)

for _step in range(18):
    text = torch.randint(1, 7, (N, 4))
    n_letters = torch.randint(2, 5, (N,))
    n_frames = 3 * n_letters
    frames = voice[text.repeat_interleave(3, 1).t()] + 0.3 * torch.randn(T, N, 10)
    frames *= (torch.arange(T)[:, None] < n_frames)[..., None]
    scores = to_letters(encoder(frames)[0])
    loss = ctc(scores.log_softmax(2), text, n_frames, n_letters)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
