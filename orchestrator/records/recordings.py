"""Runs that were made on another machine. A `Recording` is what `recording.json` holds."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.records.cells import CellSettings
from orchestrator.records.design import DesignLog
from orchestrator.records.explanations import SourceLine
from orchestrator.records.tasks import Failure

AXIS = "recording"  # whose values are the recordings' labels


@dataclass(frozen=True, kw_only=True)
class RecordedEnvironment:
    python: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    local: tuple[str, ...] = ()  # those that came from no index, where their names may be a stranger's
    conda: tuple[tuple[str, str, str], ...] = ()  # name, version and build
    facts: dict[str, str] = field(default_factory=dict)  # os, cpu, driver and so on
    variables: dict[str, str] = field(default_factory=dict)  # those known to touch numbers


@dataclass(frozen=True, kw_only=True)
class RecordedRun:
    name: str  # of its folder
    seed: int = 0
    seeded: bool = True  # False if the script's random numbers were left alone
    is_look: bool = False  # a short run that only watches; the verdict isn't about it
    steps: int | None = None  # after which it was to be stopped
    watch: dict[str, Any] | None = None
    started: float = 0.0  # seconds since the epoch
    seconds: float = 0.0
    exit_code: int | None = None
    failure: Failure | None = None  # also `killed` while it is running
    error: str | None = None  # the type of the exception that ended it
    traceback: tuple[SourceLine, ...] = ()  # the user's lines, innermost first
    environment: int = 0  # its place in the recording's list
    # Those of an exported sweep's cell:
    axes: dict[str, str] = field(default_factory=dict)
    repeat: int = 0
    settings: CellSettings = field(default_factory=CellSettings)
    command: tuple[str, ...] = ()
    code: str = ""  # a digest
    node: str | None = None
    runtime: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReadFile:
    """A settings or data file that a run read, or the first files of a data set."""

    name: str = ""  # empty if withheld
    format: str = ""  # such as .npy
    reader: str = ""  # the user's line that led to it, as file:number
    digest: str = ""  # empty if withheld
    sample: str = ""  # for a data set: equal if the same files were drawn from it
    version: str = ""  # for a small file: the commit that last changed it, and + if it was edited since


@dataclass(frozen=True, kw_only=True)
class ExportedSearch:
    """The runs of `design: auto` were chosen by their results, so they can be judged only with its log and grid."""

    log: DesignLog
    axes: dict[str, tuple[str, ...]]
    include: tuple[dict[str, str], ...] = ()
    exclude: tuple[dict[str, str], ...] = ()
    groups: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Recording:
    id: str
    created: float
    runs: tuple[RecordedRun, ...]
    label: str | None = None
    program: str | None = None  # `orch`, or the standalone recorder's path; None for an exported sweep
    command: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()  # of values, source, log and tensors
    lines: dict[str, int] | None = None  # in each of its traces; older recordings don't say
    code: dict[str, str] = field(default_factory=dict)  # a digest of each of the user's files that ran
    outside: tuple[str, ...] = ()  # the packages among those that lay outside its folder, as an editable one may
    reads: tuple[ReadFile, ...] = ()
    commit: str | None = None
    dirty: bool = False  # tracked files differed from the commit
    environments: tuple[RecordedEnvironment, ...] = ()
    metrics: tuple[str, ...] = ()
    rank: int = 0  # above 0, it is a part that rank 0's recorder never took in
    follows: str | None = None  # the id of the recording that it ran in lockstep with
    # Those of an exported sweep's matrix:
    metric: str | None = None
    tolerance: dict[str, float] = field(default_factory=dict)
    better: dict[str, str] = field(default_factory=dict)
    drifting: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    auto_seeds: bool = False
    search: ExportedSearch | None = None


@dataclass(frozen=True, kw_only=True)
class RecordingSummary:
    """Field names are the keys of each of `recordings` in a JSON result."""

    label: str
    file: str
    device: str | None = None  # where the parameters were
    hardware: str | None = None  # the GPU's name, or else the CPU's
    python: str | None = None
    torch: str | None = None
    runs: int = 0
    steps: int = 0  # of its longest run
    holds: tuple[str, ...] = ()
    commit: str | None = None
    dirty: bool = False


@dataclass(frozen=True)
class RecordingRequest:
    """What to record next."""

    windows: tuple[tuple[int, int], ...]  # none for the whole run again
    in_lockstep: bool = False
    sides: tuple[int, ...] = (0, 1)  # those that must record again
    orders: tuple[tuple[dict[str, Any], ...], tuple[dict[str, Any], ...]] = ((), ())  # further runs, for each side
    with_tensors: bool = False  # for a reproducer
    with_values: bool = False
