"""BYOL with a moving-average target network, then a linear probe on the frozen encoder."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
labels = torch.randint(4, (256,))
data = torch.randn(4, 16)[labels] + 0.5 * torch.randn(256, 16)
online = nn.Sequential(nn.Linear(16, 32, bias=False), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 16))
predictor = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
target = deepcopy(online).requires_grad_(False)
opt = torch.optim.AdamW([*online.parameters(), *predictor.parameters()], 2e-3)

for x in data[:192].split(16):
    a, b = (x + 0.2 * torch.randn_like(x) for _ in range(2))
    with torch.no_grad():
        za, zb = target(a), target(b)
    loss = 2 - F.cosine_similarity(predictor(online(a)), zb) - F.cosine_similarity(predictor(online(b)), za)
    opt.zero_grad()
    loss.mean().backward()
    opt.step()
    for slow, fast in zip(target.parameters(), online.parameters(), strict=False):
        slow.data.lerp_(fast.data, 0.02)

online.eval().requires_grad_(False)
probe = nn.Linear(16, 4)
probe_opt = torch.optim.SGD(probe.parameters(), 0.3)
for ix in torch.randperm(192).split(24):
    probe_opt.zero_grad()
    F.cross_entropy(probe(online(data[ix])), labels[ix]).backward()
    probe_opt.step()
print("probe", (probe(online(data[192:])).argmax(1) == labels[192:]).float().mean())
