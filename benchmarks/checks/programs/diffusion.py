"""A small denoising diffusion model with an exponential moving average of its weights."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

STEPS = 20
betas = torch.linspace(1e-3, 0.3, STEPS)
alpha_bar = (1 - betas).cumprod(0)


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Embedding(STEPS, 8)
        self.net = nn.Sequential(nn.Linear(12, 48), nn.SiLU(), nn.Linear(48, 4))

    def denoise(self, x, t):
        return self.net(torch.cat([x, self.time(t)], dim=1))

    def forward(self, x0):
        t = torch.randint(STEPS, (len(x0),))
        noise = torch.randn_like(x0)
        a = alpha_bar[t, None]
        return F.mse_loss(self.denoise(a.sqrt() * x0 + (1 - a).sqrt() * noise, t), noise)

    @torch.no_grad()
    def sample(self, n):
        x = torch.randn(n, 4)
        for t in reversed(range(STEPS)):
            eps = self.denoise(x, torch.full((n,), t))
            x = (x - betas[t] / (1 - alpha_bar[t]).sqrt() * eps) / (1 - betas[t]).sqrt()
            if t > 0:
                x = x + betas[t].sqrt() * torch.randn_like(x)
        return x


torch.manual_seed(0)
points = F.normalize(torch.randn(576, 4), dim=1)
model = Diffusion()
ema = copy.deepcopy(model).eval().requires_grad_(False)
opt = torch.optim.Adam(model.parameters(), lr=2e-3)
for _epoch in range(2):
    for batch in torch.utils.data.DataLoader(points[:512], batch_size=32, shuffle=True):
        model(batch).backward()
        opt.step()
        opt.zero_grad()
        for average, current in zip(ema.parameters(), model.parameters(), strict=False):
            average.lerp_(current.detach(), 0.05)
    with torch.no_grad():
        print("val", ema(points[512:]).item(), "radius", ema.sample(16).norm(dim=1).mean().item())
    torch.save({"model": model.state_dict(), "ema": ema.state_dict()}, "diffusion.pt")
