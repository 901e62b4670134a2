"""The most memory that a step needs beyond the model and its gradients, as a share of those."""

import sys

import torch
from torch import nn

device, dtype = sys.argv[1], {"bf16": torch.bfloat16, "fp16": torch.float16}[sys.argv[2]]


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ParameterList(nn.Parameter(torch.ones(2**21, dtype=dtype)) for _ in range(4))

    def forward(self, x):
        return sum((part * x).mean() for part in self.parts)


model, x = Wide().to(device), torch.full((1,), 1000.0, dtype=dtype).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.0, foreach=False)
for step in range(6):
    optimizer.zero_grad()
    model(x).backward()
    with torch.autograd.profiler.profile(profile_memory=True, enabled=step == 5) as profile:
        optimizer.step()
largest = max(max(event.cpu_memory_usage, event.device_memory_usage) for event in profile.function_events)
print("largest", largest / (2**21 * 2))
