"""A one-level U-Net with channel gating segments blobs, with Dice plus BCE and early stopping."""

import copy

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset, random_split


def conv(i, o):
    return nn.Sequential(nn.Conv2d(i, o, 3, padding=1, bias=False), nn.BatchNorm2d(o), nn.ReLU(inplace=True))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.mid, self.up = conv(1, 8), conv(8, 8), conv(16, 8)
        self.gate = nn.Linear(8, 8)
        self.drop = nn.Dropout2d(0.1)
        self.out = nn.Conv2d(8, 1, 1)

    def forward(self, x):
        skip = self.down(x)
        z = self.drop(self.mid(F.max_pool2d(skip, 2)))
        squeezed = z.mean(dim=(2, 3))
        z = z * self.gate(squeezed).sigmoid().view(-1, 8, 1, 1)
        z = F.interpolate(z, scale_factor=2)
        return self.out(self.up(torch.cat([z, skip], 1)))


def criterion(logits, y):
    p = logits.sigmoid()
    dice = 1 - (2 * (p * y).sum() + 1) / (p.sum() + y.sum() + 1)
    return dice + F.binary_cross_entropy_with_logits(logits, y)


@torch.no_grad()
def validate(net, loader):
    net.eval()
    score = sum(criterion(net(x), y).item() for x, y in loader) / len(loader)
    net.train()
    return score


torch.manual_seed(0)
masks = (F.interpolate(torch.randn(64, 1, 4, 4), size=12, mode="bilinear") > 0.3).float()
data = TensorDataset(masks + 0.5 * torch.randn_like(masks), masks)
train_set, val_set = random_split(data, [48, 16])
train_loader, val_loader = DataLoader(train_set, 8, shuffle=True), DataLoader(val_set, 8)
net = UNet()
opt = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
best, bad = float("inf"), 0
for _epoch in range(4):
    for x, y in train_loader:
        opt.zero_grad()
        criterion(net(x), y).backward()
        opt.step()
    v = validate(net, val_loader)
    if v < best:
        best, bad, best_weights = v, 0, copy.deepcopy(net.state_dict())
    else:
        bad += 1
        if bad == 2:
            break
torch.save({"weights": best_weights, "val": best}, "unet.pt")
