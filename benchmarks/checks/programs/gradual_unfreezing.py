"""Fine-tuning that unfreezes a layer each epoch: the middle by its learning rate, the bottom by requires_grad."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
bottom, middle, head = nn.Linear(12, 24), nn.Linear(24, 24), nn.Linear(24, 3)
model = nn.Sequential(bottom, nn.ReLU(), middle, nn.ReLU(), head)
bottom.requires_grad_(False)
opt = torch.optim.AdamW([{"params": head.parameters(), "lr": 5e-3}, {"params": middle.parameters(), "lr": 0.0}])
X = torch.randn(224, 12)
Y = X[:, :3].argmax(1)
for epoch in range(4):
    if epoch == 1:
        opt.param_groups[1]["lr"] = 1e-3
    if epoch == 2:
        bottom.requires_grad_(True)
        opt.add_param_group({"params": bottom.parameters(), "lr": 2e-4})
    model.train()
    for idx in torch.randperm(192).split(16):
        opt.zero_grad()
        F.cross_entropy(model(X[idx]), Y[idx]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.cross_entropy(model(X[192:]), Y[192:]).item())
    torch.save(model.state_dict(), f"epoch{epoch}.pt")
