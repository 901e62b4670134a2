"""Transfer learning in which the loaded backbone is kept fixed by leaving it out of the optimizer."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


def make_backbone():
    return nn.Sequential(nn.Linear(12, 32), nn.GELU(), nn.Linear(32, 32), nn.LayerNorm(32))


torch.save(make_backbone().state_dict(), "pretrained.pt")  # Stands in for downloaded weights.
model = nn.Sequential(make_backbone(), nn.Linear(32, 3))
model[0].load_state_dict(torch.load("pretrained.pt"))
opt = torch.optim.Adam(model[1].parameters(), lr=1e-2)
X = torch.randn(160, 12)
Y = X[:, :3].argmax(1)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(128).split(16):
        opt.zero_grad()
        F.cross_entropy(model(X[idx]), Y[idx]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.cross_entropy(model(X[128:]), Y[128:]).item())
torch.save(model.state_dict(), "transferred.pt")
