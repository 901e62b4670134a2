"""Whether one run is right. Field names are the keys of `orch check --json`."""

from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.records.findings import NextStep
from orchestrator.records.notes import NOTHING, Note
from orchestrator.records.plain import strict_json

CHECKS = ("batch", "future", "padding", "evaluation", "updates", "gradients", "loss", "data", "ranks", "checkpoint")
BUDGET = 30.0  # seconds of training


@dataclass(frozen=True, kw_only=True)
class Finding:
    name: str  # of its check
    result: Literal["passed", "failed", "skipped", "remark"]
    summary: Note = NOTHING
    file: str | None = None
    line: int | None = None
    cell: int | None = None  # of a notebook
    code: str = ""
    library: str = ""  # the function in which it arises, where that line calls a library


@dataclass(frozen=True, kw_only=True)
class Check(Finding):
    more: tuple[Finding, ...] = ()  # its further failures


@dataclass(frozen=True, kw_only=True)
class CheckedRun:
    verdict: Literal["passed", "failed", "inconclusive"]
    summary: Note = NOTHING
    label: str = ""
    steps: int = 0
    checks: tuple[Check, ...] = ()
    remarks: tuple[Finding, ...] = ()
    is_cut_short: bool = False
    log: str | None = None  # of a script that failed

    @property
    def failures(self) -> list[Finding]:
        return [each for check in self.checks if check.result == "failed" for each in (check, *check.more)]


@dataclass(frozen=True, kw_only=True)
class CheckReport(CheckedRun):
    """Its own answer is that of the first configuration that failed, or else is inconclusive."""

    runs: tuple[CheckedRun, ...] = ()
    sweep: str | None = None
    warnings: tuple[Note, ...] = ()
    next_steps: tuple[NextStep, ...] = ()
    report: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return dict(strict_json(self))
