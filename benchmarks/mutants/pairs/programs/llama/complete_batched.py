from pathlib import Path

import torch
from transformers import LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained("base")
prompts = [list(map(int, line.split())) for line in Path("prompts.txt").read_text().splitlines()]
width = max(map(len, prompts))
ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
mask = (ids != 0).long()
output = model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=6, do_sample=False)
completions = output[:, width:].tolist()
for completion in completions:
    print(completion)
