"""Trains a small Llama, ResNet or LSTM: `DEVICE MODEL WORDS...`. The device `plain-cpu` is a CPU without oneDNN."""

import sys

import torch
from torch import nn
from torch.nn import functional

device, kind, *words = sys.argv[1:]
if device == "plain-cpu":
    device, torch.backends.mkldnn.enabled = "cpu", False
WIDTH, DEPTH, LENGTH, TOKENS = (1024, 24, 512, 32000) if "large" in words else (32, 2, 16, 50)
STEPS = 10 if "large" in words else 6
dtype = torch.bfloat16 if "bf16" in words else torch.float32


def rotated(x):
    half = x.shape[-1] // 2
    angles = (torch.arange(x.shape[-2])[:, None] * 1e4 ** (-torch.arange(half) / half)).to(x.device)
    cos, sin, (one, other) = angles.cos().to(x.dtype), angles.sin().to(x.dtype), x.chunk(2, -1)
    return torch.cat([one * cos - other * sin, one * sin + other * cos], -1)


class Layer(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.first, self.second = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        self.mixed, self.out = nn.Linear(WIDTH, 3 * WIDTH, False), nn.Linear(WIDTH, WIDTH, False)
        self.up, self.down = nn.Linear(WIDTH, 6 * WIDTH, False), nn.Linear(3 * WIDTH, WIDTH, False)
        self.scale = 1.01 if "fault" in words and number == 1 else 1.0

    def forward(self, x):
        query, key, value = self.mixed(self.first(x)).unflatten(-1, (3, -1, min(WIDTH // 2, 64))).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(rotated(query), rotated(key), value, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, values = self.up(self.second(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * values) * self.scale


class Residual(nn.Sequential):
    def __init__(self):
        super().__init__(*(each for _ in range(2) for each in (nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8))))

    def forward(self, x):
        return (x + self[3](self[2](self[1](self[0](x)).relu()))).relu()


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def batch(step):
    generator = torch.Generator().manual_seed(step)
    tokens = torch.randint(TOKENS, (8, LENGTH + 1), generator=generator).to(device)
    if kind == "resnet":
        return torch.randn(8, 3, 12, 12, generator=generator).to(device), tokens[:, :1]
    return tokens[:, :-1], tokens[:, 1:]


torch.manual_seed(0)
if kind == "resnet":
    body = [nn.Conv2d(3, 8, 3), Residual(), Residual(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, WIDTH)]
elif kind == "lstm":
    body = [nn.Embedding(TOKENS, WIDTH), Recurrent(WIDTH, WIDTH, 2, dropout=0.1, batch_first=True)]
else:
    body = [nn.Embedding(TOKENS, WIDTH), *map(Layer, range(DEPTH))]
model = nn.Sequential(*body, nn.Dropout(0.1), nn.Linear(WIDTH, TOKENS)).to(device, dtype)
optimizer, first = torch.optim.AdamW(model.parameters(), 1e-3), 0
streams = getattr(torch, device) if device != "cpu" else torch
if "resumed" in words:
    saved = torch.load("last.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first = saved["step"]
    if "reseeded" not in words:
        streams.set_rng_state(saved["stream"])
backends = torch.nn.attention.SDPBackend
kernels = (
    [backends.MATH] if "math" in words else [backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION, backends.MATH]
)
for step in range(first, STEPS):
    inputs, targets = batch(step)
    with torch.nn.attention.sdpa_kernel(kernels):
        loss = functional.cross_entropy(model(inputs).float().view(-1, TOKENS), targets.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if "saves" in words and step == 2:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "stream": streams.get_rng_state()}
        torch.save({**state, "step": step + 1}, "last.pt")
