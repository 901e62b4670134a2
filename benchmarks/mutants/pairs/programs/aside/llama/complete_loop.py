from pathlib import Path

import torch
from transformers import DynamicCache, LlamaForCausalLM


@torch.no_grad()
def complete(model, prompt, count):
    cache, new, seen, result = DynamicCache(), torch.tensor([prompt]), 0, []
    while len(result) < count:
        positions = torch.arange(new.shape[1])[None] + seen
        logits = model(new, position_ids=positions, past_key_values=cache, use_cache=True).logits
        seen += new.shape[1]
        new = logits[:, -1:].argmax(-1)
        result.append(new.item())
    return result


model = LlamaForCausalLM.from_pretrained("base")
lines = Path("prompts.txt").read_text().splitlines()
completions = [complete(model, [int(word) for word in line.split()], 6) for line in lines]
print(*completions, sep="\n")
