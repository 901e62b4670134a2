"""Local SGD: two ranks step on their own and average their weights every fourth step."""

import os

import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def client(rank, url):
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 3))
    opt = torch.optim.SGD(net.parameters(), 0.1)
    dist.init_process_group("gloo", init_method=url, rank=rank, world_size=2)
    g = torch.Generator().manual_seed(rank + 1)
    for step in range(1, 17):
        x = torch.randn(12, 8, generator=g)
        opt.zero_grad()
        torch.nn.functional.cross_entropy(net(x), x[:, :3].argmax(1)).backward()
        opt.step()
        if step % 4 == 0:
            for p in net.parameters():
                dist.all_reduce(p.data)
                p.data /= 2
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    mp.spawn(client, args=(f"file://{os.getcwd()}/rendezvous{os.getpid()}",), nprocs=2)
