from pathlib import Path

import torch
from transformers import LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained("base")
completions = []
for line in Path("prompts.txt").read_text().splitlines():
    ids = torch.tensor([[int(word) for word in line.split()]])
    output = model.generate(ids, max_new_tokens=6, do_sample=False, use_cache=False)
    completions.append(output[0, ids.shape[1] :].tolist())
    print(completions[-1])
