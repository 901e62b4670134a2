"""What `orch verify` and `orch explain` cost beside bare runs: `python -m benchmarks.replay_costs [ROW...]`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.sweeps import ORCH

# With `parts`, the second side accumulates. With `data` or `model`, it has a fault there from step 2 on.
TRAINING = """
import sys, torch
from torch import nn

change, side = sys.argv[1], int(sys.argv[2])
width, layers, batch, steps = map(int, sys.argv[3:])

class Net(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = x + layer(x).tanh()
        return x * (1.5 if change == "model" and side and step >= 2 else 1.0)

torch.manual_seed(0)
model = Net(*(nn.Linear(width, width) for _ in range(layers)))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
parts = 2 if change == "parts" and side else 1
for step in range(steps):
    x = torch.randn(batch, width)
    x = x / (255 if change == "data" and side and step >= 2 else 1)
    optimizer.zero_grad()
    for some in x.chunk(parts):
        (model(some).square().mean() / parts).backward()
    optimizer.step()
"""
LINES = {"data": "x = x / (255", "model": "return x * (1.5"}
SMALL, LARGE = (512, 4), (2048, 24)  # width and layers, for 1 million and 100 million parameters
MEBIBYTE = 2**20

Row = tuple[str, str, str]  # what, measured, target


@dataclass
class Cost:
    seconds: float = 0.0  # of CPU time
    script_memory: int = 0  # the peak of any process that ran the script
    disk: int = 0  # the peak size of the folder
    output: str = ""
    wall_seconds: float = 0.0
    longest_script: float = 0.0  # the wall time of the longest process that ran the script


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def cost_of(command: list[str], folder: Path) -> Cost:
    """Samples every process that the command starts, since Ray's don't all report to a parent as they end."""
    cost, seconds, began = Cost(), {}, time.time()
    started: dict[int, float] = {}
    (folder / ".tmp").mkdir(exist_ok=True)  # so that the cells' own folders are counted
    variables = os.environ | {"TMPDIR": str(folder / ".tmp"), "RAY_TMPDIR": tempfile.gettempdir()}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            for one in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    seconds[one.pid] = sum(one.cpu_times()[:2])
                    if one.cmdline()[1:2] == ["train.py"]:
                        cost.script_memory = max(cost.script_memory, one.memory_info().rss)
                        first_seen = started.setdefault(one.pid, time.time())
                        cost.longest_script = max(cost.longest_script, time.time() - first_seen)
            cost.disk = max(cost.disk, size_of(folder))
            time.sleep(0.1)
        output.seek(0)
        cost.wall_seconds = time.time() - began
        cost.seconds, cost.output = sum(seconds.values()), output.read()
    return cost


def project(parent: Path, change: str, *sizes: int) -> Path:
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "train.py").write_text(TRAINING)
    command = f"python train.py {change} {{side}} {' '.join(map(str, sizes))}"
    (folder / "matrix.yaml").write_text(f"command: {command}\naxes: {{side: [0, 1], threads: [1]}}\n")
    return folder


def bare(folder: Path, *words: object) -> Cost:
    return cost_of([sys.executable, "train.py", *map(str, words)], folder)


def start_up(parent: Path) -> float:
    """orch and its Ray start and end, with a command that does nothing."""
    return cost_of(
        [*ORCH, "verify", "--axis", "side=0,1", "--", "true", "{side}"], Path(tempfile.mkdtemp(dir=parent))
    ).seconds


def answer(cost: Cost, key: str) -> Any:
    return json.loads(cost.output)[key] or sys.exit(f"orch gave no {key}:\n{cost.output}")


def ratio(ours: float, start: float, one_run: float, runs: int) -> str:
    times = f"{ours:.1f} s, of which {start:.1f} s start-up; a bare run {one_run:.1f} s"
    return f"{(ours - start) / one_run / runs:.2f} ({times})"


def verify(parent: Path) -> Iterator[Row]:
    """The dearest case: all of the script's 10 seconds lie in the 50 steps that are compared."""
    trial = project(parent, "parts")
    idle, busy = (bare(trial, "parts", 0, *SMALL, 1024, steps).seconds for steps in (0, 25))
    batch = 2 * max(round(256 * (10 - idle) / (busy - idle)), 8)
    folder = project(parent, "parts", *SMALL, batch, 50)
    one_run = sum(bare(folder, "parts", side, *SMALL, batch, 50).seconds for side in (0, 1)) / 2
    cost = cost_of([*ORCH, "verify", "matrix.yaml", "--json"], folder)
    if answer(cost, "verdict") != "same":
        sys.exit(f"The verdict should be `same`:\n{cost.output}")
    yield "`verify`, in times its two bare runs", ratio(cost.seconds, start_up(parent), one_run, 2), "at most 1.5"


def explained(folder: Path, change: str) -> Cost:
    cost_of([*ORCH, "run", "matrix.yaml", "--quick", "--no-explain"], folder)
    cost = cost_of([*ORCH, "explain", "--json"], folder)
    if not answer(cost, "explanation")["code"].startswith(LINES[change]):
        sys.exit(f"That is the wrong line:\n{cost.output}")
    return cost


def explain(parent: Path) -> Iterator[Row]:
    start = start_up(parent)
    for change in LINES:
        folder = project(parent, change, *SMALL, 256, 10)
        one_run = bare(folder, change, 1, *SMALL, 256, 3).seconds
        measured = ratio(explained(folder, change).seconds, start, one_run, 1)
        yield f"`explain` of a fault in the {change} at step 2, in bare runs to that step", measured, "at most 4"


def memory(parent: Path) -> Iterator[Row]:
    folder = project(parent, "model", *LARGE, 8, 4)
    alone, cost = bare(folder, "model", 1, *LARGE, 8, 4), explained(folder, "model")
    peaks = f"{cost.script_memory / MEBIBYTE:,.0f} MiB and {alone.script_memory / MEBIBYTE:,.0f} MiB"
    what = "`explain` on 100M parameters"
    yield f"{what}, in bare peaks of memory", f"{cost.script_memory / alone.script_memory:.2f} ({peaks})", "at most 1.5"
    yield (
        f"{what}, on disk",
        f"{cost.disk / MEBIBYTE:,.0f} MiB, and {size_of(folder) / MEBIBYTE:,.0f} MiB afterwards",
        "",
    )


ROWS: dict[str, Callable[[Path], Iterator[Row]]] = {rows.__name__: rows for rows in (verify, explain, memory)}


def main() -> None:
    os.environ.update(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", OMP_NUM_THREADS="1")
    for name in ("ORCH_HOME", "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    print("| What | Measured | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as parent:
        for name in sys.argv[1:] or ROWS:
            for row in ROWS[name](Path(parent)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
