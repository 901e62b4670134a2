"""Synchronous data-parallel SGD with hand-written gradient averaging."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn, optim

WORLD = 2


def average_gradients(model):
    for param in model.parameters():
        dist.all_reduce(param.grad, op=dist.ReduceOp.SUM)
        param.grad /= WORLD


def run(rank, path):
    dist.init_process_group("gloo", init_method="file://" + path, rank=rank, world_size=WORLD)
    torch.manual_seed(100 + rank)
    xs = torch.randn(2048, 8, generator=torch.Generator().manual_seed(1))
    ys = torch.sin(xs[:, :2]) + xs[:, 2:4]
    picker = torch.Generator().manual_seed(1234 + rank)
    model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 2))
    for tensor in model.state_dict().values():
        dist.broadcast(tensor, src=0)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
    for _step in range(24):
        rows = torch.randint(len(xs), (32,), generator=picker)
        optimizer.zero_grad()
        loss = F.smooth_l1_loss(model(xs[rows]), ys[rows])
        loss.backward()
        average_gradients(model)
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
    print("Rank", rank, "loss", loss.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run, args=(os.path.join(os.getcwd(), f"rendezvous-{os.getpid()}"),), nprocs=WORLD)
