"""What the probe adds to a training step: `python -m benchmarks.probe_overhead [time] [growth] [peak]`."""

import importlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch
from torch import nn

from orchestrator.probe.installing import install_probe
from orchestrator.probe.launch import probe_variables
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment
from orchestrator.records.events import ProbeWarning
from orchestrator.records.tasks import CellTask, Placement, Snapshot
from orchestrator.store.traces import read_trace

# 100 million parameters, in tensors of a usual size. Their layers are products by element, as a CPU may take minutes
# over matrix products in half precision. There are next to no activations, which would only flatter the ratio.
LARGE_WORKER = """
import resource, sys
import torch
from torch import nn

class Scale(nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = nn.Parameter(torch.full((1024, 4096), 1 / 4096, dtype=dtype))

    def forward(self, x):
        return (self.weight * x[:, None]).sum(1)

dtype = getattr(torch, sys.argv[1])
model = nn.Sequential(*(Scale(dtype) for _ in range(24)))
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
for _ in range(6):
    optimizer.zero_grad()
    model(torch.ones(1024, dtype=dtype)).float().mean().backward()
    optimizer.step()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
# glibc adapts these to the largest block freed so far, so the probe's first steps would speed up the later ones.
STEADY = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
PAIRS, TURNS, FIRST_STEPS = 9, 40, 10
LONG_JOB = 100_000

Turn = Callable[[int], tuple[float, int]]  # runs that many steps, and gives their CPU seconds and the resident bytes


def mlp(*sizes: int) -> nn.Module:
    return nn.Sequential(*(module for a, b in pairwise(sizes) for module in (nn.Linear(a, b), nn.ReLU())))


def convolutions() -> nn.Module:
    blocks = [(nn.Conv2d(a, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for a in (3, 16, 16)]
    return nn.Sequential(*(module for block in blocks for module in block), nn.Flatten(), nn.Linear(16**3, 10))


def transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Flatten(), nn.Linear(16 * 64, 10))


# The model, its batch's shape, and the steps in a turn.
MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], int]] = {
    "MLP, 6 tensors": (lambda: mlp(64, 128, 128, 10), (64, 64), 25),
    "wide MLP, 6 tensors": (lambda: mlp(784, 512, 512, 10), (256, 784), 5),
    "convolutions, 14 tensors": (convolutions, (48, 3, 16, 16), 5),
    "transformer, 50 tensors": (transformer, (16, 16, 64), 5),
}
TINY = "one layer"  # quick enough for a long job


def variables_for(folder: Path) -> dict[str, str]:
    install_probe(folder / "probe")
    task = CellTask(
        id="",
        cell=Cell({}),
        settings=CellSettings(),
        command=(),
        snapshot=Snapshot(digest="", workdir=folder),
        environment=Environment(kind="inherited", key=""),
        placement=Placement(),
    )
    here = str(folder)
    return probe_variables(
        task, probe_folder=f"{here}/probe", trace_folder=here, workdir=here, out=here, python_path=""
    )


def train(name: str, variables: dict[str, str], orders: Connection) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # both of a pair meet the same core
    if variables:
        os.environ.update(variables)
        sys.path.insert(0, variables["PYTHONPATH"])
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    make, shape, _ = (lambda: nn.Linear(8, 10), (4, 8), 0) if name == TINY else MODELS[name]
    model, x, y = make(), torch.randn(shape), torch.randint(10, shape[:1])
    optimizer = torch.optim.Adam(model.parameters(), 1e-5)
    while steps := orders.recv():
        began = time.process_time()
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        orders.send(time.process_time() - began)


@contextmanager
def trainer(name: str, probed: bool) -> Iterator[Turn]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["orchestrator.probe.launch", "orchestrator.store.traces", "torch._dynamo"])
    mine, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=train, args=(name, variables_for(Path(folder)) if probed else {}, theirs))
        process.start()
        theirs.close()

        def turn(steps: int) -> tuple[float, int]:
            mine.send(steps)
            return mine.recv(), psutil.Process(process.pid).memory_info().rss

        yield turn
        mine.send(0)
        process.join()
        trace = read_trace(Path(folder))
        if probed and (not trace.steps or trace.all(ProbeWarning)):
            sys.exit(f"The probe didn't record {name} whole: {trace.all(ProbeWarning)}")


def one_pair(name: str) -> tuple[float, float, float]:
    """A bare step's seconds, the ratio, and what the first steps add. Short turns meet the same load on the machine."""
    steps = MODELS[name][2]
    with trainer(name, False) as bare, trainer(name, True) as probed:
        start = probed(FIRST_STEPS)[0] - bare(FIRST_STEPS)[0]
        turns = [(bare(steps)[0], probed(steps)[0]) for _ in range(TURNS)]
    alone, watched = map(sum, zip(*turns, strict=True))
    return alone / steps / TURNS, watched / alone, start


def step_times() -> Iterator[str]:
    yield "| Model | Bare step | Probed / bare | Middle half of the pairs | First steps, once |\n|---|---|---|---|---|"
    for name in MODELS:
        seconds, ratios, starts = zip(*(one_pair(name) for _ in range(PAIRS)), strict=True)
        low, ratio, high = statistics.quantiles(ratios, method="inclusive")
        step, start = statistics.median(seconds), statistics.median(starts)
        yield f"| {name} | {step * 1000:.1f} ms | {ratio:.3f} | {low:.3f} to {high:.3f} | {start:.2f} s |"


def growth() -> Iterator[str]:
    with trainer(TINY, True) as probed:
        (_, early), (_, late) = probed(1000), probed(LONG_JOB)
    yield f"Resident memory grew by {(late - early) / 2**20:.2f} MiB in {LONG_JOB:,} steps after the first 1,000."


def mebibytes(peak: str) -> float:
    return int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def peak_memory(dtype: str, folder: Path) -> str:
    """glibc is made to give large blocks back at once, or the peak would vary with how they happened to lie."""
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**20)}
    bare, probed = (
        mebibytes(subprocess.check_output([sys.executable, "-c", LARGE_WORKER, dtype], env=variables | more, text=True))
        for more in ({}, variables_for(folder))
    )
    return f"{bare:,.0f} MiB | {probed:,.0f} MiB | {probed / bare:.3f}"


def peaks() -> Iterator[str]:
    yield "| 100M parameters in | Bare peak | Probed peak | Probed / bare |\n|---|---|---|---|"
    for dtype in ("float32", "bfloat16", "float16"):
        with tempfile.TemporaryDirectory() as folder:
            yield f"| {dtype} | {peak_memory(dtype, Path(folder))} |"


def main() -> None:
    parts = {"time": step_times, "growth": growth, "peak": peaks}
    os.environ.update(STEADY)
    for name in sys.argv[1:] or parts:
        for line in parts[name]():
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main()
