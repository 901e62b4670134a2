"""Times `assert_same` on a 2-layer transformer with attention written out, against the same with torch's kernel."""

import copy
import math
import time
from statistics import median

import torch
from torch import nn
from torch.nn import functional as F

import orchestrator


class Block(nn.Module):
    fused = False

    def __init__(self, width=128):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 512), nn.GELU(), nn.Linear(512, width))

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def seconds(repeats: int = 7) -> tuple[float, float, float]:
    """The first call, a later call, and a bare forward and backward pass of each model. The last two are medians."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    reference, x = nn.Sequential(Block(), Block()), torch.randn(8, 64, 128)
    candidate = copy.deepcopy(reference)
    for block in candidate:
        block.fused = True
    bare, checked = [], []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        for model in (reference, candidate):
            model(x).square().mean().backward()
            model.zero_grad()
        middle = time.perf_counter()
        orchestrator.assert_same(reference, candidate, x)
        bare.append(middle - start)
        checked.append(time.perf_counter() - middle)
    return checked[0], median(checked[1:]), median(bare[1:])
