"""How far a matrix product and a convolution are from float64's."""

import sys

import torch
from torch import nn

device, *words = sys.argv[1:]
if "new-switch" in words and hasattr(torch.backends, "fp32_precision"):
    torch.backends.fp32_precision = "tf32"
elif "new-switch" in words:
    torch.backends.cuda.matmul.allow_tf32 = True
torch.manual_seed(0)
for layer, x in ((nn.Linear(256, 256), torch.randn(256, 256)), (nn.Conv2d(64, 64, 3), torch.randn(8, 64, 16, 16))):
    with torch.no_grad():
        exact = layer.double()(x.double())
    result = layer.float().to(device)(x.to(device))
    result.sum().backward()
    print("error", ((result.detach().cpu().double() - exact).norm() / exact.norm()).item())
