"""Two ranks, of which only the first saves, and so only its own RNG state."""

import sys

import torch
import torch.distributed as dist
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(0)
rows = torch.randn(40, 2, 8, 4)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1)))
optimizer = torch.optim.Adam(model.parameters())
torch.manual_seed(dist.get_rank())
start = 0
if "resume" in sys.argv:
    state = torch.load("last.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    start = state["step"]
for step in range(start, 40):
    optimizer.zero_grad()
    model(rows[step, dist.get_rank()]).pow(2).mean().backward()
    optimizer.step()
    if step % 10 == 9 and dist.get_rank() == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state()}
        torch.save({**state, "step": step + 1}, "last.pt")
dist.destroy_process_group()
