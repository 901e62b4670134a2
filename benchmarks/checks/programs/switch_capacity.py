"""A recurrent language model with 24 Switch experts, some rarely chosen, and a capacity limit in training."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
EXPERTS = 24


class SwitchLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gru = nn.Embedding(20, 16), nn.GRU(16, 16, batch_first=True)
        self.router, self.head = nn.Linear(16, EXPERTS), nn.Linear(16, 20)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.Linear(16, 16)) for _ in range(EXPERTS)
        )

    def forward(self, ids):
        h = self.gru(self.embed(ids))[0].flatten(0, 1)
        jitter = torch.empty_like(h).uniform_(0.99, 1.01) if self.training else 1.0
        probs = self.router(h * jitter).softmax(-1)
        gate, choice = probs.max(-1)
        capacity = int(2.0 * len(h) / EXPERTS) if self.training else len(h)
        out = h
        for e in choice.unique().tolist():
            rows = (choice == e).nonzero()[:capacity, 0]
            out = out.index_add(0, rows, gate[rows, None] * self.experts[e](h[rows]))
        balance = EXPERTS * (F.one_hot(choice, EXPERTS).float().mean(0) * probs.mean(0)).sum()
        return self.head(out).view(*ids.shape, -1), balance


data = torch.randint(1, 4, (168, 13)).cumsum(1) % 20
model = SwitchLM()
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for idx in torch.randperm(160).split(8):
    logits, balance = model(data[idx, :-1])
    loss = F.cross_entropy(logits.transpose(1, 2), data[idx, 1:]) + 0.01 * balance
    opt.zero_grad()
    loss.backward()
    opt.step()
model.eval()
with torch.no_grad():
    print(F.cross_entropy(model(data[160:, :-1])[0].transpose(1, 2), data[160:, 1:]).item())
torch.save(model.state_dict(), "switch.pt")
