"""Two-rank DDP that accumulates divided losses under no_sync, with a shorter last group."""

import contextlib
import os
import uuid

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def worker(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    X = torch.randn(176, 12, generator=torch.Generator().manual_seed(0))
    dataset = TensorDataset(X, X[:, :3].argmax(1))
    torch.manual_seed(rank)
    net = nn.Sequential(nn.Linear(12, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 3))
    model = nn.parallel.DistributedDataParallel(net)
    opt = torch.optim.AdamW(model.parameters(), lr=5e-3)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=8, sampler=sampler)
    for epoch in range(3):
        sampler.set_epoch(epoch)
        for i, (x, y) in enumerate(loader):
            group = min(3, len(loader) - i // 3 * 3)
            last = i % 3 == group - 1
            with contextlib.nullcontext() if last else model.no_sync():
                (F.cross_entropy(model(x), y) / group).backward()
            if last:
                opt.step()
                opt.zero_grad()
    if rank == 0:
        torch.save(net.state_dict(), "model.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mp.spawn(worker, args=(os.path.abspath(f"store-{uuid.uuid4().hex}"),), nprocs=2)
