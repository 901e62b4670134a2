"""Tabular regression with SGD, a held-out set and a checkpoint."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
X = torch.randn(320, 10)
Y = X @ torch.randn(10) / 3 + 0.1 * torch.randn(320)
train_x, train_y = X[:256], Y[:256]
val_x, val_y = X[256:], Y[256:]


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh())
        self.head = nn.Linear(32, 1)

    def forward(self, x):
        features = self.encoder(x)
        return self.head(features)


model = Regressor()
opt = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
loader = DataLoader(TensorDataset(train_x, train_y), batch_size=32, shuffle=True)
for epoch in range(4):
    model.train()
    for x, y in loader:
        pred = model(x).squeeze(-1)
        loss = F.mse_loss(pred, y)
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.mse_loss(model(val_x).squeeze(-1), val_y).item())
torch.save(model.state_dict(), "regressor.pt")
