"""Packed BiLSTM with attention pooling, for an intent label and per-token slots."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.manual_seed(5)
N, L = 120, 11
lens = torch.randint(3, L + 1, (N,))
X = torch.randint(1, 50, (N, L)) * (torch.arange(L) < lens[:, None])
slots, intent = X % 4, X[:, 0] % 3


class Joint(nn.Module):
    def __init__(self):
        super().__init__()
        self.emb = nn.Embedding(50, 12, padding_idx=0)
        self.lstm = nn.LSTM(12, 10, batch_first=True, bidirectional=True)
        self.score = nn.Linear(20, 1, bias=False)
        self.slot = nn.Linear(20, 4)
        self.intent = nn.Linear(20, 3)

    def forward(self, x, n, mask):
        e = self.emb(x)
        packed = pack_padded_sequence(e, n, batch_first=True, enforce_sorted=False)
        h, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=x.size(1))
        s = self.score(h).squeeze(-1)
        a = s.masked_fill(mask == 0, -1e9).softmax(1)
        return self.slot(h), self.intent((a.unsqueeze(-1) * h).sum(1))


m = Joint()
o = torch.optim.Adam(m.parameters(), lr=0.01)
xent = nn.CrossEntropyLoss(reduction="none")
for _e in range(2):
    m.train()
    for ix in torch.randperm(96).split(8):
        mask = (X[ix] > 0).float()
        slot_out, intent_out = m(X[ix], lens[ix], mask)
        per_token = xent(slot_out.permute(0, 2, 1), slots[ix])
        slot_loss = (per_token * mask).sum() / mask.sum()
        loss = slot_loss + xent(intent_out, intent[ix]).mean()
        o.zero_grad()
        loss.backward()
        o.step()
    m.eval()
    _, guess = m(X[96:], lens[96:], (X[96:] > 0).float())
    print("intent accuracy", guess.argmax(1).eq(intent[96:]).float().mean())
