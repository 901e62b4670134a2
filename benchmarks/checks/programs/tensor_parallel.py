"""An MLP split by hand over two ranks, column-parallel then row-parallel, both seeing the same batch."""

import os

import torch
import torch.distributed as dist
from torch import nn


class SumShards(torch.autograd.Function):
    @staticmethod
    def forward(ctx, part):
        whole = part.clone()
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx, grad):
        return grad


class SplitMLP(nn.Module):
    def __init__(self):
        super().__init__()
        self.column = nn.Linear(8, 12)
        self.row = nn.Linear(12, 4, bias=False)
        self.bias = nn.Parameter(torch.zeros(4))

    def forward(self, x):
        return SumShards.apply(self.row(self.column(x).relu())) + self.bias


def main(rank, url):
    torch.manual_seed(10 + rank)
    mlp = SplitMLP()
    opt = torch.optim.Adam(mlp.parameters(), 0.01)
    dist.init_process_group("gloo", init_method=url, rank=rank, world_size=2)
    shared = torch.Generator().manual_seed(0)
    for _ in range(12):
        x = torch.randn(16, 8, generator=shared)
        opt.zero_grad()
        nn.functional.cross_entropy(mlp(x), x[:, :4].argmax(1)).backward()
        opt.step()
    torch.save(mlp.state_dict(), f"shard{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(main, args=(f"file://{os.getcwd()}/tp{os.getpid()}",), nprocs=2)
