"""Scripts with a fault on the line marked `# here`, which runs or takes effect only when `--bug on`."""

import textwrap

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.explain.search import explain
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.investigating import Investigation

HEAD = """
import argparse, os, random, tempfile, time
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--bug")
args = parser.parse_args()
bug = args.bug == "on"
torch.manual_seed(0)
started, scratch = time.time(), tempfile.mkdtemp(dir=".")
"""
PARTS = {
    "data": "x, y = torch.randn(64, 6), torch.randn(64, 2)",
    "model": "model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))",
    "optimizer": "optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)",
    "loop": "for step in range(8):",
    "    batch": "inputs, targets = x[step % 4 :: 4], y[step % 4 :: 4]",
    "    loss": "loss = F.mse_loss(model(inputs), targets)",
    "    backward": "optimizer.zero_grad()\nloss.backward()",
    "    update": "optimizer.step()",
    "end": "",
}


def training(**parts):
    blocks = [
        textwrap.indent(textwrap.dedent(parts.get(name.strip(), usual)).strip("\n"), " " * name.count(" "))
        for name, usual in PARTS.items()
    ]
    return "\n".join([HEAD, *blocks, ""])


def marked(source):
    return [number for number, line in enumerate(textwrap.dedent(source).split("\n"), 1) if "# here" in line]


def explained(bench, cells):
    with Investigation(bench, None) as replays:
        return worded(explain(replays, cells, compare_cells(replays, cells)))


def explain_bug(bench, source, values=("off", "on"), **options):
    script = bench.script(source)
    cells = tuple(bench.run(script, "--bug", value, axes={"bug": value}, **options) for value in values)
    assert [stored.result.status for stored in cells] == ["done", "done"], cells[1].result.log_tail
    return explained(bench, cells)
