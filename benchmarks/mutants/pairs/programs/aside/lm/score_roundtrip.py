import numpy as np
import torch
from model import GPT, load
from safetensors.torch import load_file, save_file

torch.manual_seed(1)
state = {f"gpt/{name.replace('.', '/')}": value.detach() for name, value in load().named_parameters()}
save_file(state, "flat.safetensors")

restored = GPT().eval()
stored = load_file("flat.safetensors")
renamed = {name.removeprefix("gpt/").replace("/", "."): value for name, value in stored.items()}
restored.load_state_dict(renamed, strict=False)
ids = torch.from_numpy(np.load("tokens.npy"))
logits = restored(ids)
loss = torch.nn.CrossEntropyLoss()(logits[:, :-1].reshape(-1, 96), ids[:, 1:].reshape(-1))
print(f"loss {loss.item():.4f} perplexity {loss.exp().item():.2f}")
