"""Many quick steps that never wait for the device, with what each costs.

On the CPU the probe is told that it is a device, and each read of a tensor counts as a wait.
"""

import sys
import time
import warnings

import torch
from torch import nn

device = sys.argv[1]
for name, module in list(sys.modules.items()):
    if device == "cpu" and name.startswith("_orch_probe") and hasattr(module, "on_host"):
        module.on_host = lambda tensor: False
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 1)).to(device)
x, optimizer = torch.randn(32, 64).to(device), torch.optim.SGD(model.parameters(), 1e-3)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        model(x).pow(2).mean().backward()
        optimizer.step()


def counting(read):
    def counted(tensor, *args, **kwargs):
        if tensor.device.type == device:
            warnings.warn("synchronizing", stacklevel=1)
        return read(tensor, *args, **kwargs)

    return counted


train(10)
with torch.autograd.profiler.profile() as profile:
    train(10)
operators = [event for event in profile.function_events if event.name.startswith("aten::")]
print("operators", sum(not (one.cpu_parent and one.cpu_parent.name.startswith("aten::")) for one in operators) / 10)
began = time.perf_counter()
train(300)
model[0].bias.sum().item()
print("milliseconds", (time.perf_counter() - began) / 0.3)
if device == "cuda":
    torch.cuda.set_sync_debug_mode("warn")
else:
    for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
        setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
for step in range(300):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(1)
    if any("synchronizing" in str(warning.message) for warning in caught):
        print("wait", step)
