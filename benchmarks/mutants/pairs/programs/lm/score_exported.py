import numpy as np
import torch
from model import load

model = load()
ids = torch.from_numpy(np.load("tokens.npy"))
program = torch.export.export(model, (ids,))
with torch.no_grad():
    logits = program.module()(ids)
targets = ids[:, 1:].flatten()
loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), targets)
print(f"loss {loss.item():.4f} perplexity {loss.exp().item():.2f}")
