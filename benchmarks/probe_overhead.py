"""What the probe adds to a training step: CPU time, as a bare and a probed process take turns, and peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.probe.launch import install_probe, probe_variables
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment
from orchestrator.records.tasks import CellTask, Placement, Snapshot

WORKER = """
import resource, sys, time
import torch
from torch import nn

def mlp(*sizes):
    return nn.Sequential(*(m for a, b in zip(sizes, sizes[1:]) for m in (nn.Linear(a, b), nn.ReLU())))

def convolutions():
    blocks = [(nn.Conv2d(a, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for a in (3, 16, 16)]
    return nn.Sequential(*(m for block in blocks for m in block), nn.Flatten(), nn.Linear(16 * 16 * 16, 10))

def transformer():
    layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
    return nn.Sequential(nn.TransformerEncoder(layer, 4), nn.Flatten(), nn.Linear(16 * 64, 10))

torch.set_flush_denormal(True)
model, x = eval(sys.argv[1])
optimizer = torch.optim.Adam(model.parameters(), 1e-5)
y = torch.randint(10, (len(x),))
for line in sys.stdin:
    began = time.process_time()
    for _ in range(int(line)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)
"""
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
# The model and its batch, and the steps in a turn.
MODELS = {
    "MLP, 6 tensors": ("mlp(64, 128, 128, 10), torch.randn(64, 64)", 100),
    "wide MLP, 6 tensors": ("mlp(784, 512, 512, 10), torch.randn(256, 784)", 20),
    "convolutions, 14 tensors": ("convolutions(), torch.randn(48, 3, 16, 16)", 20),
    "transformer, 50 tensors": ("transformer(), torch.randn(16, 16, 64)", 20),
}
# glibc adapts these to the largest block freed so far, so the probe's first steps would speed up the later ones.
STEADY = {"OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
TURNS = 15
FIRST_STEPS = 10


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


def turn(worker: subprocess.Popen[str], steps: int) -> tuple[float, float]:
    """CPU seconds, and peak memory in MiB."""
    assert worker.stdin and worker.stdout
    print(steps, file=worker.stdin, flush=True)
    seconds, memory = worker.stdout.readline().split()
    return float(seconds), mebibytes(memory)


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


def measure(model: str, steps: int, folder: Path) -> str:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    bare, probed = (
        subprocess.Popen(
            [sys.executable, "-c", WORKER, model],
            env={**os.environ, **STEADY, **more},
            text=True,
            **pipes,
        )
        for more in ({}, variables_for(folder))
    )
    with bare, probed:
        start = turn(probed, FIRST_STEPS)[0] - turn(bare, FIRST_STEPS)[0]
        turns = [(turn(bare, steps), turn(probed, steps)) for _ in range(TURNS)]
    step = statistics.median(alone[0] for alone, _ in turns) / steps
    ratio = statistics.median(watched[0] / alone[0] for alone, watched in turns)
    growth = turns[-1][1][1] - turns[TURNS // 4][1][1]
    return f"{step * 1000:.1f} ms | {ratio:.3f} | {start:.2f} s | {growth:.1f} MiB in {steps * TURNS * 3 // 4:,} steps"


def main() -> None:
    print("| Model | Bare step | Probed / bare | First steps, once | Growth of peak memory |\n|---|---|---|---|---|")
    for name, (model, steps) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {measure(model, steps, Path(folder))} |", flush=True)
    print("\n| 100M parameters in | Bare peak | Probed peak | Probed / bare |\n|---|---|---|---|")
    for dtype in ("float32", "bfloat16", "float16"):
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {dtype} | {peak_memory(dtype, Path(folder))} |", flush=True)


if __name__ == "__main__":
    main()
