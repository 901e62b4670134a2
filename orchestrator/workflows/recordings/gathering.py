"""From the files that a user names to labelled cells."""

import glob
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.analysis.recordings.likeness import unlike_in
from orchestrator.errors import InputError
from orchestrator.files import DamagedFile
from orchestrator.phrases import listed
from orchestrator.recording_file import SUFFIX, damaged, is_recording
from orchestrator.records.cells import Cell
from orchestrator.records.events import ProbeWarning
from orchestrator.records.notes import Note
from orchestrator.records.recordings import AXIS, RecordedRun, Recording
from orchestrator.records.tasks import StoredCell
from orchestrator.report.text.notes import words
from orchestrator.store.recordings import OpenRecording, unpack
from orchestrator.store.sweeps import has_values
from orchestrator.store.traces import ranks, read_trace
from orchestrator.workflows.sweep.replays import tensor_trace_of

# What reading a file that isn't as the probe wrote it can raise.
_MALFORMED = (
    *(DamagedFile, LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(AssertionError, RecursionError, MemoryError, StopIteration, struct.error),
)


@dataclass
class Gathered:
    opened: list[OpenRecording]
    warnings: list[Note]
    selectors: list[dict[str, str]] = field(default_factory=list)
    cells: list[StoredCell] = field(default_factory=list)  # those that an answer is about
    detailed_runs: list[StoredCell] = field(default_factory=list)  # further runs, which stand in for replays
    origins: dict[str, tuple[OpenRecording, RecordedRun]] = field(default_factory=dict)  # by the cells' ids

    @property
    def sides(self) -> dict[str, OpenRecording]:
        """The first file of each label."""
        return {each.label: next(first for first in self.opened if first.label == each.label) for each in self.opened}

    def runs_like(self, stored: StoredCell) -> list[StoredCell]:
        """It, and the looks at the same work."""
        work = (stored.cell.axes, stored.cell.seed)
        return [
            stored,
            *(detailed for detailed in self.detailed_runs if (detailed.cell.axes, detailed.cell.seed) == work),
        ]


def _split(name: str) -> tuple[str, dict[str, str]]:
    """`FILE:axis=value,...` picks cells of an exported sweep."""
    found = re.fullmatch(rf"(.+{re.escape(SUFFIX)}):([\w.-]+=.*)", name)
    if not found or os.path.exists(name):
        return name, {}
    return found[1], dict(part.partition("=")[::2] for part in re.split(r",(?=[\w.-]+=)", found[2]))


def recordings_among(names: Sequence[str]) -> list[str]:
    """With globs and folders of recordings expanded. Empty if the names are something else."""
    expanded = [each for name in names for each in _expanded(name)]
    found = [name for name in expanded if is_recording(_split(name)[0])]
    if found and (other := next((name for name in expanded if name not in found), None)):
        raise InputError(f"{found[0]} is a recording, and {other} isn't. Record both sides with `orch record`.")
    return found


def _expanded(name: str) -> list[str]:
    pattern = os.path.join(glob.escape(name), f"*{SUFFIX}") if os.path.isdir(name) else name
    if pattern.endswith(SUFFIX) and not os.path.exists(pattern):
        return sorted(filter(os.path.isfile, glob.glob(pattern))) or [name]
    return [name]


@contextmanager
def trusting_nothing(names: Sequence[object]) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        why = str(error).partition(". Delete")[0].rpartition("/")[2] if isinstance(error, DamagedFile) else repr(error)
        raise damaged(Path(listed([str(name) for name in names], "or")), why[:200].rstrip(".")) from error


def open_recordings(names: Sequence[str], *, as_sides: bool) -> Gathered:
    """Files with one `--label` are one side, unless each must be a side of its own."""
    paths, selectors = zip(*map(_split, names), strict=True)
    opened = [OpenRecording.of(Path(path)) for path in paths]
    if as_sides and (opened[0].recording.id, selectors[0]) == (opened[1].recording.id, selectors[1]):
        raise InputError(f"{names[0]} and {names[1]} are the same recording. Give one from each machine.")
    if not as_sides:
        opened = list({each.recording.id: each for each in opened}.values())
    labels = [each.recording.label or each.file.path.stem for each in opened]
    is_stated = {label for label, each in zip(labels, opened, strict=True) if each.recording.label and not as_sides}
    told_apart = _told_apart([str(each.file.path) for each in opened] if not as_sides else names)
    opened = [
        replace(each, label=label if labels.count(label) == 1 or label in is_stated else own)
        for each, label, own in zip(opened, labels, told_apart, strict=True)
    ]
    gathered = Gathered(opened, [], list(selectors) if as_sides else [])
    if not as_sides:
        _leave_out_strays(gathered)
    elif part := next((each for each in opened if each.recording.rank), None):
        raise InputError(f"{part.file.path} holds only rank {part.recording.rank}. Give the file that --out named.")
    gathered.warnings += unlike_in({label: each.recording for label, each in gathered.sides.items()})
    return gathered


def _told_apart(names: Sequence[str]) -> list[str]:
    """The shortest ends of the paths that differ."""
    parts = [os.path.abspath(name.replace(f"{SUFFIX}:", ":").removesuffix(SUFFIX)).split(os.sep) for name in names]
    ends = (["/".join(each[-length:]) for each in parts] for length in range(1, max(map(len, parts))))
    return next((labels for labels in ends if len(set(labels)) == len(labels)), list(names))


def _is_detailed(recording: Recording) -> bool:
    return all("asked" in (run.watch or {}) for run in recording.runs)


def _leave_out_strays(gathered: Gathered) -> None:
    """`*.orch` also finds the short recordings of single steps in detail, and parts that other ranks left."""
    whole = [each for each in gathered.opened if not (each.recording.rank or _is_detailed(each.recording))]
    labels = {each.label for each in whole}
    for each in list(gathered.opened):
        is_loose = each.label not in labels and (each.recording.follows or len(labels) > 1)
        if each.recording.rank or is_loose:
            gathered.opened.remove(each)
            gathered.warnings.append(Note("recording-left-out", file=str(each.file.path), rank=each.recording.rank))
    if not gathered.opened:
        raise InputError("These recordings hold no whole run. Give those that were made without --follow.")
    packages: dict[str, OpenRecording] = {}
    for each in gathered.opened:
        first = packages.setdefault(each.label, each)
        if first.recording.environments[0].packages != each.recording.environments[0].packages:
            raise InputError(
                f"{first.file.path} and {each.file.path} are both labelled {each.label!r}, but had other packages. "
                "Leave one out, or compare them with `orch compare`."
            )


def unpack_all(gathered: Gathered, folder: Path) -> None:
    has_whole = {each.label for each in gathered.opened if not _is_detailed(each.recording)}
    taken: dict[str, list[tuple[Cell, tuple[str, ...]]]] = defaultdict(list)
    for place, each in enumerate(gathered.opened):
        recording, selector = each.recording, gathered.selectors[place] if gathered.selectors else {}
        only_detailed = _is_detailed(recording) and each.label in has_whole
        placed = {}
        for run in recording.runs:
            axes = {AXIS: each.label} if len(gathered.opened) > 1 or not run.axes else {}
            cell = Cell(axes | run.axes, run.seed, run.repeat)
            if has_values(cell, selector):
                is_look = run.is_look or only_detailed
                placed[run.name] = cell if is_look else _unused(cell, run, recording, taken[each.label])
        with trusting_nothing([each.file.path]):
            runs = [run for run in recording.runs if run.name in placed]
            for run, stored in zip(runs, unpack(each, placed, folder), strict=True):
                _check(stored)
                gathered.origins[stored.id] = (each, run)
                (gathered.detailed_runs if run.is_look or only_detailed else gathered.cells).append(stored)


def _unused(cell: Cell, run: RecordedRun, recording: Recording, taken: list[tuple[Cell, tuple[str, ...]]]) -> Cell:
    """A seed that one side has twice is a repeat, unless the script got its seed from a command that differs."""
    while command := next((command for other, command in taken if other == cell), None):
        is_repeat = run.seeded or command == recording.command
        cell = replace(cell, repeat=cell.repeat + 1) if is_repeat else replace(cell, seed=cell.seed + 1)
    taken.append((cell, recording.command or ("",)))
    return cell


def _check(stored: StoredCell) -> None:
    """Reads it once, so that a damaged file is named by itself."""
    for rank in ranks(stored.folder):
        trace = read_trace(stored.folder, rank)
        tensor_trace_of(stored, rank)
        for warning in trace.all(ProbeWarning):
            words(warning.note)
        if trace.steps > 1000 + sum(len(curve.steps) for curve in trace.curves.values()):
            raise ValueError(f"it numbers {trace.steps} steps, and holds far fewer")
