"""Variational autoencoder with the reparameterisation trick and KL warm-up."""

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader


class VAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(36, 32), nn.ReLU(), nn.Linear(32, 8))
        self.decoder = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 36), nn.Sigmoid())

    def forward(self, x):
        mu, logvar = self.encoder(x).chunk(2, dim=1)
        z = mu + torch.randn_like(mu) * torch.exp(0.5 * logvar)
        return self.decoder(z), mu, logvar


def elbo(x, recon, mu, logvar, beta=1.0):
    kld = -0.5 * torch.sum(1 + logvar - mu.pow(2) - logvar.exp())
    return F.binary_cross_entropy(recon, x, reduction="sum") + beta * kld


torch.manual_seed(1)
pixels = torch.sigmoid(torch.randn(288, 3) @ torch.randn(3, 36))
model = VAE()
optimizer = optim.Adam(model.parameters(), lr=1e-3)
for epoch in range(3):
    model.train()
    for data in DataLoader(pixels[:256], batch_size=32, shuffle=True):
        optimizer.zero_grad()
        elbo(data, *model(data), beta=epoch / 2).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(f"====> Test set loss: {elbo(pixels[256:], *model(pixels[256:])).item() / 32:.4f}")
