"""Two machines, played by one: a stand-in library behaves as the variable MACHINE says."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from tests.recorder.machines import record, recorder

LIBRARY = """
import os
import torch

MACHINE = os.environ.get("MACHINE", "").split()
calls = {"load": -1, "activate": -1}


def _is_broken(name):
    calls[name] += 1
    return any(word.startswith(name) and calls[name] >= int(word.partition("@")[2]) for word in MACHINE)


def load(rows):
    return rows / 255 if _is_broken("load") else rows * 1


def activate(hidden):
    if "rounds" in MACHINE:
        hidden = hidden * 1.1 / 1.1
    return torch.tanh(hidden * (3 if _is_broken("activate") else 1))


def check(step):
    if f"raises@{step}" in MACHINE:
        raise TypeError("unexpected argument")
"""
SCRIPT = """import sys
import torch
import toylib
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(6, 16), nn.Linear(16, 1)

    def forward(self, x):
        hidden = toylib.activate(self.first(x))
        return self.last(hidden)


torch.manual_seed(0)
model = Net()
optimizer = torch.optim.SGD(model.parameters(), float(sys.argv[2]) if sys.argv[2:] else 0.05)
for step in range(int(sys.argv[1])):
    rows = torch.randn(32, 6)
    batch = toylib.load(rows)
    toylib.check(step)
    loss = nn.functional.mse_loss(model(batch), rows.sum(1, keepdim=True).sin() + rows[:, :1])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 10 == 9:
        print("step", step, "error", loss.item())
"""
ACTIVATE, LOAD, CHECK = 13, 22, 23  # the script's lines


class Machine:
    """Its script exists only while it records, so an answer can't lean on it."""

    def __init__(self, name, inbox, quirks="", script=SCRIPT, python=sys.executable):
        self.name, self.inbox, self.quirks, self.script, self.python = name, inbox, quirks, script, python

    def record(self, *flags, arguments=("40",), status=0, out=None):
        out = out or f"{self.name}.orch"
        return self._run(["--out", out, *flags, "--", self.python, "train.py", *arguments], status)

    def obey(self, command):
        """Runs a command as orch printed it."""
        words = shlex.split(command)
        assert words[:2] == ["python", str(recorder())] or words[1].startswith("~/")
        return self._run(words[2:], 0)

    def _run(self, words, status):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / f"libs/toylib-{1 + bool(self.quirks)}.0.dist-info").mkdir(parents=True)  # as pip --target does
            (folder / "libs/toylib.py").write_text(LIBRARY)
            (folder / "train.py").write_text(self.script)
            if "--follow" in words:
                shutil.copy(self.inbox / words[words.index("--follow") + 1], folder)
            env = {"MACHINE": self.quirks, "PYTHONPATH": str(folder / "libs")}
            record(folder, *words, env=env, status=status)
            return shutil.copy(folder / words[words.index("--out") + 1], self.inbox)


def obeyed(steps, *machines):
    """Runs each machine's command, and gives the words of the one to run here."""
    *there, here = [step.command for step in steps]
    for command in there:
        words = shlex.split(command)
        next(machine for machine in machines if machine.name == words[words.index("--label") + 1]).obey(command)
    return shlex.split(here)[1:]
