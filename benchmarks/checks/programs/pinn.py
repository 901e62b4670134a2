"""A physics-informed network solves a Poisson problem on fixed points, with Adam and then L-BFGS."""

import math

import torch

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
u = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
x = torch.linspace(0, 1, 32).view(-1, 1).requires_grad_()
edge = torch.tensor([[0.0], [1.0]])


def closure():
    u.zero_grad()
    (du,) = torch.autograd.grad(u(x).sum(), x, create_graph=True)
    (d2u,) = torch.autograd.grad(du.sum(), x, create_graph=True)
    loss = (d2u + math.pi**2 * torch.sin(math.pi * x)).pow(2).mean() + 10 * u(edge).pow(2).mean()
    loss.backward()
    return loss


adam = torch.optim.Adam(u.parameters(), 1e-2)
for _ in range(6):
    adam.step(closure)
lbfgs = torch.optim.LBFGS(u.parameters(), max_iter=4, line_search_fn="strong_wolfe")
for _ in range(6):
    print(lbfgs.step(closure).item())
with torch.no_grad():
    grid = torch.rand(50, 1)
    print("max error", (u(grid) - torch.sin(math.pi * grid)).abs().max().item())
