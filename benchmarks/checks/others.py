"""Programs that were written for other purposes: the mutants' programs, the example jobs, and real faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from orchestrator.records.checks import CheckedRun
from orchestrator.report.text.notes import worded
from orchestrator.workflows.check import checked, checking
from tests.probe.bench import Bench

ROOT = Path(__file__).resolve().parents[2]
_JOBS = ("drift/train.py", "grey/train.py", "mann/train.py", "precision/train.py", "resources/train.py")
_JOBS += ("replicas/train.py", "replicas/batchnorm.py")
# What picks a case's good side and its bad one. The other cases' bad sides are other releases of a package.
_SIDES = {
    "accum-unscaled": ("--accum 1", "--accum 4"),
    "rope-autocast": ("--precision fp32", "--precision bf16"),
    "sqrt-backward": ("--precision fp32", "--precision bf16"),
    "autocast-nograd": ("--precision fp32", "--precision bf16"),
    "stale-cache": ("--vocab v1", None),
}


@dataclass(frozen=True)
class Project:
    name: str
    folder: Path
    words: tuple[str, ...]
    is_healthy: bool = True

    def check(self, bench: Bench, steps: int | None = None) -> CheckedRun:
        task = bench.task(*self.words, project=self.folder, steps=steps)
        return worded(checked(bench.start(checking(task))))


def projects(shared: Path) -> Iterator[Project]:
    for path in sorted((ROOT / "benchmarks/mutants/programs").rglob("*.py")):
        yield Project(path.stem, path.parent, (path.name,))
    for job in _JOBS:
        yield Project(job, ROOT / "jobs", (job,))
    for folder in sorted(path.parent for path in shared.glob("cases/*/train.py")):
        for is_healthy, flags in zip((True, False), _SIDES.get(folder.name, ("", None)), strict=True):
            if flags is not None:
                yield Project(folder.name, folder, ("train.py", "--seed", "0", *flags.split()), is_healthy)
    for folder in sorted(path.parent for path in shared.glob("changes/*/*/train.py")):
        pin = folder / "requirements.txt"
        name, _, release = pin.read_text().strip().partition("==") if pin.exists() else ("", "", "")
        if not name or version(name).split(".")[0] == release.split(".")[0]:
            yield Project(folder.parent.name, folder, ("train.py",), folder.name == "good")
