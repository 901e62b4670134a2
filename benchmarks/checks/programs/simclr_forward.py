"""SimCLR whose forward returns the per-example NT-Xent losses, also on validation data."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class SimCLR(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 32))
        self.projector = nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 8))

    def forward(self, a, b):
        n = len(a)
        z = F.normalize(self.projector(self.encoder(torch.cat([a, b]))), dim=1)
        sim = (z @ z.T / 0.2).masked_fill(torch.eye(2 * n, dtype=torch.bool), float("-inf"))
        losses = F.cross_entropy(sim, torch.arange(2 * n).roll(n), reduction="none")
        return (losses[:n] + losses[n:]) / 2


def view(x):
    return x * (torch.rand_like(x) > 0.2) + 0.1 * torch.randn_like(x)


X, held_out = torch.randn(192, 16), torch.randn(24, 16)
model = SimCLR()
opt = torch.optim.Adam(model.parameters(), lr=2e-3)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(192).split(24):
        loss = model(view(X[idx]), view(X[idx])).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, model(view(held_out), view(held_out)).mean().item())
torch.save(model.state_dict(), "simclr.pt")
