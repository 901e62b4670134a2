"""VQ-VAE with a straight-through estimator and a moving-average codebook."""

import torch
import torch.nn.functional as F
from torch import nn


class VQVAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 4))
        self.dec = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 20))
        self.register_buffer("codes", 0.2 * torch.randn(16, 4))

    def forward(self, x):
        z = self.enc(x)
        nearest = (z[:, None] - self.codes[None]).pow(2).sum(-1).argmin(1)
        q = self.codes[nearest]
        if self.training:
            self.codes.index_add_(0, nearest, 0.02 * (z.detach() - q))
        commit = F.mse_loss(z, q)
        return self.dec(z + (q - z).detach()), commit


torch.manual_seed(0)
data = torch.randn(240, 3) @ torch.randn(3, 20)
vq = VQVAE()
opt = torch.optim.Adam(vq.parameters(), 3e-3)
for _epoch in range(2):
    vq.train()
    for x in torch.utils.data.DataLoader(data[:192], batch_size=16, shuffle=True):
        recon, commit = vq(x)
        opt.zero_grad()
        (F.mse_loss(recon, x) + 0.25 * commit).backward()
        opt.step()
    vq.eval()
    with torch.no_grad():
        print(F.mse_loss(vq(data[192:])[0], data[192:]).item())
torch.save(vq.state_dict(), "vq.pt")
