"""Quantile regression with the pinball loss, and Monte Carlo dropout for model uncertainty."""

import torch
from torch import nn

torch.manual_seed(0)
X = torch.randn(300, 5)
y = X[:, 0] + X[:, 1].abs() * torch.randn(300)
qs = torch.tensor([0.1, 0.5, 0.9])
net = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 3))
opt = torch.optim.Adagrad(net.parameters(), 0.05)
for _step in range(30):
    pick = torch.randint(0, 240, (24,))
    diff = y[pick].unsqueeze(1) - net(X[pick])
    pinball = torch.maximum(qs * diff, (qs - 1) * diff).mean()
    opt.zero_grad()
    pinball.backward()
    opt.step()

net.eval()
with torch.no_grad():
    lo, mid, hi = net(X[240:]).unbind(1)
    print("coverage", ((lo < y[240:]) & (y[240:] < hi)).float().mean().item())
    net[2].train()
    draws = torch.stack([net(X[240:]) for _ in range(10)])
print("spread of the median", draws[..., 1].std(0).mean().item())
