"""What every reader of logs gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve

_LAST_STEP = 2**62


@dataclass(frozen=True, kw_only=True)
class LoggedRun:
    place: tuple[str, ...]  # the parts of its path, and its name within a file of several
    curves: dict[str, Curve]
    params: dict[str, str] = field(default_factory=dict)
    failure: str | None = None
    doubtful: tuple[str, ...] = ()  # curves that may be settings
    warnings: tuple[Note, ...] = ()


def curve_of(points: Iterable[tuple[int, float]]) -> Curve:
    """A step that was logged again, as after a resume, keeps its last value. Points with no step count in order."""
    listed = list(points)
    by_step = dict(listed)
    if len(by_step) == 1 < len(listed) - 1:
        by_step = dict(enumerate(value for _, value in listed))
    steps = sorted(step for step in by_step if abs(step) < _LAST_STEP)
    return Curve(np.array(steps, dtype=np.int64), np.array([by_step[step] for step in steps], dtype=float))
