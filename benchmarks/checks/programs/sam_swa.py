"""Sharpness-aware minimisation with weight averaging, reporting both training and test accuracy."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel, update_bn

torch.manual_seed(0)
X = torch.randn(160, 12)
Y = X[:, :3].argmax(1)
loader = torch.utils.data.DataLoader(list(zip(X[:128], Y[:128], strict=False)), batch_size=16, shuffle=True)
model = nn.Sequential(nn.Linear(12, 24, bias=False), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 3))
swa = AveragedModel(model)
sgd = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

for epoch in range(3):
    for x, y in loader:
        F.cross_entropy(model(x), y, label_smoothing=0.1).backward()
        with torch.no_grad():
            norm = torch.stack([p.grad.norm() for p in model.parameters()]).norm()
            nudges = [0.05 * p.grad / (norm + 1e-12) for p in model.parameters()]
            for p, e in zip(model.parameters(), nudges, strict=False):
                p.add_(e)
        model.zero_grad()
        F.cross_entropy(model(x), y, label_smoothing=0.1).backward()
        with torch.no_grad():
            for p, e in zip(model.parameters(), nudges, strict=False):
                p.sub_(e)
        sgd.step()
        sgd.zero_grad()
    if epoch > 0:
        swa.update_parameters(model)

update_bn(loader, swa)
swa.eval()
with torch.no_grad():
    print("train", (swa(X[:128]).argmax(1) == Y[:128]).float().mean().item())
    print("test", (swa(X[128:]).argmax(1) == Y[128:]).float().mean().item())
torch.save(swa.module.state_dict(), "swa.pt")
