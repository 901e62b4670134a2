from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2LMHeadModel

model = GPT2LMHeadModel.from_pretrained("gpt2")
prompts = [torch.tensor([int(word) for word in line.split()]) for line in Path("prompts.txt").read_text().splitlines()]
ids = pad_sequence(prompts, batch_first=True, padding_side="left")
mask = ids.ne(0).long()
positions = (mask.cumsum(-1) - 1).clamp(min=0)
with torch.no_grad():
    logits = model(ids, attention_mask=mask, position_ids=positions).logits
best, tokens = logits[:, -1].log_softmax(-1).max(-1)
for token, value in zip(tokens.tolist(), best.tolist(), strict=True):
    print(f"token {token} logprob {value:.4f}")
