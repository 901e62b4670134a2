"""Masked autoencoder over patches, scored only on the hidden ones."""

import torch
from torch import nn


class MAE(nn.Module):
    def __init__(self, n=8, d=16):
        super().__init__()
        self.embed = nn.Linear(8, d)
        self.pos = nn.Parameter(torch.randn(1, n, d) * 0.1)
        self.mask_token = nn.Parameter(torch.zeros(d))
        self.block = nn.TransformerEncoderLayer(d, 2, 32, dropout=0.0, batch_first=True)
        self.pixels = nn.Linear(d, 8)

    def forward(self, patches, mask):
        x = torch.where(mask[..., None], self.mask_token, self.embed(patches))
        return self.pixels(self.block(x + self.pos))


torch.manual_seed(0)
images = torch.randn(160, 1, 8) + 0.3 * torch.randn(160, 8, 8)
mae = MAE()
opt = torch.optim.AdamW(mae.parameters(), 2e-3, betas=(0.9, 0.95))
warm = torch.optim.lr_scheduler.LambdaLR(opt, lambda s: min(1, s / 4))
for patches in images.split(8):
    mask = torch.rand(8, 8).argsort(1) < 5
    err = ((mae(patches, mask) - patches) ** 2).mean(-1)
    loss = (err * mask).sum() / mask.sum()
    loss.backward()
    opt.step()
    warm.step()
    opt.zero_grad()
print(loss.item())
