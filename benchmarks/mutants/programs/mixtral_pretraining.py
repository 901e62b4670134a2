"""Trains a mixture of experts in an Accelerate loop, under bf16 autocast."""

import math

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, MixtralConfig, get_cosine_schedule_with_warmup, set_seed

EPOCHS = 2
set_seed(1)


def sequences(count):
    return (torch.randint(48, (count, 1)) + torch.randint(1, 3, (count, 12)).cumsum(1)) % 48


def perplexity(model, loader):
    model.eval()
    total = 0.0
    with torch.no_grad():
        for tokens in loader:
            total += model(input_ids=tokens, labels=tokens).loss.item() * len(tokens)
    return math.exp(total / len(loader.dataset))


config = MixtralConfig(
    vocab_size=48,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    num_local_experts=4,
    num_experts_per_tok=2,
    output_router_logits=True,
    router_aux_loss_coef=0.02,
    use_cache=False,
)
model = AutoModelForCausalLM.from_config(config, attn_implementation="sdpa", experts_implementation="eager")
train_loader = DataLoader(sequences(48), batch_size=8, shuffle=True, num_workers=0)
validation_loader = DataLoader(sequences(16), batch_size=8)
optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3, betas=(0.9, 0.95), weight_decay=0.1, fused=False)
schedule = get_cosine_schedule_with_warmup(optimizer, 2, EPOCHS * len(train_loader))
accelerator = Accelerator(mixed_precision="bf16", cpu=True)
model, optimizer, train_loader, schedule = accelerator.prepare(model, optimizer, train_loader, schedule)

for epoch in range(EPOCHS):
    model.train()
    for tokens in train_loader:
        loss = model(input_ids=tokens, labels=tokens).loss
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    validated = perplexity(model, validation_loader)
    print(f"epoch {epoch} loss {loss.item():.4f} val_perplexity {validated:.4f}")

accelerator.unwrap_model(model).save_pretrained("final")
reloaded = AutoModelForCausalLM.from_pretrained("final", experts_implementation="eager")
tested = perplexity(reloaded, DataLoader(sequences(16), batch_size=8))
print(f"test_perplexity {tested:.4f}")
