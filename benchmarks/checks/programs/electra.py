"""ELECTRA: a generator fills in masks and a discriminator sharing its embeddings spots the replacements."""

import torch
from torch import nn
from transformers import ElectraConfig, ElectraForMaskedLM, ElectraForPreTraining

torch.manual_seed(0)
shared = {
    "vocab_size": 40,
    "embedding_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 12,
}
generator = ElectraForMaskedLM(ElectraConfig(hidden_size=16, **shared))
discriminator = ElectraForPreTraining(ElectraConfig(hidden_size=32, **shared))
discriminator.electra.embeddings = generator.electra.embeddings
both = nn.ModuleDict({"generator": generator, "discriminator": discriminator})
opt = torch.optim.AdamW(both.parameters(), lr=1e-3)
for _step in range(16):
    real = torch.arange(12) < torch.randint(7, 13, (12, 1))
    clean = (torch.randint(1, 4, (12, 12)).cumsum(1) % 38 + 2) * real
    chosen = (torch.rand(12, 12) < 0.2) & real
    out = generator(clean.masked_fill(chosen, 1), attention_mask=real.long(), labels=clean.masked_fill(~chosen, -100))
    corrupted = torch.where(chosen, torch.distributions.Categorical(logits=out.logits.detach()).sample(), clean)
    spotted = discriminator(corrupted, attention_mask=real.long(), labels=(corrupted != clean).long())
    opt.zero_grad()
    (out.loss + 50 * spotted.loss).backward()
    opt.step()
discriminator.save_pretrained("electra")
