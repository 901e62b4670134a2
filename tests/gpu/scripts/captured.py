"""Three steps, then one that is captured in a CUDA graph. Off CUDA the capture is simulated: a read then fails."""

import contextlib
import sys
from unittest import mock

import torch
from torch import nn

device = sys.argv[1]
model, x = nn.Linear(8, 1).to(device), torch.randn(4, 8).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def step():
    optimizer.zero_grad(set_to_none=True)
    model(x).pow(2).mean().backward()
    optimizer.step()


@contextlib.contextmanager
def simulated_capture():
    with contextlib.ExitStack() as stack:
        for name in ("is_initialized", "is_current_stream_capturing"):
            stack.enter_context(mock.patch.object(torch.cuda, name, lambda: True))
        for name in ("item", "tolist", "cpu"):
            stack.enter_context(mock.patch.object(torch.Tensor, name, side_effect=RuntimeError("read in a capture")))
        yield


with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
    for _ in range(3):
        step()
if device == "cuda":
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    graph.replay()
    torch.cuda.synchronize()
else:
    with simulated_capture():
        step()
