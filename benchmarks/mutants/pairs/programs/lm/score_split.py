import numpy as np
import torch
from model import load
from torch import nn
from torch.nn import functional as F


class SplitAttention(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(32, 32) for _ in range(3))
        self.out = fused.proj
        weights, biases = fused.qkv.weight.chunk(3), fused.qkv.bias.chunk(3)
        for layer, weight, bias in zip((self.q, self.k, self.v), weights, biases, strict=True):
            layer.weight.data.copy_(weight)
            layer.bias.data.copy_(bias)

    def forward(self, x):
        q = self.q(x).unflatten(-1, (4, 8)).transpose(1, 2)
        k = self.k(x).unflatten(-1, (4, 8)).transpose(1, 2)
        v = self.v(x).unflatten(-1, (4, 8)).transpose(1, 2)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(y.transpose(1, 2).flatten(2))


torch.manual_seed(0)
torch.set_grad_enabled(False)
model = load()
for block in model.blocks:
    block.attn = SplitAttention(block.attn)
ids = torch.from_numpy(np.load("tokens.npy"))
logits = model(ids)
loss = F.cross_entropy(logits[:, :-1].transpose(1, 2), ids[:, 1:])
print(f"loss {loss.item():.4f} perplexity {loss.exp().item():.2f}")
