"""Finds how many steps a long job had made at the checkpoint from which the cell starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..process import trace
from ..recording.recorder import Recorder
from .watcher import ResumeWatcher

_COUNTERS = ("global_step", "global_steps", "step", "steps", "iter_num", "iteration", "iter", "num_updates")


class JobCounter(ResumeWatcher):
    def __init__(self, orders: dict[str, Any] | None) -> None:
        self.first = 0  # the job's number for the cell's step 0
        self._given = (orders or {}).get("step")
        self._saved: int | None = None
        self._has_loaded = self._is_known = False

    def loaded(self, value: Any) -> None:
        self._has_loaded = True
        if isinstance(value, Mapping) and self._saved is None:
            self._saved = next((value[name] for name in _COUNTERS if type(value.get(name)) is int), None)

    def step_begins(self, recorder: Recorder) -> None:
        if self._is_known:
            return
        self._is_known = True
        found = self._given if self._given is not None else self._found(recorder)
        self.first = found or 0
        if trace.rank() or recorder.step:
            return
        trace.append(trace.path_of("trace"), {"type": "job-resumed", "step": self.first})
        if found is None:
            trace.warn("checkpoint-step-unknown" if self._has_loaded else "checkpoint-not-loaded")

    def _found(self, recorder: Recorder) -> int | None:
        """A script's counter may name the last step or the next, which the optimizer's own count settles."""
        states = [state for optimizer in recorder.optimizers.alive() for state in optimizer.state.values()]
        counted = max((int(state["step"]) for state in states if "step" in state), default=None)
        return counted if self._saved is None or counted == self._saved + 1 else self._saved
