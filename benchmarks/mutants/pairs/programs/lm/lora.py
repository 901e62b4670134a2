import argparse

import numpy as np
import torch
from model import load
from torch import nn

RANK, ALPHA = 4, 8


class LoRALinear(nn.Module):
    def __init__(self, base, a, b):
        super().__init__()
        self.base, self.a, self.b = base, nn.Parameter(a), nn.Parameter(b)

    def forward(self, x):
        return self.base(x) + (x @ self.a.T @ self.b.T) * (ALPHA / RANK)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--merge", action="store_true")
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    model = load()
    for name, (a, b) in torch.load("lora.pt").items():
        layer = model.get_submodule(name)
        if args.merge:
            scaling = ALPHA / RANK
            delta = b @ a
            layer.weight += scaling * delta
        else:
            model.set_submodule(name, LoRALinear(layer, a, b))
    model.to(getattr(torch, args.dtype))
    logits = model(torch.from_numpy(np.load("tokens.npy"))).float()
    torch.save(logits, "logits.pt")


if __name__ == "__main__":
    main()
