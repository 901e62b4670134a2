"""Two DDP ranks fit a tabular model, with hand-made shards, clipping and a weight constraint."""

import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def worker(rank, world, store):
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=world)
    torch.manual_seed(0)
    X = torch.randn(192, 10)
    y = (X[:, 0] * X[:, 1] > 0).long()
    body = nn.Sequential(nn.Linear(10, 24), nn.ReLU())
    head = nn.Linear(24, 2)
    model = DistributedDataParallel(nn.Sequential(body, head))
    opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for epoch in range(2):
        perm = torch.randperm(len(X), generator=torch.Generator().manual_seed(epoch))
        for ix in perm[rank::world].split(16):
            loss = nn.functional.cross_entropy(model(X[ix]), y[ix])
            opt.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.2)
            opt.step()
            with torch.no_grad():
                head.weight.clamp_(-0.15, 0.15)
            if rank == 0:
                print(epoch, loss.item())
    if rank == 0:
        torch.save(model.module.state_dict(), "tabular.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mp.spawn(worker, args=(2, "file://" + os.path.abspath(f"store-{os.getpid()}")), nprocs=2)
