"""DataParallel with a number of replicas, which may share one GPU.

On the CPU, its threads and their autocast are torch's own, and the copying between devices is simulated.
"""

import contextlib
import copy
import sys
from unittest import mock

import torch
from torch import nn

device, replicas = sys.argv[1], int(sys.argv[2])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.relu, self.last = nn.Linear(5, 7), nn.ReLU(inplace=True), nn.Linear(7, 2)

    def forward(self, x):
        result = self.last(self.relu(self.first(x)))
        sys.stdout.write(f"epsilon {torch.finfo(result.dtype).eps}\n")
        return result


def replica_of(module):
    replica = copy.copy(module)
    replica._modules = {name: replica_of(child) for name, child in module._modules.items()}
    replica._parameters = {}
    vars(replica).update({name: value * 1 for name, value in module._parameters.items()})
    return replica


def simulate_devices(parallel):
    parallel.device_ids, parallel.output_device, parallel.dim = list(range(replicas)), 0, 0
    parallel.src_device_obj = torch.device("cpu")
    parallel.scatter = lambda inputs, *_: ([(part,) for part in inputs[0].chunk(replicas)], [{}] * replicas)
    parallel.replicate = lambda module, ids: [replica_of(module) for _ in ids]
    parallel.gather = lambda outputs, _: torch.cat(outputs)
    stand_ins = {"is_available": lambda: True, "current_accelerator": lambda: torch.device("cpu")}
    stand_ins |= dict.fromkeys(("current_stream", "device_index"), lambda _: contextlib.nullcontext())
    own_torch = mock.Mock(wraps=torch, accelerator=mock.Mock(**stand_ins), device=torch.device, Stream=torch.Stream)
    own_torch.is_autocast_enabled = lambda: torch.is_autocast_enabled("cpu")
    sys.modules["torch.nn.parallel.parallel_apply"].torch = own_torch


torch.manual_seed(0)
net, x = Net().to(device), torch.randn(12, 5).to(device)
model = nn.DataParallel(net, [number % max(torch.cuda.device_count(), 1) for number in range(replicas)])
if device == "cpu":
    simulate_devices(model)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(2):
    optimizer.zero_grad()
    model(x).pow(2).mean().backward()
    optimizer.step()
