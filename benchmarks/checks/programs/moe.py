"""Switch-style routed experts with a capacity limit in training and a load-balancing loss."""

import torch
import torch.nn.functional as F
from torch import nn


class SwitchLayer(nn.Module):
    def __init__(self, dim, n_experts=4, capacity_factor=1.0):
        super().__init__()
        self.router = nn.Linear(dim, n_experts)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(dim, dim), nn.GELU()) for _ in range(n_experts))
        self.capacity_factor = capacity_factor

    def forward(self, x):
        n = len(self.experts)
        probs = self.router(x).softmax(-1)
        gate, route = probs.max(-1)
        capacity = int(self.capacity_factor * len(x) / n) if self.training else len(x)
        out = torch.zeros_like(x)
        for e, expert in enumerate(self.experts):
            rows = (route == e).nonzero().flatten()[:capacity]
            if len(rows):
                out = out.index_add(0, rows, gate[rows, None] * expert(x[rows]))
        balance = n * (F.one_hot(route, n).float().mean(0) * probs.mean(0)).sum()
        return x + out, balance


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.inp = nn.Linear(12, 24)
        self.moe = SwitchLayer(24)
        self.out = nn.Linear(24, 5)

    def forward(self, x):
        h, balance = self.moe(self.inp(x))
        return self.out(h), balance


torch.manual_seed(6)
x_all = torch.randn(800, 12)
y_all = x_all[:, :5].abs().argmax(1)
model = Classifier()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for x, y in zip(x_all[:768].split(32), y_all[:768].split(32), strict=False):
    logits, aux = model(x)
    (F.cross_entropy(logits, y) + 0.01 * aux).backward()
    optimizer.step()
    optimizer.zero_grad()
model.eval()
with torch.no_grad():
    print("test loss", F.cross_entropy(model(x_all[768:])[0], y_all[768:]).item())
