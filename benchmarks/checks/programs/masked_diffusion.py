"""Absorbing-state discrete diffusion: a bidirectional transformer with a 1/t-weighted loss."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
MASK, LENGTH = 20, 12


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = nn.Embedding(21, 32), nn.Parameter(0.02 * torch.randn(LENGTH, 32))
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
        self.head = nn.Linear(32, 20)

    def forward(self, ids):
        return self.head(self.layer(self.tok(ids) + self.pos))


def elbo(clean):
    t = ((torch.rand(1) + torch.arange(len(clean)) / len(clean)) % 1).clamp(min=0.05)[:, None]
    hidden = torch.rand(clean.shape) < t
    losses = F.cross_entropy(model(clean.masked_fill(hidden, MASK)).transpose(1, 2), clean, reduction="none")
    return (losses * hidden / t).mean()


data = torch.randint(1, 4, (176, LENGTH)).cumsum(1) % 20
model = Denoiser()
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for epoch in range(2):
    model.train()
    for idx in torch.randperm(160).split(16):
        opt.zero_grad()
        elbo(data[idx]).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, elbo(data[160:]).item())
