"""Self-conditioned diffusion that draws its noise in forward; the EMA copy is sampled and saved."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        self.time = nn.Embedding(20, 8)
        self.net = nn.Sequential(nn.Linear(20, 48), nn.SiLU(), nn.Linear(48, 6))
        self.register_buffer("alpha", torch.linspace(0.99, 0.02, 20)[:, None])

    def denoise(self, x, t, guess):
        return self.net(torch.cat([x, guess, self.time(t)], 1))

    def forward(self, clean):
        t = torch.randint(20, (len(clean),))
        noisy = self.alpha[t].sqrt() * clean + (1 - self.alpha[t]).sqrt() * torch.randn_like(clean)
        guess = torch.zeros_like(clean)
        if torch.rand(()) < 0.5:
            with torch.no_grad():
                guess = self.denoise(noisy, t, guess)
        return F.mse_loss(self.denoise(noisy, t, guess), clean)

    @torch.no_grad()
    def sample(self, n):
        x, guess = torch.randn(n, 6), torch.zeros(n, 6)
        for t in reversed(range(20)):
            guess = self.denoise(x, torch.full((n,), t), guess)
            noise = (x - self.alpha[t].sqrt() * guess) / (1 - self.alpha[t]).sqrt()
            x = self.alpha[t - 1].sqrt() * guess + (1 - self.alpha[t - 1]).sqrt() * noise if t else guess
        return x


data = torch.randn(288, 2) @ torch.randn(2, 6)
model = Diffusion()
ema = copy.deepcopy(model).eval().requires_grad_(False)
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(4):
    model.train()
    for idx in torch.randperm(256).split(32):
        opt.zero_grad()
        model(data[idx]).backward()
        opt.step()
        with torch.no_grad():
            for slow, fast in zip(ema.parameters(), model.parameters(), strict=False):
                slow.lerp_(fast, 0.1)
    model.eval()
    with torch.no_grad():
        print(epoch, model(data[256:]).item(), ema.sample(8).std().item())
torch.save(ema.state_dict(), "ema.pt")
