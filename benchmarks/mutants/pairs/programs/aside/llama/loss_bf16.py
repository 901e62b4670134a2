import sys

import numpy as np
import torch
from transformers import LlamaForCausalLM

ids = torch.tensor(np.load("tokens.npy"))
if sys.argv[1] == "whole":
    model = LlamaForCausalLM.from_pretrained("base", dtype=torch.bfloat16, attn_implementation="eager")
    logits = model(ids).logits
else:
    model = LlamaForCausalLM.from_pretrained("base", dtype=torch.bfloat16, attn_implementation="sdpa")
    first = model(ids[:, :7], use_cache=True)
    second = model(ids[:, 7:], past_key_values=first.past_key_values)
    logits = torch.cat([first.logits, second.logits], dim=1)
loss = torch.nn.functional.cross_entropy(logits[:, :-1].float().transpose(1, 2), ids[:, 1:])
print(f"loss: {loss.item():.3f}")
