from pathlib import Path

import torch
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained("gpt2")
best = []
for line in Path("prompts.txt").read_text().splitlines():
    logits = model(torch.tensor([[int(word) for word in line.split()]])).logits
    value, token = logits[0, -1].log_softmax(-1).max(-1)
    best.append(value.item())
    print(f"token {token.item()} logprob {value.item():.4f}")
