"""Says whether deterministic mode is strict where attention's backward pass starts, and where it has ended."""

import sys

import torch


def report(name):
    return lambda _: print(name, int(not torch.is_deterministic_algorithms_warn_only_enabled()))


values = torch.randn(2, 2, 64, 16, device=sys.argv[1], requires_grad=True)
values.register_hook(report("after"))
result = torch.nn.functional.scaled_dot_product_attention(values, values, values)
print("fused", int(type(result.grad_fn).__name__.startswith("ScaledDotProduct")))
# A saved tensor is unpacked within the backward kernel's own turn.
with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: report("within")(saved) or saved):
    result = torch.nn.functional.scaled_dot_product_attention(values, values, values)
result.sum().backward()
