"""The healthy programs and the planted mistakes, and what `orch check` says of each."""

import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.records.checks import CheckedRun
from orchestrator.report.text.notes import worded
from orchestrator.workflows.check import checked, checking
from tests.probe.bench import Bench

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    check: str | None = None  # the one that should fail; "any" where none is meant for the mistake
    lines: tuple[str, ...] = ()  # a text that stands on each right line

    @property
    def has_ranks(self) -> bool:
        return "spawn(" in self.source

    def is_caught(self, run: CheckedRun) -> bool:
        return any(self.check in (failure.name, "any") for failure in run.failures)

    def has_line(self, run: CheckedRun) -> bool:
        lines = self.source.splitlines()
        named = [lines[each.line - 1] for each in run.failures if each.name == self.check and each.line]
        return any(text in line for text in self.lines for line in named)


def healthy(folder: Path = HERE) -> list[Case]:
    return [Case(path.stem, path.read_text()) for path in sorted(folder.glob("programs/*.py"))]


def planted(folder: Path = HERE, file: str = "mistakes.toml") -> list[Case]:
    programs, cases = {case.name: case.source for case in healthy(folder)}, []
    for entry in tomllib.loads((folder / file).read_text())["mistake"]:
        source = programs[entry["program"]]
        for old, new in entry["edits"]:
            assert source.count(old) == 1, f"{entry['name']}: {old!r} must occur once"
            source = source.replace(old, new)
        cases.append(Case(entry["name"], source, entry["check"], tuple(entry["lines"])))
    return cases


def run_check(bench: Bench, case: Case, steps: int | None = None) -> CheckedRun:
    script = bench.script(case.source)
    command = (bench.python, str(script)) if case.has_ranks else (str(script),)
    return worded(checked(bench.start(checking(replace(bench.task(script, steps=steps), command=command)))))
