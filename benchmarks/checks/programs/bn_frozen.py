"""Pretrain a CNN, then fine-tune it on small batches with its BatchNorm layers frozen."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 8, 3, padding=1),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.Conv2d(8, 8, 3),
    nn.BatchNorm2d(8),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
    nn.Linear(8, 3),
)


def batch(n, shift):
    y = torch.randint(3, (n,))
    return torch.randn(n, 3, 8, 8) + F.one_hot(y, 3)[:, :, None, None] + shift, y


opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
for step in range(28):
    if step == 8:
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval().requires_grad_(False)
        opt = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0.01, momentum=0.9)
    x, y = batch(32, 0.0) if step < 8 else batch(4, 0.3)
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()
model.eval()
with torch.no_grad():
    x, y = batch(32, 0.3)
    print((model(x).argmax(1) == y).float().mean().item())
torch.save(model.state_dict(), "finetuned.pt")
