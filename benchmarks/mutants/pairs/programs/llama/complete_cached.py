from pathlib import Path

import torch
from transformers import GenerationConfig, LlamaForCausalLM

model = LlamaForCausalLM.from_pretrained("base")
settings = GenerationConfig(max_new_tokens=6, use_cache=True)
prompts = [list(map(int, line.split())) for line in Path("prompts.txt").read_text().splitlines()]
completions = []
for prompt in prompts:
    output = model.generate(torch.tensor([prompt]), generation_config=settings)
    completions.append(output[0, -6:].tolist())
print(*completions, sep="\n")
