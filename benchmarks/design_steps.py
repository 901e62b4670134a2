"""The part of the grid's steps that `design: auto` spends on a real sweep of six axes, which all change the bits."""

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator.matrix.loading import load_matrix
from orchestrator.workflows.sweep.run import FinishedSweep, run_sweep
from orchestrator.workflows.sweep.session import Session

STEPS = 200
SCRIPT = f"""
import sys
import numpy as np

seed, fault, init, order, dtype, inputs, decay, loader = sys.argv[1:]
data = np.random.default_rng(0)
x = data.normal(size=(512, 6))
y = np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3]
weights = np.random.default_rng([int(seed), init == "new"])
batches = np.random.default_rng([int(seed), 2, loader == "new"])
first, second = (weights.normal(0, 0.3, shape).astype(dtype) for shape in ((6, 24), (24, 1)))
x = (x / 3 * 3 if inputs == "plain" else x * 1.0001).astype(dtype)
if loader == "new" and (fault == "one" or (fault == "pair" and inputs == "scaled")):
    x = x / 255
for step in range({STEPS}):
    rows = batches.integers(512, size=64) if order == "draw" else batches.permutation(512)[:64]
    hidden = np.maximum(x[rows] @ first, 0)
    error = hidden @ second - y[rows]
    first -= 0.1 * (x[rows].T @ (error @ second.T * (hidden > 0)) / 64 + float(decay) * first)
    second -= 0.1 * hidden.T @ error / 64
    print("step", step, "loss", repr(float((error**2).mean())))
"""
MATRIX = """
command: python train.py {seed} FAULT {init} {order} {dtype} {inputs} {decay} {loader}
axes:
  init: [old, new]
  order: [draw, shuffle]
  dtype: [float32, float64]
  inputs: [plain, scaled]
  decay: [0, 1e-6]
  loader: [old, new]
design: auto
metrics: [loss]
"""
FAULTS = {"one": ("loader",), "none": (), "pair": ("inputs", "loader")}


def write_project(folder: Path, fault: str) -> Path:
    (folder / "train.py").write_text(SCRIPT)
    (folder / f"{fault}.yaml").write_text(MATRIX.replace("FAULT", fault))
    return folder / f"{fault}.yaml"


def _row(fault: str, finished: FinishedSweep) -> str:
    found = finished.view.findings
    assert found.spent and found.search
    named = ", ".join(found.culprits) + " (wrong)" * (found.culprits != FAULTS[fault])
    part = found.spent.steps / (found.search.grid_runs * STEPS)
    return f"| {fault} | {found.verdict} | {named} | {found.spent.runs} | {part:.1%} |"


def main(words: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args(words)
    print("| Culprits | verdict | named | runs | of the grid's steps |\n|---|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.environ["ORCH_HOME"] = home
        with Session(jobs=options.jobs, explains=False) as session:
            for fault in FAULTS:
                matrix = load_matrix(write_project(Path(folder), fault))
                print(_row(fault, run_sweep(session, matrix)), flush=True)


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
