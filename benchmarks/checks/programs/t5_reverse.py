"""A tiny T5 learns to reverse padded sequences."""

import torch
from transformers import T5Config, T5ForConditionalGeneration

torch.manual_seed(3)
model = T5ForConditionalGeneration(
    T5Config(vocab_size=40, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=2, decoder_start_token_id=0)
)
opt = torch.optim.AdamW(model.parameters(), lr=2e-3)


def sample(n=6, width=10):
    src = torch.zeros(n, width, dtype=torch.long)
    dst = torch.zeros(n, width, dtype=torch.long)
    for i in range(n):
        k = int(torch.randint(4, width + 1, ()))
        src[i, :k] = torch.randint(2, 40, (k,))
        dst[i, :k] = src[i, :k].flip(0)
    return src, dst


model.train()
for it in range(14):
    src, dst = sample()
    labels = dst.masked_fill(dst == 0, -100)
    out = model(input_ids=src, attention_mask=src.ne(0), labels=labels)
    out.loss.backward()
    opt.step()
    opt.zero_grad(set_to_none=True)
    print(it, round(out.loss.item(), 3))
