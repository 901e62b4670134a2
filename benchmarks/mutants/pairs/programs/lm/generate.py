import numpy as np
import torch
from model import load

model = load()
tokens = torch.from_numpy(np.load("tokens.npy"))[:, :5]
with torch.no_grad():
    for _ in range(8):
        tokens = torch.cat([tokens, model(tokens)[:, -1].argmax(-1, keepdim=True)], dim=1)
print(tokens.tolist())
