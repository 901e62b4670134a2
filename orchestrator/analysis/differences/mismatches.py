"""Compares what each cell was asked to be with what the probe saw."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from packaging.version import InvalidVersion, Version

from orchestrator.records.events import InterpreterStarted, Overridden, ProbeWarning, ReplicaChecksums
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask

_HALVES = {"bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Caveat:
    """A reason not to trust `within-noise` or `identical`."""

    what: Note
    remedy: Note
    axes: tuple[str, ...] = ()  # those that it could also make look guilty


def mismatches_of(task: CellTask, trace: Trace, finished: bool, *, must_train: bool = True) -> Iterator[Caveat]:
    observed, settings = trace.observed, task.settings
    applied = [name for name in ("precision", "deterministic") if getattr(settings, name) is not None]
    applied = [name for name in applied if name not in settings.script_applies]
    yield from _other_environment(task, trace)
    for note in task.environment.notes:
        if note.code == "conda-difference-lost":
            yield Caveat(Note("conda-packages-untested", packages=note.fields["packages"]), Note("use-conda"))
    if "torch" not in observed:
        if finished and "python" not in observed and (applied or "torch" in settings.versions):
            yield Caveat(Note("probe-not-loaded"), Note("let-probe-load"))
        elif finished and applied:
            yield Caveat(Note("torch-not-imported", axis=applied[0]), Note("use-placeholder", axis=applied[0]))
        return
    yield from _versions(task, observed)
    if any(event.note.code == "steps-in-cuda-graph" for event in trace.all(ProbeWarning)):
        yield Caveat(Note("graph-steps-unseen"), Note("turn-graphs-off"))
    if must_train and not trace.steps:
        if finished:
            yield Caveat(Note("no-training-step"), Note("check-script-trains"))
        return
    for asked, seen in _mismatches(task, [observed, *map(vars, trace.all(Overridden))]):
        yield Caveat(Note("setting-not-in-force", asked=asked, seen=seen), Note("leave-setting-alone"))


def _other_environment(task: CellTask, trace: Trace) -> Iterator[Caveat]:
    """A helper may run under any Python, so this asks only that one of the cell's was its own."""
    environment = task.environment
    if environment.kind not in ("built", "existing") or task.placement.runtime == "container":
        return
    prefixes = [event.prefix for event in trace.all(InterpreterStarted)]
    if prefixes and not any(
        prefix == environment.location or os.path.basename(prefix).startswith(environment.key) for prefix in prefixes
    ):
        # A launcher may make a new environment in each cell's own folder, so the path would differ from cell to cell.
        yield Caveat(Note("other-interpreter"), Note("use-plain-python"))


def _versions(task: CellTask, observed: dict[str, Any]) -> Iterator[Caveat]:
    for name in ("torch", "numpy"):
        asked, seen = task.environment.packages.get(name), observed.get(name)
        if name in task.settings.versions and asked and seen and _release(asked) != _release(seen):
            yield Caveat(Note("other-version-imported", name=name, asked=asked, seen=seen), Note("check-shadowing"))
    asked, seen = task.settings.python, observed.get("python")
    if (
        asked
        and seen
        and asked[0].isdigit()
        and asked.split(".")[:2] != seen.split(".")[: min(asked.count(".") + 1, 2)]
    ):
        yield Caveat(Note("other-python-version", asked=asked, seen=seen), Note("start-as-python"))


def _release(version: str) -> object:
    try:
        return Version(Version(version).base_version)
    except InvalidVersion:
        return version


def _mismatches(task: CellTask, states: Sequence[dict[str, Any]]) -> Iterator[tuple[str, Note | str]]:
    """`states` are what was in force at the end, and at any time before the script changed it."""
    settings, observed = task.settings, states[0]
    for name in ("threads", "deterministic", "world_size"):
        asked = getattr(settings, name)
        seen = [state[name] for state in states if state.get(name) is not None] or [
            1 if name == "world_size" else asked
        ]
        is_resumed_otherwise = name == "world_size" and settings.interruption and "world_sizes" in observed
        if asked is not None and not is_resumed_otherwise and (other := [value for value in seen if value != asked]):
            yield f"{name}={asked}".lower(), f"{name}={other[0]}".lower()
    devices = (observed.get("device") or "").split("+")
    if task.asked_backend and any(devices) and task.asked_backend not in devices:
        yield f"backend={task.asked_backend}", Note("parameters-on", devices=tuple(devices))
    if settings.precision and (seen_precision := _other_precision(settings.precision, observed, "cuda" in devices)):
        yield f"precision={settings.precision}", seen_precision


def _other_precision(asked: str, observed: dict[str, Any], on_cuda: bool) -> Note | str | None:
    """The TF32 flags are CUDA's, and change nothing elsewhere."""
    dtypes = [dtype for name in ("autocast", "dtype") for dtype in (observed.get(name) or "").split("+") if dtype]
    if asked in _HALVES:
        other = set(_HALVES.values()) - {_HALVES[asked]}
        seen = [dtype for dtype in dtypes if dtype in other] or dtypes
        return None if _HALVES[asked] in seen or not seen else seen[0]
    if unasked := [dtype for dtype in dtypes if dtype not in ("float32", "complex64")]:
        return unasked[0]
    if on_cuda and (observed.get("tf32_matmul") or (asked == "fp32" and observed.get("tf32_cudnn"))) != (
        asked == "tf32"
    ):
        return Note("tf32-off") if asked == "tf32" else Note("tf32-on")
    return None


def autocast_complaint(task: CellTask, reason: str | None) -> Note | None:
    """For a crash over a dtype that only the probe's autocast brought in."""
    precision = task.settings.precision
    if precision not in _HALVES or "precision" in task.settings.script_applies:
        return None
    if "could not create a primitive" in (reason or ""):
        return Note("no-cpu-kernel", precision=precision)
    if not re.search(r"(?i)\b(b?float16|half)(tensor|type)?\b", reason or ""):
        return None
    return Note("autocast-crash", precision=precision)


def replica_disagreement(traces: Sequence[Trace]) -> Note | None:
    """Compares the ranks' last parameters. Buffers, such as BatchNorm's statistics, may rightly differ."""
    finals: list[dict[str, int]] = [next((e.parameters for e in reversed(t.all(ReplicaChecksums))), {}) for t in traces]
    for rank, final in enumerate(finals[1:], 1):
        if names := [name for name, crc in final.items() if finals[0].get(name, crc) != crc]:
            return Note("replicas-disagree", rank=rank, first=names[0], more=len(names) - 1)
    return None
