"""Numbers a result's steps as a long job does. Traces and replays count from the checkpoint at which cells start."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from orchestrator.records.differences import LayerMap, Reproducibility
from orchestrator.records.events import JobResumed
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Trace

Record = TypeVar("Record")
# The fields of records and notes that name a step. One that counts steps is called `steps` or `count`.
_STEP_FIELDS = frozenset({"step", "first_step", "separation_step", "resumed_at", "killed", "first", "last"})


def job_start(traces: Iterable[Trace]) -> int:
    return next((event.step for trace in traces for event in trace.all(JobResumed)), 0)


def as_the_job_counts(record: Record, start: int) -> Record:
    """Notes that name a step lose their words, so `worded` comes after this."""
    return _shifted(record, start) if start else record


def _shifted(value: Any, start: int, name: str = "") -> Any:
    if type(value) is int and name in _STEP_FIELDS:
        return value + start
    if isinstance(value, Curve):
        return replace(value, steps=value.steps + start)
    if isinstance(value, LayerMap):
        return replace(value, steps=tuple(step + start for step in value.steps))
    if isinstance(value, Reproducibility):
        value = replace(value, gap=tuple((step + start, gap) for step, gap in value.gap))
    if isinstance(value, dict):
        return {key: _shifted(item, start) for key, item in value.items()}
    if isinstance(value, Note):
        moved = {key: _shifted(item, start, key) for key, item in value.fields.items()}
        return value if moved == value.fields else Note(value.code, **moved)
    if isinstance(value, list | tuple):
        return type(value)(_shifted(item, start) for item in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{f.name: _shifted(getattr(value, f.name), start, f.name) for f in fields(value)})
    return value
