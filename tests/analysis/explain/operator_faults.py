"""Training scripts with one fault of precision, or none. The line to blame ends in `# here`."""

import textwrap

_SCRIPT = """
import sys
import torch
import torch.nn.functional as F
from torch import nn

SIDE = sys.argv[1]
DTYPE = {{"bf16": torch.bfloat16, "fp16": torch.float16}}.get(SIDE, torch.float32)
data = torch.Generator().manual_seed(0)
x_all = torch.randn(256, 6, 16, generator=data)
y_all = (x_all.mean(1) @ torch.randn(16, 4, generator=data)).argmax(1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(16, 16)
{members}

    def forward(self, x):
        h = self.mix(x)
{forward}
        return h.mean(1)


model = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), Block(), nn.Linear(16, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
{setup}
for step in range({steps}):
    rows = torch.randint(256, (32,))
    with torch.autocast("cpu", dtype=DTYPE, enabled={autocast} and DTYPE != torch.float32):
        logits = model(x_all[rows].to(model[0].weight.dtype))
    loss = F.cross_entropy(logits.float(), y_all[rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step(){mark}
    print("loss", loss.item())
"""


def script(forward="", members="", setup="", steps=8, autocast=True, mark=""):
    parts = {
        name: textwrap.indent(textwrap.dedent(text).strip("\n"), " " * 8)
        for name, text in (("forward", forward), ("members", members))
    }
    return _SCRIPT.format(**parts, setup=textwrap.dedent(setup), steps=steps, autocast=autocast, mark=mark)


def marked_line(source):
    return next(number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# here"))


# The script, the second side, and the cause, operator and pass to name.
FAULTS = {
    "offset swallows the signal": (
        script("""
            h = F.gelu(h)
            shifted = h + 300  # here
            h = shifted * 2
            h = F.layer_norm(h, (16,))
        """),
        "bf16",
        ("precision-lost", "aten.add", False),
    ),
    "variance by squares": (
        script("""
            h = h + 6
            variance = (h * h).float().mean(-1, keepdim=True)  # here
            variance = variance - h.float().mean(-1, keepdim=True) ** 2
            h = (h - 6) / (variance.abs() + 1e-3)
        """),
        "bf16",
        ("precision-lost", "aten.mul", False),
    ),
    "overflow that stays inside": (
        script("""
            h = h * 2000
            power = (h * h).mean(-1, keepdim=True)  # here
            h = h * torch.rsqrt(power + 1e-3)
        """),
        "fp16",
        ("precision-lost", "aten.mul", False),
    ),
    "softmax by hand": (
        script("""
            scores = h @ h.transpose(1, 2) + 12
            weights = scores.exp()  # here
            h = weights / weights.sum(-1, keepdim=True) @ h
        """),
        "fp16",
        ("precision-lost", "aten.exp", False),
    ),
    "log of a saturated sigmoid": (
        script("""
            gate = torch.sigmoid(h + 7)
            h = torch.log(1 - gate)  # here
        """),
        "bf16",
        ("precision-lost", "aten.log", False),
    ),
    "acos of a rounded cosine": (
        script("""
            cosine = torch.tanh(h * 0.1 + 4)
            h = h + torch.acos(cosine)  # here
        """),
        "bf16",
        ("precision-lost", "aten.acos", True),
    ),
    "running sum": (
        script(
            """
            total = h
            for _ in range(600):
                total = total + 0.01  # here
            h = total - 6
        """,
            steps=2,
        ),
        "bf16",
        ("precision-lost", "aten.add", False),
    ),
    "table cast with the model": (
        script(
            "h = h * self.phases.cos()",
            "self.register_buffer('phases', torch.linspace(500, 900, 16))",
            "model.to(DTYPE)  # here",
            autocast=False,
        ),
        "bf16",
        ("precision-lost", "aten._to_copy", False),
    ),
    "update below the weights' last bit": (
        script(
            setup="model.to(DTYPE)\noptimizer = torch.optim.SGD(model.parameters(), lr=1e-3)",
            autocast=False,
            mark="  # here",
        ),
        "bf16",
        ("precision-lost", "aten.add_", False),
    ),
    "detached branch": (
        script("""
            h = torch.tanh(h)
            h = h.detach() if SIDE == "other" else h  # here
            h = h + x
        """),
        "other",
        ("code-differs", "aten.detach", False),
    ),
    "another activation": (
        script("""
            h = F.layer_norm(h, (16,))
            h = (torch.tanh if SIDE == "other" else F.gelu)(h)  # here
            h = h + x
        """),
        "other",
        ("code-differs", "aten.tanh", False),
    ),
}

HARMLESS = {
    "attention": script(
        "h = self.layers(h)",
        "self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 3)",
        steps=40,
    ),
    "batch norm": script(
        "h = self.layers(h)",
        "self.layers = nn.Sequential(*(m for _ in range(6) for m in "
        "(nn.Conv1d(6, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU(), nn.MaxPool1d(3, 1, 1))))",
        steps=40,
    ),
    "recurrent": script("h = self.cell(h)[0]", "self.cell = nn.GRU(16, 16, batch_first=True)", steps=40),
    "masked": script(
        """
        scores = (h @ h.transpose(1, 2)).masked_fill(torch.ones(6, 6).tril() == 0, float("-inf"))
        h = scores.softmax(-1) @ h
        """,
        steps=40,
    ),
}
