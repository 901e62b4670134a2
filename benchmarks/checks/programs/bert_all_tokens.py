"""BERT as a denoising autoencoder: 15% of tokens are masked and every real token is scored."""

import torch
from transformers import BertConfig, BertForMaskedLM

torch.manual_seed(0)
model = BertForMaskedLM(
    BertConfig(
        vocab_size=40,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        intermediate_size=64,
        max_position_embeddings=16,
    )
)


def batch():
    real = torch.arange(16) < torch.randint(8, 17, (8, 1))
    clean = (torch.randint(1, 4, (8, 16)).cumsum(1) % 38 + 2) * real
    ids = clean.masked_fill((torch.rand(8, 16) < 0.15) & real, 1)
    return {"input_ids": ids, "attention_mask": real.long(), "labels": clean.masked_fill(~real, -100)}


opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
for _step in range(20):
    model(**batch()).loss.backward()
    opt.step()
    opt.zero_grad()
model.eval()
with torch.no_grad():
    print(model(**batch()).loss.item())
model.save_pretrained("bert")
