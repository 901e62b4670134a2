"""All that a report shows, gathered so that the report reads no store."""

from dataclasses import dataclass, field

from orchestrator.records.differences import Comparison
from orchestrator.records.environments import SideValues
from orchestrator.records.explanations import Explanation
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.records.recordings import RecordingSummary
from orchestrator.records.runs import Table


@dataclass(frozen=True, kw_only=True)
class CellView:
    id: str  # the same as its Run's
    label: str
    status: str  # done, failed or skipped
    reason: str | None = None
    node: str | None = None
    runtime: str | None = None
    seconds: float = 0.0
    log_tail: str = ""
    log_path: str | None = None
    mlflow_url: str | None = None
    reproduce: str | None = None  # a command to paste


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What was run, when and where, for a reader who was only sent the page."""

    command: str
    project: str  # the workdir's name
    started: float  # seconds since the epoch
    machines: tuple[str, ...] = ()
    folders: Folders = field(default_factory=Folders)


@dataclass(frozen=True, kw_only=True)
class SweepView:
    name: str
    findings: Findings
    table: Table
    cells: tuple[CellView, ...] = ()  # empty for runs that orch didn't make
    environments: dict[str, dict[str, str]] = field(default_factory=dict)  # label -> setting or package -> value
    command: str | None = None  # runs the sweep again
    is_of_a_night: bool = False
    explain_command: str | None = None
    folders: Folders = field(default_factory=Folders)
    origin: Origin | None = None
    mlflow_url: str | None = None  # of the sweep's runs


@dataclass(frozen=True, kw_only=True)
class AboutRecordings:
    """What every answer on two recordings comes with. Field names are keys of its JSON."""

    recordings: tuple[RecordingSummary, ...]
    suspects: tuple[SideValues, ...] = ()  # `good` is the first recording's value
    warnings: tuple[Note, ...] = ()
    next_steps: tuple[NextStep, ...] = ()


@dataclass(frozen=True, kw_only=True)
class PairView:
    """Two stored runs or recordings, as `orch compare` and `orch explain` found them."""

    verdict: str  # same, different or inconclusive
    summary: Note
    comparison: Comparison
    explanation: Explanation | None = None
    explanation_notes: tuple[Note, ...] = ()
    next_steps: tuple[NextStep, ...] = ()
    about: AboutRecordings | None = None
    folders: Folders = field(default_factory=Folders)
