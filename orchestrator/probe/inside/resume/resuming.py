"""The second process of an interrupted cell: which step it goes on from, and what it didn't get back."""

from __future__ import annotations

import atexit
import zlib
from typing import Any

from ..inspection import rng_states
from ..inspection.shards import world_size
from ..process import trace
from ..recording.recorder import Recorder
from .averages import RestartedAverages
from .handover import Handover
from .interrupting import signature_of
from .joining import go_on_from, leave_out_the_start
from .state import RunState, Values, agrees, outline_of, set_random_states, summary_of, trained_parameters
from .watcher import ResumeWatcher

_MOST_NAMES = 8
_STEPS_THAT_MAY_USE_RNG = 2  # as a loader does at the start of an epoch


class Resuming(ResumeWatcher):
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders, self._handover = orders, Handover(orders["folder"])
        self._event: dict[str, Any] | None = None
        self._is_under_way = False
        self._state: RunState | None = None
        self._at_start: dict[str, Any] = {}
        self._averages = RestartedAverages([], [])
        self._rng_states: set[tuple[int, ...]] = set()

    def loaded(self, value: Any) -> None:
        """A loader shuffles before the first step, so the RNG states are put back where a script would do it."""
        if self._event is None and (saved := self._handover.read_values("random-at-load")):
            set_random_states(saved)

    def step_begins(self, recorder: Recorder) -> None:
        if self._is_under_way:
            self._averages.look()
            self._rng_states.add(tuple(rng_states.torch_state()))
            return
        self._event = self._event or self._arrive(recorder)
        self._state = state = RunState(recorder)
        if ranks := self._handover.read_all(f"state-{recorder.step}"):
            stepped = None if len(ranks) == world_size() else state.stepped()
            found = {
                kind: _unrestored(kind, [each[kind] for each in ranks], own, stepped)
                for kind, own in state.read().items()
            }
            self._event["unrestored"] = {kind: names[:_MOST_NAMES] for kind, names in found.items() if names}
        for kind in self._orders["put_back"]:
            if kind != "random-at-load" and (values := self._handover.read_values(kind)):
                state.put_back(kind, values)
        self._at_start = self._tensors()
        averages = self._handover.read(f"averages-{recorder.step}") or []
        self._averages = RestartedAverages(trained_parameters(recorder), averages)

    def _arrive(self, recorder: Recorder) -> dict[str, Any]:
        ranks, signature = self._handover.read_all("ready"), signature_of(recorder)
        left = ranks[0]
        known = {
            step: [each["signatures"][step] for each in ranks if step in each["signatures"]]
            for step in left["signatures"]
        }
        held = max((int(step) for step in known if agrees(signature, known[step])), default=None)
        step = held or left["step"]
        go_on_from(recorder, step, left["record"], self._handover.read(f"marks-{step}"))
        if self._orders["steps_after"]:
            recorder.orders["steps"] = left["step"] + self._orders["steps_after"]
        if held == 0 and not trace.rank():
            trace.warn("resumed-with-initial-parameters")
        return {"type": "resumed", "step": step, "parameters_of": held}

    def backward_begins(self, recorder: Recorder) -> None:
        if not self._is_under_way and self._event:
            self._is_under_way = True
            leave_out_the_start(recorder)
            path = trace.path_of("trace", trace.rank())
            trace.append(path, self._event)
            atexit.register(self._report_what_moved, path)

    def _tensors(self) -> dict[str, Any]:
        state = self._state.read() if self._state else {}
        return {name: summary_of(value) for kind in ("parameters", "buffers") for name, value in state[kind].items()}

    @trace.guarded
    def _report_what_moved(self, path: str) -> None:
        """A moving average that is never evaluated still counts. A copy that is merely kept doesn't."""
        moved = sum(now for name, now in self._tensors().items() if now != self._at_start.get(name))
        schedule = self._state.read()["schedule"] if self._state else {}
        public = summary_of(sorted(item for item in schedule.items() if not item[0].startswith("_")))
        facts = {"tensors": moved, "schedule": zlib.crc32(public.encode()), "average_lost": self._averages.any_moved}
        trace.append(path, {"type": "resumed-state", **facts, "draws": len(self._rng_states) > _STEPS_THAT_MAY_USE_RNG})


def _unrestored(kind: str, ranks: list[dict[str, Any]], values: Values, stepped: set[str] | None) -> list[str]:
    """Only an optimizer's state can be missing. A module or a generator that one process lacks is none of training's.

    `stepped` is given if the ranks are of another number now, and so may have divided the parameters anew.
    """

    def is_due(name: str) -> bool:
        return kind == "optimizer" and (stepped is None or name.partition(" of ")[2] in stepped)

    before = dict.fromkeys(name for each in (ranks[:1] if stepped is None else ranks) for name in each)
    known = {name: [each[name] for each in ranks if name in each] for name in before if name in values or is_due(name)}
    return [name for name in known if name not in values or not agrees(outline_of(values[name]), known[name])]
