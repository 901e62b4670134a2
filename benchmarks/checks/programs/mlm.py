"""Masked language modelling with a tiny BERT, Accelerate and deliberate gradient accumulation."""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM

PAD, MASK, VOCAB, LENGTH = 0, 1, 50, 16


def mask_tokens(rows):
    input_ids = torch.stack(rows)
    attention_mask = input_ids.ne(PAD)
    chosen = (torch.rand(input_ids.shape) < 0.2) & attention_mask
    labels = input_ids.masked_fill(~chosen, -100)
    roll = torch.rand(input_ids.shape)
    input_ids = input_ids.masked_fill(chosen & (roll < 0.8), MASK)
    input_ids = torch.where(chosen & (roll > 0.9), torch.randint(2, VOCAB, input_ids.shape), input_ids)
    return {"input_ids": input_ids, "attention_mask": attention_mask.long(), "labels": labels}


torch.manual_seed(8)
corpus = torch.randint(2, VOCAB, (208, LENGTH))
corpus[torch.arange(LENGTH) >= torch.randint(8, LENGTH + 1, (208, 1))] = PAD
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
config = BertConfig(vocab_size=VOCAB, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64)
model = BertForMaskedLM(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
loader = DataLoader(corpus[:192], batch_size=8, shuffle=True, collate_fn=mask_tokens)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

model.train()
for batch in loader:
    with accelerator.accumulate(model):
        accelerator.backward(model(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
model.eval()
with torch.no_grad():
    accelerator.print("eval loss", model(**mask_tokens(list(corpus[192:]))).loss.item())
accelerator.unwrap_model(model).save_pretrained("mlm-out")
