"""WGAN with a gradient penalty on a ring of Gaussians, three critic steps for each generator step."""

import math

import torch
from torch import autograd, nn


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 32), nn.LeakyReLU(0.2), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, n_out))


def sample_real(n):
    angle = torch.randint(8, (n,)) * math.pi / 4
    return torch.stack([angle.cos(), angle.sin()], 1) + 0.05 * torch.randn(n, 2)


def gradient_penalty(critic, real, fake):
    alpha = torch.rand(len(real), 1)
    mixed = (alpha * real + (1 - alpha) * fake).requires_grad_(True)
    (grads,) = autograd.grad(critic(mixed).sum(), mixed, create_graph=True)
    return ((grads.norm(2, dim=1) - 1) ** 2).mean()


torch.manual_seed(2)
G, D = mlp(4, 2), mlp(2, 1)
g_opt = torch.optim.Adam(G.parameters(), 1e-3, betas=(0.0, 0.9))
d_opt = torch.optim.Adam(D.parameters(), 1e-3, betas=(0.0, 0.9))
for _iteration in range(12):
    D.requires_grad_(True)
    for _ in range(3):
        real = sample_real(32)
        with torch.no_grad():
            fake = G(torch.randn(32, 4))
        d_loss = D(fake).mean() - D(real).mean() + 10 * gradient_penalty(D, real, fake)
        d_opt.zero_grad()
        d_loss.backward()
        d_opt.step()
    D.requires_grad_(False)
    g_loss = -D(G(torch.randn(32, 4))).mean()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()
print(d_loss.item(), g_loss.item())
torch.save({"G": G.state_dict(), "D": D.state_dict()}, "wgan.pt")
