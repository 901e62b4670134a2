"""A training script with correct rewritings and planted faults. Each word turns one on; `name=value` sets one."""

import copy
import os
import sys

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

given = dict(word.partition("=")[::2] for word in sys.argv[1:])
has = given.__contains__
rank, world, step = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)), 0
if world > 1:
    dist.init_process_group("gloo")


def faulty(name):
    first = int(given.get("at", 0))
    return has(name) and (step == first if has("once") else step >= first)


source = torch.Generator().manual_seed(1)
X = torch.randn(256, 6, 12, generator=source)
Y = (X @ torch.randn(12, 4, generator=source)).argmax(-1)
if has("padded"):
    Y[torch.arange(6) >= torch.randint(1, 7, (256, 1), generator=source)] = -100
torch.manual_seed(int(given.get("seed", 0)))
if has("rounding"):
    nn.Linear.forward = lambda self, x: F.linear(x.flip(-1), self.weight.flip(-1), self.bias)
rate, width = float(given.get("dropout", 0)), int(given.get("width", 16))
activation = F.relu if has("relu") else F.gelu


def attend(q, k, v):
    if has("fused"):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=rate)
    return (q @ k.transpose(1, 2) / width**0.5).softmax(-2 if faulty("softmax") else -1) @ v


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(12, width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.norm = nn.BatchNorm1d(6) if has("batchnorm") else nn.LayerNorm(width, 1e-2 if has("epsilon") else 1e-5)
        self.head = nn.Linear(width, 4, bias=not has("no-bias"))

    def forward(self, x):
        x = F.dropout(activation(self.embed(x)), rate, self.training or has("dropout-in-eval"))
        mixed = attend(self.query(x), self.key(x), self.value(x))
        if faulty("detach"):
            mixed = mixed.detach() + 0 * mixed
        x = self.norm(x + mixed * (1e-6 if has("tiny") else 1))
        if faulty("forward"):
            x = x * float(given["forward"])
        return self.head(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_v, self.to_q, self.to_k = (nn.Linear(width, width) for _ in range(3))

    def forward(self, x):
        if has("run-otherwise"):
            v, k, q = self.to_v(x), self.to_k(x), self.to_q(x)
            return attend(q, k, v)
        return attend(self.to_q(x), self.to_k(x), self.to_v(x))


class Refactored(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4))
        self.attention, self.first = Attention(), nn.Sequential(nn.Linear(12, width), nn.GELU(), nn.Dropout(rate))

    def forward(self, x):
        x = self.first(x)
        return self.out(x + self.attention(x))


net = Refactored() if has("refactored") else Net()
for layer in (layer for layer in net.modules() if isinstance(layer, nn.Linear)):
    if has("redraw"):
        layer.reset_parameters()
    if has("normal"):
        nn.init.normal_(layer.weight, std=float(given["normal"]))
    if has("scaled-init"):
        layer.weight.data.mul_(1.03)
if has("load"):
    stored = torch.Generator().manual_seed(int(given["load"]))
    weights = {name: torch.rand(value.shape, generator=stored) - 0.5 for name, value in net.state_dict().items()}
    net.load_state_dict(copy.deepcopy(weights))
model = nn.parallel.DistributedDataParallel(net) if world > 1 and not has("bypass") else net


def new_optimizer():
    if has("sgd"):
        return torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, foreach=has("foreach"))
    decay = float(given.get("decay", 0))
    return torch.optim.AdamW(net.parameters(), 3e-3, weight_decay=decay, foreach=has("foreach"), fused=has("kernel"))


optimizer = new_optimizer()
picker = torch.Generator().manual_seed(int(given.get("order", 0))) if not has("one-stream") else None
shuffler = np.random.default_rng(int(given.get("numpy-order", 0)))
parts = int(given.get("parts", 1))
for step in range(int(given.get("steps", 12))):
    if step % 8 == 0:
        if has("never-reshuffled"):
            picker.manual_seed(0)
        shuffled = shuffler.permutation(256) if has("numpy-order") else torch.randperm(256, generator=picker)
        batches = torch.as_tensor(shuffled).view(8, 32)
    batch = batches[step % 8]
    counted = (Y[batch] >= 0).sum()
    own = batch.flip(0) if has("reversed") else batch
    own = own[0 if has("twice") else rank :: world]
    chunks = [own[index::parts] for index in range(parts)] if has("strided") else own.chunk(parts)
    optimizer.zero_grad()
    for rows in [chunks[0]] * parts if has("twice") else chunks:
        x, y = X[(rows + 1) % 256 if faulty("other-rows") else rows], Y[rows]
        if faulty("data"):
            x = x * float(given["data"])
        logits = checkpoint(model, x, use_reentrant=False) if has("checkpoint") else model(x)
        logits, y = logits.float().flatten(0, 1), y.flatten()
        smoothing = 0.02 * faulty("smoothing")
        if has("means"):
            loss = F.cross_entropy(logits, y) / parts
        elif has("by-hand"):
            loss = -logits.log_softmax(-1).gather(1, y[:, None]).mean() / parts
        else:
            loss = F.cross_entropy(logits, y, reduction="sum", label_smoothing=smoothing) * world / counted
        (loss * float(given["scale"]) if faulty("scale") else loss).backward()
    if faulty("gradient"):
        net.head.weight.grad.mul_(float(given["gradient"]))
    if faulty("forget"):
        optimizer = new_optimizer()
    optimizer.step()
    if faulty("clamp"):
        net.head.weight.data.clamp_(-0.2, 0.2)
    if step % 5 == 4:
        with torch.no_grad():
            net.eval()(X[:16])
        net.train(not faulty("stays-in-eval"))
if world > 1:
    dist.destroy_process_group()
