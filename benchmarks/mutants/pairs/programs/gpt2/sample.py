import sys

import numpy as np
import torch
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained("gpt2")
prompt = torch.tensor(np.load("tokens.npy")[:2, :4])
common = {"attention_mask": torch.ones_like(prompt), "do_sample": True, "max_new_tokens": 8, "pad_token_id": 0}
torch.manual_seed(7)
if sys.argv[1] == "slow":
    tokens = model.generate(prompt, temperature=0.8, top_k=20, use_cache=False, **common)
else:
    tokens = model.generate(prompt, use_cache=True, temperature=0.8, top_k=20, **common)
print(tokens)
