import numpy as np
import torch
from transformers import LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained("base")
model.config.use_cache = False
model.save_pretrained("release", max_shard_size="40KB")

released = LlamaForCausalLM.from_pretrained("release", attn_implementation="eager")
ids = torch.tensor(np.load("tokens.npy"))
with torch.no_grad():
    logits = released(input_ids=ids).logits
np.save("logits.npy", logits.numpy())
