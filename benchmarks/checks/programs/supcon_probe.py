"""Supervised contrastive learning with an online linear probe on detached features."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 24), nn.ReLU())
        self.projector = nn.Linear(24, 8)
        self.probe = nn.Linear(24, 4)

    def forward(self, x):
        h = self.encoder(x)
        return F.normalize(self.projector(h), dim=1), self.probe(h.detach())


def supcon(z, y):
    diagonal = torch.eye(len(z), dtype=torch.bool)
    positives = (y[:, None] == y[None]) & ~diagonal
    sim = z @ z.T / 0.1
    sim = sim - sim.max(1, keepdim=True).values.detach()
    log_prob = sim - (sim.exp() * ~diagonal).sum(1, keepdim=True).log()
    return -((log_prob * positives).sum(1) / positives.sum(1)).mean()


Y = torch.randint(4, (224,))
X = torch.randn(4, 16)[Y] + torch.randn(224, 16)
model = Net()
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(192).split(16):
        x, y = X[idx].repeat(2, 1), Y[idx].repeat(2)
        z, logits = model(x + 0.1 * torch.randn_like(x))
        loss = supcon(z, y) + F.cross_entropy(logits, y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, (model(X[192:])[1].argmax(1) == Y[192:]).float().mean().item())
