"""Tabular regression with a residual MLP that keeps its best weights."""

import copy

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

torch.manual_seed(7)
X = torch.randn(320, 10)
y = X @ torch.randn(10) + 0.5 * X[:, 0] * X[:, 1] + 0.1 * torch.randn(320)
dataset = TensorDataset(X, y)
train_ds, val_ds = random_split(dataset, [256, 64])
train_dl = DataLoader(train_ds, batch_size=32, shuffle=True)
val_dl = DataLoader(val_ds, batch_size=32)


class PriceModel(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.stem = nn.Linear(10, width)
        self.blocks = nn.ModuleList([nn.Linear(width, width) for _ in range(2)])
        self.out = nn.Linear(width, 1)

    def forward(self, features):
        h = self.stem(features)
        for block in self.blocks:
            h = h + torch.relu(block(h))
        return self.out(h).squeeze(-1)


model = PriceModel()
loss_fn = nn.MSELoss()
opt = torch.optim.Adam(model.parameters(), lr=5e-3)
best_loss, best_state = float("inf"), copy.deepcopy(model.state_dict())

for epoch in range(4):
    model.train()
    for xb, yb in train_dl:
        pred = model(xb)
        loss = loss_fn(pred, yb)
        loss.backward()
        opt.step()
        opt.zero_grad()
    model.eval()
    with torch.no_grad():
        val_loss = sum(loss_fn(model(a), b).item() for a, b in val_dl) / len(val_dl)
    print(epoch, round(val_loss, 4))
    if val_loss < best_loss:
        best_loss = val_loss
        best_state = copy.deepcopy(model.state_dict())

torch.save(best_state, "best.pt")
