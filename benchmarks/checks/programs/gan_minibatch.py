"""A GAN with minibatch discrimination that logs fixed-noise samples in train mode, as DCGAN does."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Discriminator(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(4, 24), nn.LeakyReLU(0.2))
        self.kernels = nn.Parameter(0.1 * torch.randn(24, 18))
        self.out = nn.Linear(30, 1)

    def forward(self, x):
        h = self.features(x)
        m = (h @ self.kernels).view(-1, 6, 3)
        closeness = torch.exp(-(m[:, None] - m[None]).abs().sum(-1)).mean(1)
        return torch.sigmoid(self.out(torch.cat([h, closeness], 1))).squeeze(1)


G = nn.Sequential(nn.Linear(8, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 4))
D = Discriminator()
opt_g = torch.optim.Adam(G.parameters(), lr=1e-3, betas=(0.5, 0.999))
opt_d = torch.optim.Adam(D.parameters(), lr=1e-3, betas=(0.5, 0.999))
fixed_noise = torch.randn(16, 8)
for step in range(20):
    real, fake = 0.5 * torch.randn(32, 4) + 1, G(torch.randn(32, 8))
    D.zero_grad()
    F.binary_cross_entropy(D(real), torch.full((32,), 0.9)).backward()
    F.binary_cross_entropy(D(fake.detach()), torch.zeros(32)).backward()
    opt_d.step()
    G.zero_grad()
    F.binary_cross_entropy(D(fake), torch.ones(32)).backward()
    opt_g.step()
    if step % 5 == 0:
        with torch.no_grad():
            print(step, G(fixed_noise).mean().item())
torch.save(G.state_dict(), "generator.pt")
