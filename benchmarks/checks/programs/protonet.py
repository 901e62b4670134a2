"""Episodic prototypical network in which support and query examples share one forward pass."""

import torch
from torch import nn

WAY, SHOT, QUERY = 4, 2, 2


class Proto(nn.Module):
    def __init__(self):
        super().__init__()
        self.f = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))

    def forward(self, support, query):
        z = self.f(torch.cat([support, query]))
        centres = z[: WAY * SHOT].view(WAY, SHOT, -1).mean(1)
        return -(torch.cdist(z[WAY * SHOT :], centres) ** 2)


def episode():
    x = torch.randn(WAY, 1, 16) + 0.8 * torch.randn(WAY, SHOT + QUERY, 16)
    return x[:, :SHOT].flatten(0, 1), x[:, SHOT:].flatten(0, 1), torch.arange(WAY).repeat_interleave(QUERY)


torch.manual_seed(4)
net = Proto()
opt = torch.optim.Adam(net.parameters())
for _ in range(20):
    s, q, y = episode()
    loss = -net(s, q).log_softmax(1).gather(1, y[:, None]).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
net.eval()
with torch.no_grad():
    s, q, y = episode()
    print((net(s, q).argmax(1) == y).float().mean())
