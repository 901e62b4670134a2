"""The pairs, their mutants, and the project folders that they run in."""

import hashlib
import json
import shutil
import tempfile
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.mutants.cases import ROOT
from tests.probe.resuming_bench import ResumingBench

HERE = Path(__file__).resolve().parent
SETS = {"open": HERE / "programs", "aside": HERE / "programs/aside"}
PREPARED = ROOT / ".orch/pairs"
MODELS = ("llama", "gpt2", "bert", "vit", "t5")


@dataclass(frozen=True)
class Pair:
    name: str  # begins with its project's
    set: str
    kind: str
    reference: str  # a command; one that begins with `python` gets a new process, in which nothing has imported torch
    candidate: str
    result: str  # the variable that holds the whole output, in both programs
    tolerance: float = 2e-5
    slips: dict[str, list[str]] = field(default_factory=dict)  # old text, new text, then texts of its first uses
    uses: dict[str, list[str]] = field(default_factory=dict)  # the same texts, for a mutant of the mutator's

    @property
    def project(self) -> str:
        return self.name.partition("-")[0]

    def sources(self) -> dict[str, Path]:
        folders = (SETS[name] / self.project for name in ("open", self.set))
        return {path.name: path for folder in folders for path in sorted(folder.glob("*.py"))}


@dataclass(frozen=True)
class Mutant:
    name: str
    file: str
    offset: int
    old: str
    new: str
    distance: float = 0.0  # of its output from the reference's, relative
    accepted: list[str] = field(default_factory=list)  # each as file:line

    def applied(self, source: str) -> str:
        if not source.startswith(self.old, self.offset):
            raise ValueError(f"{self.file} has changed since {self.name} was made: run benchmarks.mutants.pairs.truth")
        return source[: self.offset] + self.new + source[self.offset + len(self.old) :]


def pairs_of(name: str) -> list[Pair]:
    table = tomllib.loads((SETS[name] / "pairs.toml").read_text())
    return [Pair(name=key, set=name, **values) for key, values in table.items()]


def mutants_of(name: str) -> dict[str, list[Mutant]]:
    """Those that were kept, by pair."""
    path, found = SETS[name] / "mutants.jsonl", {}
    for record in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        found.setdefault(record.pop("pair"), []).append(Mutant(**record))
    return found


def new_bench(folder: Path, projects: Collection[str]) -> ResumingBench:
    imports = [f"transformers.models.{name}.modeling_{name}" for name in MODELS if name in projects]
    imports += ["peft"] * ("llama" in projects) + ["torch.onnx", "torch.export._trace"]
    return ResumingBench(tempfile.mkdtemp(dir=folder), imports=imports)


def prepared(bench: ResumingBench, project: str) -> Path:
    """The folder of its weights and inputs, which are made once."""
    script = HERE / "prepare.py"
    folder = PREPARED / f"{project}-{hashlib.sha256(script.read_bytes()).hexdigest()[:8]}"
    if not folder.exists():
        done = bench.bare(script, project, project=SETS["open"] / project)
        if done.result.status != "done":
            raise RuntimeError(f"Preparing {project} failed:\n{done.result.log_tail}")
        PREPARED.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=PREPARED) as staging:
            ignored = shutil.ignore_patterns("*.py", "__pycache__")
            made = shutil.copytree(done.folder / "work", Path(staging, project), ignore=ignored)
            if not folder.exists():  # another job may have been quicker
                made.rename(folder)
    return folder


@contextmanager
def project_of(bench: ResumingBench, pair: Pair, mutant: Mutant | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=bench.folder.parent) as parent:
        folder = shutil.copytree(prepared(bench, pair.project), Path(parent, "project"))
        for name, path in pair.sources().items():
            source = path.read_text()
            (folder / name).write_text(mutant.applied(source) if mutant and mutant.file == name else source)
        yield folder
