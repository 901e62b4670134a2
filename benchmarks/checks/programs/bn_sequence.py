"""A causal convolutional forecaster with BatchNorm, validated on its running statistics."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class TCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.ConstantPad1d((2, 0), 0.0),
            nn.Conv1d(2, 16, 3),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.ConstantPad1d((4, 0), 0.0),
            nn.Conv1d(16, 16, 3, dilation=2),
            nn.BatchNorm1d(16),
            nn.ReLU(),
            nn.Conv1d(16, 2, 1),
        )

    def forward(self, x):
        return self.layers(x.transpose(1, 2)).transpose(1, 2)


series = torch.sin(torch.arange(33)[None, :, None] * torch.rand(288, 1, 2) + 6 * torch.rand(288, 1, 2))
series = series + 0.05 * torch.randn_like(series)
train, val = series[:256], series[256:]
model = TCN()
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(256).split(32):
        loss = F.mse_loss(model(train[idx, :-1]), train[idx, 1:])
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.mse_loss(model(val[:, :-1]), val[:, 1:]).item())
