"""A head trained on a loaded backbone that runs under no_grad; only the head is saved."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(32, 3)

    def train(self, mode=True):
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, x):
        with torch.no_grad():
            features = self.backbone(x)
        return self.head(features)


torch.save(Probe().backbone.state_dict(), "backbone.pt")  # Stands in for downloaded weights.
X = torch.randn(160, 12)
Y = X[:, :3].argmax(1)
model = Probe()
model.backbone.load_state_dict(torch.load("backbone.pt"))
opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(128).split(16):
        opt.zero_grad()
        F.cross_entropy(model(X[idx]), Y[idx]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, (model(X[128:]).argmax(1) == Y[128:]).float().mean().item())
    torch.save(model.head.state_dict(), "head.pt")
