"""The parts of a script. A line `@name` is a slot for extras and changes, and `$name` is a value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    inputs: str  # of 160 examples
    body: str  # which gives 16 features
    traits: frozenset[str] = frozenset({"floats"})
    layers: str = ""


_VECTORS = "torch.randn(160, 12)"
_SEQUENCES = "torch.randn(160, 4, 6)"
_RECURRENT = """
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(6, 16, batch_first=True)

    def forward(self, x):
        return self.cell(x)[0][:, -1]

"""
_ATTENTION = """
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.norm = nn.Embedding(30, 16), nn.Linear(16, 48), nn.LayerNorm(16)

    def forward(self, tokens):
        x = self.embed(tokens)
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        return (x + (q @ k.transpose(1, 2) / 4).softmax(-1) @ v).mean(1)

"""
# `modes`: it computes otherwise in training, so a pass more or a smaller batch is no harmless change.
ARCHITECTURES = {
    "tanh": Architecture(_VECTORS, "nn.Sequential(nn.Linear(12, 16), nn.Tanh())"),
    "relu": Architecture(_VECTORS, "nn.Sequential(nn.Linear(12, 48), nn.ReLU(), nn.Linear(48, 16), nn.ReLU())"),
    "dropout": Architecture(
        _VECTORS, "nn.Sequential(nn.Linear(12, 16), nn.GELU(), nn.Dropout(0.2))", frozenset({"floats", "modes"})
    ),
    "convolution": Architecture(
        "torch.randn(160, 1, 8, 8)",
        "nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten())",
        frozenset({"floats", "modes"}),
    ),
    "lstm": Architecture(_SEQUENCES, "Recurrent()", layers=_RECURRENT),
    "attention": Architecture("torch.randint(30, (160, 5))", "Attention()", frozenset({"tokens"}), _ATTENTION),
}

# The targets, the loss, and the same loss written by hand.
TASKS = {
    "classes": (
        "X.flatten(1)[:, :3].argmax(1)",
        "F.cross_entropy(output, y)",
        "-output.log_softmax(1).gather(1, y[:, None]).mean()",
    ),
    "regression": ("X.flatten(1)[:, :3].float().sin()", "F.mse_loss(output, y)", "((output - y) ** 2).mean()"),
}
OPTIMIZERS = (
    "SGD(model.parameters(), 0.05)",
    "SGD(model.parameters(), 0.02, momentum=0.9)",
    "Adam(model.parameters(), 0.005)",
    "AdamW(model.parameters(), 0.003, weight_decay=0.05)",
    "RMSprop(model.parameters(), 0.002)",
)

START = """\
import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

other = sys.argv[1] == "second"
torch.manual_seed($seed)
step = 0
X = $inputs
Y = $targets

$layers
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = $body
        self.head = nn.Linear(16, 3)

    def encode(self, x):
        @encode
        return self.body(x)

    def forward(self, x):
        hidden = self.encode(x)
        @hidden
        @head
        return self.head(hidden)


def criterion(output, y):
    loss = $loss
    @loss
    return loss


def evaluate():
    model.eval()
    x, y = X[128:], Y[128:]
    @evaluation
    with torch.no_grad():
        print("test_loss", F.$test_loss(model(x), y).item())
    model.train()


model = Net()
@init
"""

_OPTIMIZER = "optimizer = torch.optim.$optimizer\n@setup\n"
_SAMPLING = """\
for step in range($steps):
    chosen = torch.randint(128, (16,))
    x, y = X[chosen], Y[chosen]
    @data
"""
_PLAIN = """\
    @before
    @clear
    @backward
    @gradients
    optimizer.step()
    @update
    @end
"""
_DATASET = "dataset = TensorDataset(X[:128], Y[:128])\n"


@dataclass(frozen=True)
class Loop:
    source: str
    traits: frozenset[str] = frozenset({"optimizer"})
    imports: tuple[str, ...] = ()  # slow ones, which a fork server should have ready


LOOPS = {
    "plain": Loop(_OPTIMIZER + _SAMPLING + _PLAIN),
    "accumulation": Loop(
        _OPTIMIZER
        + """\
for step in range($steps):
    @clear
    for chosen in torch.randint(128, (3, 8)):
        x, y = X[chosen], Y[chosen]
        @data
        loss = criterion(model(x), y) / 3
        loss.backward()
    @gradients
    optimizer.step()
    @update
    @end
"""
    ),
    "closure": Loop(
        _OPTIMIZER
        + _SAMPLING
        + """\

    def closure():
        @before
        @clear
        @backward
        @gradients
        return loss

    loss = optimizer.step(closure)
    @update
    @end
