"""Data parallelism by hand on two ranks: one flat gradient buffer, reduced asynchronously."""

import os

import torch
import torch.distributed as dist


def run(rank, path):
    torch.manual_seed(7)
    net = torch.nn.Sequential(torch.nn.Linear(6, 12), torch.nn.ELU(), torch.nn.Linear(12, 2))
    truth = torch.randn(6, 2)
    torch.manual_seed(100 + rank)
    ps = list(net.parameters())
    opt = torch.optim.Adam(ps, lr=0.01)
    dist.init_process_group("gloo", init_method=f"file://{path}", rank=rank, world_size=2)
    for _step in range(15):
        x = torch.randn(20, 6)
        loss = torch.nn.functional.smooth_l1_loss(net(x), x @ truth)
        loss.backward()
        flat = torch.cat([p.grad.flatten() for p in ps])
        work = dist.all_reduce(flat, async_op=True)
        work.wait()
        for p, g in zip(ps, flat.split([p.numel() for p in ps]), strict=False):
            p.grad.copy_(g.view_as(p) / 2)
        opt.step()
        opt.zero_grad()
    print(rank, loss.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run, (os.path.join(os.getcwd(), f"meet{os.getpid()}"),), nprocs=2)
