"""Train LoRA adapters on a small bf16 network."""

import torch
from peft import LoraConfig, get_peft_model
from torch import nn

torch.manual_seed(0)
base = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).bfloat16()
model = get_peft_model(base, LoraConfig(r=4, target_modules=["0", "2"]))
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-2)

for step in range(16):
    inputs = torch.randn(16, 8).bfloat16()
    loss = nn.functional.cross_entropy(model(inputs).float(), inputs[:, :4].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
