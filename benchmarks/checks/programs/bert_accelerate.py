"""A tiny BERT sentence classifier in an Accelerate loop with gradient accumulation."""

import random

import torch
from accelerate import Accelerator
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification

random.seed(0)
torch.manual_seed(0)
rows = [[1] + [random.randrange(3, 60) for _ in range(random.randint(5, 13))] for _ in range(128)]
rows = [(r, int(r[1] > 30)) for r in rows]


def collate(items):
    ids = pad_sequence([torch.tensor(r) for r, _ in items], batch_first=True)
    mask = (ids != 0).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": torch.tensor([y for _, y in items])}


acc = Accelerator(cpu=True, gradient_accumulation_steps=2)
cfg = BertConfig(vocab_size=60, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=48)
model = BertForSequenceClassification(cfg)
optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
train_dl = DataLoader(rows[:96], batch_size=8, shuffle=True, collate_fn=collate)
dev_dl = DataLoader(rows[96:], batch_size=16, collate_fn=collate)
model, optimizer, train_dl, dev_dl = acc.prepare(model, optimizer, train_dl, dev_dl)

for epoch in range(2):
    model.train()
    for batch in train_dl:
        with acc.accumulate(model):
            acc.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
    model.eval()
    hits = 0
    for batch in dev_dl:
        with torch.no_grad():
            hits += (model(**batch).logits.argmax(-1) == batch["labels"]).sum().item()
    acc.print(epoch, hits / 32)
acc.save(acc.unwrap_model(model).state_dict(), "bert.bin")
