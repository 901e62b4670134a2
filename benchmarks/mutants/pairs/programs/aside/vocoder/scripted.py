import numpy as np
import torch
from torch.nn import functional as F


@torch.jit.script
def vocode(mel: torch.Tensor, w: dict[str, torch.Tensor]):
    x = F.conv1d(F.pad(mel, [2, 0]), w["pre"], w["pre.bias"])
    x = x + F.conv1d(F.pad(F.leaky_relu(x, 0.1), [4, 0]), w["res"], w["res.bias"], dilation=2)
    return F.conv1d(F.leaky_relu(x, 0.1), w["post"], w["post.bias"]).tanh()


weights = torch.load("vocoder.pt")
for name in ("pre", "res", "post"):
    g, v = (weights.pop(f"{name}.parametrizations.weight.original{i}") for i in range(2))
    norm = v.square().sum(dim=(1, 2), keepdim=True).sqrt()
    weights[name] = g * v / norm
audio = vocode(torch.load("mel.pt"), dict(weights)).permute(0, 2, 1).reshape(2, -1)
np.save("audio.npy", audio.numpy())
print("peak", round(audio.abs().max().item(), 3))
