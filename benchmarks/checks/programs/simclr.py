"""SimCLR with a hand-written NT-Xent loss and an auxiliary batch-hard triplet term."""

import torch
import torch.nn.functional as F

torch.manual_seed(0)
pool = torch.randn(256, 16)
backbone = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU())
projector = torch.nn.Linear(32, 16)
opt = torch.optim.Adam([*backbone.parameters(), *projector.parameters()], 3e-3)
twin = torch.arange(32).roll(16)
itself = torch.eye(32, dtype=torch.bool)

for x in pool.split(16):
    views = F.dropout(x.repeat(2, 1), 0.2)
    z = F.normalize(projector(backbone(views)), dim=1)
    sim = (z @ z.T).masked_fill(itself, -9)
    positive = sim[torch.arange(32), twin]
    nt_xent = (torch.logsumexp(sim / 0.2, 1) - positive / 0.2).mean()
    hardest = sim.masked_fill(itself[twin], -9).amax(1)
    loss = nt_xent + F.relu(hardest - positive + 0.1).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
