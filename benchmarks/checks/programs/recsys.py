"""Matrix factorisation with sparse embeddings, a small dense scorer and two optimizers."""

import numpy as np
import torch
from torch import nn

rng = np.random.default_rng(0)
torch.manual_seed(0)
pairs = rng.permutation(60 * 80)[:800]
users, items = torch.tensor(pairs // 80), torch.tensor(pairs % 80)
stars = (3 + torch.randn(60)[users] + 0.5 * torch.randn(80)[items]).clamp(1, 5)


class Rec(nn.Module):
    def __init__(self, k=8):
        super().__init__()
        self.user = nn.Embedding(60, k, sparse=True)
        self.item = nn.Embedding(80, k, sparse=True)
        self.item_bias = nn.Embedding(80, 1, sparse=True)
        self.mlp = nn.Sequential(nn.Linear(2 * k, 16), nn.Tanh(), nn.Linear(16, 1))

    def forward(self, u, i):
        p, q = self.user(u), self.item(i)
        dot = (p * q).sum(1)
        bias = self.item_bias(i).squeeze(1)
        return 0.1 * dot + bias + self.mlp(torch.cat((p, q), 1))[:, 0]


rec = Rec()
sparse_opt = torch.optim.SparseAdam([rec.user.weight, rec.item.weight, rec.item_bias.weight], lr=0.02)
dense_opt = torch.optim.Adam(rec.mlp.parameters(), lr=0.01)
for _epoch in range(3):
    rec.train()
    order = rng.permutation(640)
    for start in range(0, 640, 64):
        b = order[start : start + 64]
        sparse_opt.zero_grad()
        dense_opt.zero_grad()
        err = rec(users[b], items[b]) - stars[b]
        err.square().mean().backward()
        sparse_opt.step()
        dense_opt.step()
    rec.eval()
    with torch.inference_mode():
        print("rmse", (rec(users[640:], items[640:]) - stars[640:]).square().mean().sqrt().item())
torch.save(rec.state_dict(), "rec.pt")
