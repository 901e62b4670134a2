import numpy as np
import torch
from model import load

model = load()
ids = torch.from_numpy(np.load("tokens.npy"))
with torch.no_grad():
    logits = model(ids)
loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
print(f"loss {loss.item():.4f} perplexity {loss.exp().item():.2f}")
