"""Fine-tune a partly frozen network with a LoRA adapter, unfreezing one block part of the way through."""

import torch
import torch.nn.functional as F
from torch import nn


class LoRALinear(nn.Module):
    def __init__(self, base, rank=4):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.lora_a = nn.Parameter(torch.randn(base.in_features, rank) * 0.1)
        self.lora_b = nn.Parameter(torch.zeros(rank, base.out_features))

    def forward(self, x):
        return self.base(x) + x @ self.lora_a @ self.lora_b


class Transfer(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU())
        self.block = nn.Linear(32, 32)
        self.adapted = LoRALinear(nn.Linear(32, 32))
        self.head = nn.Linear(32, 3)

    def train(self, mode=True):
        super().train(mode)
        self.stem.eval()
        return self

    def forward(self, x):
        with torch.no_grad():
            x = self.stem(x)
        return self.head(F.relu(self.adapted(F.relu(self.block(x)))))


torch.manual_seed(12)
inputs = torch.randn(224, 16)
labels = inputs[:, :3].argmax(1)
model = Transfer()
for p in model.block.parameters():
    p.requires_grad = False
optimizer = torch.optim.Adam([*model.adapted.parameters(), *model.head.parameters()], lr=5e-3)

for epoch in range(4):
    if epoch == 2:
        model.block.requires_grad_(True)
        optimizer.add_param_group({"params": model.block.parameters(), "lr": 5e-4})
    model.train()
    for rows in torch.randperm(192).split(32):
        model.zero_grad()
        loss = F.cross_entropy(model(inputs[rows]), labels[rows])
        loss.backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        print(epoch, F.cross_entropy(model(inputs[192:]), labels[192:]).item())
    trained = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad and "stem" not in name}
    torch.save(trained, "delta.pt")
