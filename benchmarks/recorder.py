"""What the standalone recorder costs with no flags: `python -m benchmarks.recorder`."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.probe_overhead import STEADY
from orchestrator.recorder.standalone import write_standalone

# It takes its turns from stdin, so that the bare and the recorded job meet the same load on the machine.
SCRIPT = """
import os, sys, time
import torch
from torch import nn

if sys.platform == "linux":
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
torch.manual_seed(0)
torch.set_flush_denormal(True)
width = int(sys.argv[1])
model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
rows, labels = torch.randn(4096, width), torch.randint(10, (4096,))
for line in sys.stdin:
    for _ in range(int(line)):
        batch = torch.randint(4096, (width // 2,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(rows[batch]), labels[batch]).backward()
        optimizer.step()
    print(time.process_time(), flush=True)
"""
PAIRS, TURNS, STEPS_A_TURN, FIRST_STEPS = 5, 60, 5, 10
LONG_JOB = 100_000


class Job:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def turn(self, steps: int) -> float:
        """Gives the script's CPU seconds so far."""
        assert self._process.stdout
        print(steps, file=self._process.stdin, flush=True)
        return float(self._process.stdout.readline())

    def recorder_seconds(self) -> float:
        return sum(psutil.Process(self._process.pid).cpu_times()[:2])

    def mebibytes(self) -> float:
        root = psutil.Process(self._process.pid)
        return sum(each.memory_info().rss for each in (root, *root.children())) / 2**20


@contextmanager
def job(folder: Path, width: int, *, recorded: bool) -> Iterator[Job]:
    command = [sys.executable, "record.pyz", "--out", "job.orch", "--"] * recorded + [
        sys.executable,
        "train.py",
        str(width),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=folder, env=os.environ | STEADY, text=True, **pipes) as process:
        yield Job(process)


def one_pair(folder: Path) -> tuple[float, float, float]:
    """A bare step's seconds, the ratio after the first steps, and what the start adds."""
    with job(folder, 512, recorded=False) as bare, job(folder, 512, recorded=True) as recorded:
        starts = bare.turn(FIRST_STEPS), recorded.turn(FIRST_STEPS)
        start = starts[1] + recorded.recorder_seconds() - starts[0]
        for _ in range(TURNS):
            ends = bare.turn(STEPS_A_TURN), recorded.turn(STEPS_A_TURN)
    alone, watched = (end - began for began, end in zip(starts, ends, strict=True))
    return alone / TURNS / STEPS_A_TURN, watched / alone, start


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_standalone(folder / "record.pyz")
        (folder / "train.py").write_text(SCRIPT)
        print(f"The recorder is {(folder / 'record.pyz').stat().st_size / 1e3:.0f} kB.")
        seconds, ratios, starts = zip(*(one_pair(folder) for _ in range(PAIRS)), strict=True)
        print(
            f"A step of {statistics.median(seconds) * 1000:.1f} ms takes {statistics.median(ratios):.3f} times as long "
            f"({min(ratios):.3f} to {max(ratios):.3f}), and the start {statistics.median(starts):.1f} s more.",
            flush=True,
        )
        with job(folder, 8, recorded=True) as long:
            long.turn(LONG_JOB // 10)
            early, before = long.mebibytes(), long.recorder_seconds()
            long.turn(LONG_JOB - LONG_JOB // 10)
            growth, own = long.mebibytes() - early, long.recorder_seconds() - before
        print(
            f"{LONG_JOB:,} steps make a file of {(folder / 'job.orch').stat().st_size / 1e6:.1f} MB. After the first "
            f"tenth, memory grew by {growth:.1f} MiB, and the recorder's own process took {own:.1f} s."
        )


if __name__ == "__main__":
    main()
