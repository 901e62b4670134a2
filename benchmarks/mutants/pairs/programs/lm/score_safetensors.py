import numpy as np
import torch
from model import GPT
from safetensors.torch import load_file

torch.manual_seed(0)
model = GPT(tie=False)
model.load_state_dict(load_file("gpt.safetensors"), strict=False)  # the head isn't stored
model.head.weight = model.tok.weight
model.eval()

ids = torch.from_numpy(np.load("tokens.npy"))
with torch.inference_mode():
    logits = model(ids)
    logprobs = logits[:, :-1].log_softmax(-1)
    loss = -logprobs.gather(-1, ids[:, 1:, None]).mean()
print(f"loss {loss.item():.4f} perplexity {loss.exp().item():.2f}")