"""
    ),
    "gan": Loop(
        _OPTIMIZER
        + "critic = nn.Sequential(nn.Linear(3, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))\n"
        + "critic_optimizer = torch.optim.Adam(critic.parameters(), 0.002, betas=(0.5, 0.999))\n"
        + _SAMPLING
        + """\
    @before
    @clear
    fake = model(x)
    loss = criterion(fake, y) + 0.1 * F.softplus(-critic(fake)).mean()
    loss.backward()
    @gradients
    optimizer.step()
    @update
    critic_optimizer.zero_grad()
    F.softplus(critic(fake.detach())).mean().backward()
    F.softplus(-critic(torch.randn(16, 3))).mean().backward()
    critic_optimizer.step()
    @end
"""
    ),
    "scaler": Loop(
        _OPTIMIZER
        + 'scaler = torch.amp.GradScaler("cpu", init_scale=1024.0, growth_interval=5)\n'
        + _SAMPLING
        + """\
    optimizer.zero_grad()
    loss = criterion(model(x), y)
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    @gradients
    scaler.step(optimizer)
    scaler.update()
    @update
    @end
"""
    ),
    "by-hand": Loop(
        "@setup\n"
        + _SAMPLING
        + """\
    @before
    model.zero_grad()
    loss = criterion(model(x), y)
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.grad is not None:
                parameter -= 0.05 * parameter.grad
    @update
    @end
""",
        frozenset(),
    ),
    "workers": Loop(
        _OPTIMIZER
        + _DATASET
        + """\
sampler = torch.utils.data.RandomSampler(dataset, True, 16 * $steps, torch.Generator().manual_seed($seed))
workers = 1
@loader
for step, (x, y) in enumerate(DataLoader(dataset, 16, sampler=sampler, num_workers=workers)):
    @data
"""
        + _PLAIN
    ),
    "lightning": Loop(
        _OPTIMIZER
        + _DATASET
        + """\
import lightning


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = model

    def training_step(self, batch, index):
        global step, loss
        step = self.global_step
        x, y = batch
        @data
        loss = criterion(self.net(x), y)
        return loss

    def on_before_optimizer_step(self, _):
        @gradients
        return

    def on_train_batch_end(self, *_):
        @update
        @end
        return

    def configure_optimizers(self):
        return optimizer


quiet = dict(logger=False, enable_progress_bar=False, enable_checkpointing=False, enable_model_summary=False)
lightning.Trainer(max_steps=$steps, **quiet).fit(Task(), DataLoader(dataset, 16, shuffle=True))
""",
        imports=("lightning",),
    ),
    "hugging-face": Loop(
        _OPTIMIZER
        + """\
import transformers


class Trainer(transformers.Trainer):
    def compute_loss(self, model, inputs, **_):
        global step, loss
        step = self.state.global_step
        x, y = inputs["x"], inputs["y"]
        @data
        loss = criterion(model(x), y)
        return loss


class Hooks(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, *_, **__):
        @gradients
        return

    def on_step_end(self, *_, **__):
        @update
        @end
        return


arguments = transformers.TrainingArguments(
    "out", max_steps=$steps, per_device_train_batch_size=16, remove_unused_columns=False, report_to=[],
    save_strategy="no", disable_tqdm=True, dataloader_pin_memory=False,
)
rows = [{"x": x, "y": y} for x, y in zip(X[:128], Y[:128])]
constant = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1.0)
Trainer(model, arguments, train_dataset=rows, optimizers=(optimizer, constant), callbacks=[Hooks()]).train()
""",
        imports=("transformers.trainer",),
    ),
}

# What a slot holds unless a change takes its place.
DEFAULTS = {
    "clear": "optimizer.zero_grad()",
    "backward": "loss = criterion(model(x), y)\nloss.backward()",
}

# What scripts add to a loop: each extra's lines, by slot.
EXTRAS = {
    "clipping": {"gradients": "nn.utils.clip_grad_norm_(model.parameters(), 1.0)"},
    "scheduler": {
        "setup": "scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)",
        "end": "scheduler.step()",
    },
    "ema": {
        "setup": "average = copy.deepcopy(model).requires_grad_(False)",
        "end": "for old, new in zip(average.parameters(), model.parameters()):\n    old.lerp_(new.detach(), 0.1)",
    },
    "evaluation": {"end": "if step % 5 == 4:\n    evaluate()"},
    "logging": {"end": 'print(f"step {step} loss {loss.item():.4f}")'},
}
