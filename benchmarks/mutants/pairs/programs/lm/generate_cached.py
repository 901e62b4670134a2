import numpy as np
import torch
from model import load


def step(model, idx, start, cache):
    B, T = idx.shape
    positions = torch.arange(start, start + T)
    x = model.tok(idx) + model.pos(positions)
    for block, (keys, values) in zip(model.blocks, cache, strict=True):
        q, k, v = block.attn.qkv(block.ln1(x)).view(B, T, 3, 4, 8).permute(2, 0, 3, 1, 4)
        keys[:, :, start : start + T] = k
        values[:, :, start : start + T] = v
        scores = q @ keys.transpose(2, 3) * 8**-0.5
        hidden = torch.arange(keys.size(2)) > positions[:, None]
        weights = scores.masked_fill(hidden, -1e9).softmax(-1)
        x = x + block.attn.proj((weights @ values).transpose(1, 2).flatten(2))
        x = x + block.mlp(block.ln2(x))
    return model.head(model.ln_f(x[:, -1]))


model = load()
tokens = torch.from_numpy(np.load("tokens.npy"))[:, :5]
cache = [(torch.zeros(4, 4, 16, 8), torch.zeros(4, 4, 16, 8)) for _ in model.blocks]
new, start = tokens, 0
with torch.no_grad():
    for _ in range(8):
        new = step(model, new, start, cache).argmax(-1, keepdim=True)
        start = tokens.size(1)
        tokens = torch.cat([tokens, new], dim=1)
print(tokens.tolist())
