"""A patch classifier in which each expert picks its own top patches from every image."""

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.router, self.head = nn.Conv2d(1, 16, 2, 2), nn.Linear(16, 4), nn.Linear(16, 3)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16)) for _ in range(4))

    def forward(self, images):
        h = self.patches(images).flatten(2).transpose(1, 2)
        gates, picks = self.router(h).softmax(-1).topk(4, dim=1)
        out = h
        for e, expert in enumerate(self.experts):
            index = picks[:, :, e, None].expand(-1, -1, 16)
            out = out.scatter_add(1, index, gates[:, :, e, None] * expert(h.gather(1, index)))
        return self.head(out.mean(1))


Y = torch.randint(3, (160,))
X = torch.randn(160, 1, 8, 8) + 0.5 * Y.view(-1, 1, 1, 1)
model = Net()
opt = torch.optim.Adam(model.parameters(), lr=3e-3)
for epoch in range(3):
    model.train()
    for idx in torch.randperm(128).split(16):
        opt.zero_grad()
        F.cross_entropy(model(X[idx]), Y[idx], label_smoothing=0.1).backward()
        opt.step()
    model.eval()
    with torch.no_grad():
        print(epoch, (model(X[128:]).argmax(1) == Y[128:]).float().mean().item())
