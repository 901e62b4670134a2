"""Momentum contrast with a queue of negatives kept as a buffer."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class MoCo(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))
        self.key = copy.deepcopy(self.query).requires_grad_(False)
        self.register_buffer("queue", F.normalize(torch.randn(64, 8), dim=1))

    def forward(self, a, b):
        q = F.normalize(self.query(a), dim=1)
        with torch.no_grad():
            if self.training:
                for slow, fast in zip(self.key.parameters(), self.query.parameters(), strict=False):
                    slow.lerp_(fast, 0.01)
            k = F.normalize(self.key(b), dim=1)
        logits = torch.cat([(q * k).sum(1, keepdim=True), q @ self.queue.clone().T], 1) / 0.1
        if self.training:
            self.queue.copy_(torch.cat([k, self.queue])[:64])
        return logits, torch.zeros(len(a), dtype=torch.long)


X, held_out = torch.randn(160, 16), torch.randn(16, 16)
model = MoCo()
opt = torch.optim.SGD(model.query.parameters(), lr=0.03, momentum=0.9)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(160).split(16):
        x = X[idx]
        loss = F.cross_entropy(*model(x + 0.2 * torch.randn_like(x), x + 0.2 * torch.randn_like(x)))
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.cross_entropy(*model(held_out, held_out + 0.2 * torch.randn(16, 16))).item())
torch.save(model.state_dict(), "moco.pt")
