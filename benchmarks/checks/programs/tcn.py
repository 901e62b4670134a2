"""Dilated causal convolutions forecast the next value of noisy sinusoids."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
t = torch.arange(25.0)
series = torch.sin(t * (0.2 + torch.rand(160, 1)) + 6 * torch.rand(160, 1)) + 0.05 * torch.randn(160, 25)
train, held = series[:128], series[128:]


class Block(nn.Module):
    def __init__(self, c, d):
        super().__init__()
        self.p = 2 * d
        self.conv = nn.Conv1d(c, c, 3, dilation=d)
        self.norm = nn.LayerNorm(c)

    def forward(self, x):
        h = self.conv(F.pad(x, (self.p, 0)))
        h = self.norm(h.transpose(1, 2)).transpose(1, 2)
        return x + F.gelu(h)


net = nn.Sequential(nn.Conv1d(1, 16, 1), Block(16, 1), Block(16, 2), Block(16, 4), nn.Conv1d(16, 1, 1))
opt = torch.optim.Adam(net.parameters(), 3e-3)
for ep in range(3):
    for rows in torch.randperm(len(train)).split(16):
        w = train[rows]
        pred = net(w[:, None, :-1]).squeeze(1)
        loss = (pred - w[:, 1:]).pow(2).mean()
        loss.backward()
        opt.step()
        net.zero_grad()
    with torch.no_grad():
        print(ep, "held-out mae", (net(held[:, None, :-1]).squeeze(1) - held[:, 1:]).abs().mean().item())
torch.save(net.state_dict(), "tcn.pt")
