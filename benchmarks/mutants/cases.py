"""The programs, their cases, and the folder that keeps what is known of them."""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from benchmarks.mutants.launcher import PROGRAM

PROGRAMS = Path(__file__).parent / "programs"
ROOT = Path(__file__).parents[2]


class Edit(TypedDict):
    """One replacement, which moves no other statement to another line."""

    file: str  # as in site-packages, or `program.py`
    offset: int  # in characters
    line: int
    statement_lines: list[int]  # the first and the last
    old: str
    new: str


class Case(Edit):
    name: str
    kind: str  # operator, constant, nudge (a constant, by 0.5%), argument, statement or switch
    truth: Literal["changes", "harmless", "no effect", "slight", "crashes"]  # slight: under 0.1% in either precision
    pool: NotRequired[str]
    distances: NotRequired[dict[str, float]]  # in float64, for each kind of result
    first_step: NotRequired[int | None]  # after which the weights differ in float64


@dataclass(frozen=True)
class Program:
    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def aside(self) -> bool:
        return self.path.parent.name == "aside"

    def switches(self) -> dict[str, Edit]:
        source, edits = self.path.read_text(), {}
        for name, (old, new) in tomllib.loads(self.path.with_name("switches.toml").read_text())[self.name].items():
            offset = source.index(old)
            line = source.count("\n", 0, offset) + 1
            edits[name] = Edit(file=PROGRAM, offset=offset, line=line, statement_lines=[line, line], old=old, new=new)
        return edits

    def log(self, results: Path, name: str) -> "Log":
        """An edited program starts anew."""
        version = hashlib.sha256(self.path.read_bytes()).hexdigest()[:8]
        return Log(results / f"{self.name}-{version}" / f"{name}.jsonl")


def all_programs() -> dict[str, Program]:
    return {path.stem: Program(path) for path in [*sorted(PROGRAMS.glob("*.py")), *sorted(PROGRAMS.glob("aside/*.py"))]}


@dataclass(frozen=True)
class Log:
    """Named records, each written as soon as it is known."""

    path: Path

    def read(self) -> dict[str, Any]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return {record["name"]: record for record in map(json.loads, lines)}

    def add(self, record: Any) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def forget(self, names: Collection[str]) -> None:
        kept = [json.dumps(record) + "\n" for name, record in self.read().items() if name not in names]
        self.path.write_text("".join(kept))


def environment() -> dict[str, str]:
    """One thread, no network, and this checkout's orch under this interpreter."""
    return os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "PYTHONHASHSEED": "0",
        "OMP_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORCH_ENGINE": "none",
    }
