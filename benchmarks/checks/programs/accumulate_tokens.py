"""Token-weighted accumulation: summed losses, gradients divided by the token count, an uneven last group."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class LM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = nn.Embedding(24, 16), nn.LSTM(16, 24, batch_first=True), nn.Linear(24, 24)

    def forward(self, ids):
        return self.head(self.lstm(self.embed(ids))[0])


data = (torch.randint(1, 4, (88, 13)).cumsum(1) % 23 + 1) * (torch.arange(13) < torch.randint(4, 14, (88, 1)))
model = LM()
opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
for _epoch in range(4):
    batches, tokens = torch.randperm(88).split(8), 0
    for i, idx in enumerate(batches, 1):
        x, y = data[idx, :-1], data[idx, 1:]
        F.cross_entropy(model(x).flatten(0, 1), y.flatten(), ignore_index=0, reduction="sum").backward()
        tokens += int((y != 0).sum())
        if i % 4 == 0 or i == len(batches):
            for p in model.parameters():
                p.grad.div_(tokens)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            opt.zero_grad(set_to_none=False)
            tokens = 0
torch.save(model.state_dict(), "lm.pt")
