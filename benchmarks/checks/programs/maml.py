"""Second-order MAML on sine regression."""

import torch
from torch.func import functional_call
from torch.nn import Linear, Sequential, Tanh
from torch.nn.functional import mse_loss

torch.manual_seed(0)
net = Sequential(Linear(1, 20), Tanh(), Linear(20, 1))
meta = torch.optim.Adam(net.parameters(), 5e-3)
for _outer in range(12):
    meta.zero_grad()
    for _task in range(3):
        x = 6 * torch.rand(20, 1) - 3
        y = (0.5 + torch.rand(())) * torch.sin(x + 3 * torch.rand(()))
        w = dict(net.named_parameters())
        for _inner in range(2):
            fit = mse_loss(functional_call(net, w, x[:10]), y[:10])
            g = torch.autograd.grad(fit, list(w.values()), create_graph=True)
            w = {k: v - 0.02 * d for (k, v), d in zip(w.items(), g, strict=False)}
        after = mse_loss(functional_call(net, w, x[10:]), y[10:])
        (after / 3).backward()
    meta.step()
print(after.item())
