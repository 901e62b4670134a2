"""A conditional hinge GAN with a spectrally normalised projection critic and three critic steps a round."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
sn = nn.utils.parametrizations.spectral_norm


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(3, 4)
        self.net = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 6))

    def forward(self, z, y):
        return self.net(torch.cat([z, self.embed(y)], 1))


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(sn(nn.Linear(6, 24)), nn.LeakyReLU(0.2))
        self.out, self.embed = sn(nn.Linear(24, 1)), sn(nn.Embedding(3, 24))

    def forward(self, x, y):
        h = self.body(x)
        return self.out(h).squeeze(1) + (self.embed(y) * h).sum(1)


G, D, centres = Generator(), Critic(), torch.randn(3, 6)
opt_g = torch.optim.Adam(G.parameters(), lr=1e-3, betas=(0.0, 0.9))
opt_d = torch.optim.Adam(D.parameters(), lr=2e-3, betas=(0.0, 0.9))
for step in range(36):
    y = torch.randint(3, (24,))
    with torch.no_grad():
        fake = G(torch.randn(24, 8), y)
    loss_d = F.relu(1 - D(centres[y] + 0.2 * torch.randn(24, 6), y)).mean() + F.relu(1 + D(fake, y)).mean()
    opt_d.zero_grad()
    loss_d.backward()
    opt_d.step()
    if step % 3 == 2:
        opt_g.zero_grad()
        (-D(G(torch.randn(24, 8), y), y).mean()).backward()
        opt_g.step()
torch.save({"G": G.state_dict(), "D": D.state_dict()}, "gan.pt")
