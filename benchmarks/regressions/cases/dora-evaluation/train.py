"""Train two DoRA adapters that are active together, with dropout, and evaluate every fourth step."""

import torch
from peft import LoraConfig, get_peft_model
from torch import nn

torch.manual_seed(0)
settings = {"r": 4, "target_modules": ["0", "2"], "use_dora": True, "lora_dropout": 0.1}
base = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
model = get_peft_model(base, LoraConfig(**settings), adapter_name="first")
model.add_adapter("second", LoraConfig(**settings))
model.base_model.set_adapter(["first", "second"])
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-2)
held_out = torch.randn(64, 8)


def loss_on(inputs):
    return nn.functional.cross_entropy(model(inputs), inputs[:, :4].argmax(1))


for step in range(12):
    model.train()
    loss = loss_on(torch.randn(16, 8))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step} loss {loss.item():.6f}")
    if step % 4 == 3:
        model.eval()
        with torch.no_grad():
            print(f"val_loss {loss_on(held_out).item():.6f}")
