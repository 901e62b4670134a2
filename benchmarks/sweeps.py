"""Whole commands beside what people would use instead: `python -m benchmarks.sweeps [ROW...]`."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from orchestrator.execution.ray.settings import private_variables
from orchestrator.store.mlflow.client import QUIET

ROOT = Path(__file__).resolve().parent.parent
ORCH = [sys.executable, "-m", "orchestrator"]
CPUS = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else os.cpu_count()

INSTANT = """
import random, sys
noise = random.Random(sys.argv[1])
print("\\n".join(f"step {n} loss {noise.random():.5f} accuracy {noise.random():.5f}" for n in range(int(sys.argv[3]))))
"""
TRAINING = """
import sys, torch
torch.manual_seed(int(sys.argv[1]))
x = torch.randn(4096, 256)
y = (x[:, :10] * x[:, 10:20]).argmax(1)
layers = [torch.nn.Linear(256, 768), torch.nn.ReLU(), torch.nn.Linear(768, 768), torch.nn.ReLU()]
model = torch.nn.Sequential(*layers, torch.nn.Linear(768, 10))
optimizer = torch.optim.SGD(model.parameters(), lr={"a": 0.1, "b": 0.01}[sys.argv[2]])
for step in range(int(sys.argv[3])):
    batch = torch.randint(4096, (256,))
    loss = torch.nn.functional.cross_entropy(model(x[batch]), y[batch])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

Row = tuple[str, str, str, str]  # what, beside what, measured, target


def timed(command: list[str], folder: Path, variables: dict[str, str] | None = None, stdin: str = "") -> float:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=variables, input=stdin, text=True, capture_output=True)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - start


def project(parent: Path, script: str, seeds: int, steps: int) -> Path:
    """Two configurations of that many seeds, with a store of their own."""
    folder = Path(tempfile.mkdtemp(dir=parent))
    (folder / "train.py").write_text(script)
    metrics = "metrics: [loss, accuracy]" if script is INSTANT else ""
    (folder / "matrix.yaml").write_text(
        f"command: python train.py {{seed}} {{mode}} {steps}\naxes: {{mode: [a, b]}}\nseeds: {seeds}\n{metrics}\n"
    )
    return folder


def sweep(folder: Path) -> float:
    return timed([*ORCH, "run", "matrix.yaml"], folder)


def rival(name: str, *arguments: object) -> float:
    """Its Ray is as private as orch's, and otherwise as it comes."""
    with tempfile.TemporaryDirectory(prefix="rival-") as scratch:
        private = private_variables(Path(scratch))
        kept = ["HOME", "PYTHONUSERBASE", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        variables = os.environ | QUIET | {name: private[name] for name in [*kept, "RAY_ENABLE_UV_RUN_RUNTIME_ENV"]}
        command = [sys.executable, str(ROOT / f"benchmarks/rivals/{name}.py"), *map(str, arguments)]
        return timed(command, Path(scratch), variables | {"RAY_TMPDIR": scratch})


def ratio(ours: float, theirs: float) -> str:
    return f"{ours / theirs:.3g} ({ours:.3g} s and {theirs:.3g} s)"


def shell_loop(parent: Path) -> Iterator[Row]:
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    trial = project(parent, TRAINING, 1, 0)
    timed([sys.executable, "train.py", "0", "a", "0"], trial, one_thread)
    idle, busy = (timed([sys.executable, "train.py", "0", "a", steps], trial, one_thread) for steps in ("0", "200"))
    steps = round(200 * (10 - idle) / (busy - idle))
    folder = project(parent, TRAINING, 10, steps)
    arguments = "".join(f"{seed} {mode} {steps}\n" for mode in "ab" for seed in range(10))
    bare = timed(["xargs", "-P", str(CPUS), "-L", "1", sys.executable, "train.py"], folder, one_thread, arguments)
    first = sweep(folder)
    yield f"20 cells of about 10 s ({steps} steps)", "`xargs -P`", ratio(first, bare), "at most 1.25; aim 1.10"
    yield "That sweep, run again", "its first run", ratio(sweep(folder), first), "under 0.05"


def by_hand(parent: Path) -> Iterator[Row]:
    folder = project(parent, INSTANT, 12, 2000)
    measured = ratio(sweep(folder), rival("ray_tasks", folder / "train.py", 12, 2000))
    yield "24 instant cells of 2,000 steps and 2 metrics", "Ray tasks and `log_batch`", measured, "at most 1"


def tune(parent: Path) -> Iterator[Row]:
    measured = ratio(sweep(project(parent, INSTANT, 2, 1000)), rival("ray_tune", 2, 1000))
    yield "4 instant cells of 1,000 steps", "Ray Tune with its MLflow callback", measured, "at most 0.1"


def start_up(parent: Path) -> Iterator[Row]:
    def median(*command: str) -> float:
        return statistics.median(timed(list(command), parent, os.environ | QUIET) for _ in range(7))

    mlflow = median(sys.executable, "-c", "import mlflow")
    for name, words in (("plan", ["plan", str(ROOT / "matrices/mann.yaml")]), ("--help", ["--help"])):
        yield f"`orch {name}`", "`import mlflow`", ratio(median(*ORCH, *words), mlflow), "under 0.5"


def with_peak(command: list[str], folder: Path) -> tuple[float, str]:
    """The time, and the largest resident size of the command's own process."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{shlex.join(command)} ended with status {process.returncode}.")
    return time.perf_counter() - start, f"{peak / 1e6:,.0f} MB"


def many_cells(parent: Path) -> Iterator[Row]:
    command = [*ORCH, "run", "matrix.yaml"]
    (few, _), (many, peak) = (with_peak(command, project(parent, INSTANT, seeds, 3)) for seeds in (100, 1000))
    yield "2,000 trivial cells", "200", f"{ratio(many, few)}; driver {peak}", "at most 11; under 1 GB"


def many_runs(parent: Path) -> Iterator[Row]:
    axes, steps, random = [f"axis{number}" for number in range(8)], 10_000, np.random.default_rng(0)
    measured = []
    for runs in (100, 1000):
        configuration, seed = random.permutation(256)[np.arange(runs) // 5], np.arange(runs) % 5
        table = {axis: np.repeat(configuration >> bit & 1, steps).astype("int8") for bit, axis in enumerate(axes)}
        table |= {"seed": np.repeat(seed, steps), "step": np.tile(np.arange(steps), runs)}
        table["loss"] = random.lognormal(size=runs * steps) + table["axis0"]
        pd.DataFrame(table).to_parquet(parent / "runs.parquet")
        measured.append(with_peak([*ORCH, "analyze", "runs.parquet", "--axes", ",".join(axes)], parent))
    (few, _), (many, peak) = measured
    what = "Analysis and report of 1,000 runs of 10,000 steps, 8 axes"
    yield what, "100 runs", f"{ratio(many, few)}; {peak}", "at most 11; under 2 GB"


ROWS: dict[str, Callable[[Path], Iterator[Row]]] = {
    rows.__name__: rows for rows in (start_up, by_hand, tune, shell_loop, many_cells, many_runs)
}


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name in ("ORCH_HOME", "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    print("| What | Beside | Ratio of times | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as parent:
        sweep(project(Path(parent), INSTANT, 1, 1))  # fills the caches, for both sides
        for name in sys.argv[1:] or ROWS:
            for row in ROWS[name](Path(parent)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
