"""The first process of an interrupted cell: it waits for a finished checkpoint, and notes what a resume should find."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from collections import deque
from typing import Any, Callable

from ..inspection.fingerprints import checksum
from ..inspection.parts import local_of
from ..inspection.rng_states import positions
from ..inspection.shards import world_size
from ..process import trace
from ..recording.recorder import Recorder
from .averages import before_the_kill
from .handover import Handover
from .job_start import JobCounter
from .joining import cut_off, marks_so_far
from .state import RunState, Values, outline_of, random_states, trained_parameters, trained_values
from .watcher import ResumeWatcher, turn_of
from .writes import Writes, as_bytes, sample_of

_MOST_EARLIER_STATES = 200
_STEPS_A_SAVE_MAY_LAG = 4
_MOST_OUTDATED, _OUTLINED = 16, 6
_WAITS_FOR_A_THREAD, _THREAD_SECONDS = 3, 2.0
_RANK_SECONDS = 120.0
_KILL_SECONDS = 0.5  # the supervisor's signal doesn't reach into every container


def signature_of(recorder: Recorder) -> list[Any]:
    """Tells the parameters of one step from those of any other. It is an outline of them all."""
    values = trained_values(recorder)
    outlines = [outline_of(each) for each in values[:: -max(len(values) // _OUTLINED, 1)]]
    slots = "".join(slot for _, slot, _ in outlines)
    return [sum(map(checksum, values)), slots, [value for *_, sample in outlines for value in sample]]


def _bytes_of(recorder: Recorder) -> set[bytes]:
    return as_bytes(sample_of([local_of(each) for each in trained_values(recorder)]))


class Interrupting(ResumeWatcher):
    def __init__(self, orders: dict[str, Any], own_folders: list[str], counter: JobCounter) -> None:
        self._orders, self._own, self._counter = orders, own_folders, counter
        self._handover, self._writes = Handover(orders["folder"]), Writes(own_folders)
        self._named = [os.path.realpath(os.path.join(own_folders[0], word)) for word in orders["named"]]
        self._needed = [os.path.join(own_folders[0], word) for word in orders["needed"]]
        self._signatures: dict[int, list[Any]] = {}  # by step
        self._recent: deque[set[bytes]] = deque(maxlen=_STEPS_A_SAVE_MAY_LAG)
        # From before the wanted step. A save in the background may bring them to the disk long after it.
        self._outdated: deque[set[bytes]] = deque(maxlen=_MOST_OUTDATED)
        self._random_at_save: Values = {}
        self._has_saved = self._has_gathered = False  # since the last step began: torch.save, and state_dict
        self._waits = _WAITS_FOR_A_THREAD
        self._last_save: int | None = None
        self._chosen: list[int] | None = None
        self._recorder: Recorder | None = None
        self._states_left = _MOST_EARLIER_STATES
        self._files: list[str] = []
        atexit.register(self._report_no_checkpoint)

    @property
    def _wanted_step(self) -> int:
        return int(max(self._orders["step"] - self._counter.first, 1))

    def saving(self, file: Any) -> None:
        if file is not None or not self._has_gathered:
            self._random_at_save = random_states()
            # Some scripts save in the middle of a step, and so at the start of none.
            if (recorder := self._recorder) and recorder.step and (file is not None or self._recent):
                self._signatures[recorder.step] = signature_of(recorder)
            if recorder and file is None and recorder.step < self._wanted_step:
                self._outdated.append(_bytes_of(recorder))
        self._has_saved, self._has_gathered = self._has_saved or file is not None, True

    def step_begins(self, recorder: Recorder) -> None:
        self._recorder, step, turn = recorder, recorder.step, turn_of(recorder)
        wanted = self._wanted_step
        if step == 0:
            self._signatures[0] = signature_of(recorder)
        if step == wanted - 1:
            self._writes.forget()
        if step >= wanted and self._chosen is None:
            self._chosen = self._follow_rank_0(turn_of(recorder)) if trace.rank() else self._look(recorder)
        if self._has_saved and step:
            self._last_save = step
        # The `resume` command may well load an earlier checkpoint, as when the newest is only the best so far.
        if turn == self._chosen or (self._has_saved and self._states_left > 0):
            self._states_left -= 1
            self._note_state(recorder)

    def _look(self, recorder: Recorder) -> list[int] | None:
        self._recent.append(_bytes_of(recorder))

        def is_saved() -> bool:
            recent, outdated = set().union(*self._recent), set().union(*self._outdated)
            self._files = self._writes.new_checkpoints(recent, self._named, outdated)
            return bool(self._files)

        if not is_saved() and self._has_gathered and threading.active_count() > 1 and self._waits:
            self._waits -= 1
            _wait_until(is_saved, _THREAD_SECONDS)
        if self._files:
            self._last_save = recorder.step
        chosen = turn_of(recorder) if self._files and all(map(os.path.exists, self._needed)) else None
        if world_size() > 1:
            self._handover.write("progress", {"turn": turn_of(recorder), "chosen": chosen})
        return chosen

    def _follow_rank_0(self, turn: list[int]) -> list[int] | None:
        """Rank 0 may still be saving, and needs no other rank to get as far as this one has."""
        _wait_until(lambda: (self._handover.read("progress", 0) or {}).get("turn", []) >= turn, _RANK_SECONDS)
        return (self._handover.read("progress", 0) or {}).get("chosen")

    def _note_state(self, recorder: Recorder) -> None:
        state = RunState(recorder).read()
        self._signatures[recorder.step] = signature_of(recorder)
        summaries = {kind: {name: outline_of(value) for name, value in state[kind].items()} for kind in state}
        # A generator that was never seeded or used differs between any two processes, to no effect.
        summaries["random"] = {name: summaries["random"][name] for name in state["random"].keys() & positions()}
        self._handover.write(f"state-{recorder.step}", summaries)
        self._handover.write(f"averages-{recorder.step}", before_the_kill(trained_parameters(recorder)))
        self._handover.write(f"marks-{recorder.step}", marks_so_far(recorder))
        if recorder.step == self._orders.get("put_back_at"):
            state["random-at-load"] = self._random_at_save
            for kind in self._orders["put_back"]:
                self._handover.write_values(kind, state[kind])

    def backward_begins(self, recorder: Recorder) -> None:
        """By now all that the script does after a checkpoint is done too, such as renaming it."""
        self._has_saved = self._has_gathered = False
        if turn_of(recorder) != self._chosen:
            return
        record = cut_off(recorder)
        if not trace.rank():
            inside = [os.path.relpath(path, self._own[0]) for path in self._files]
            files = [os.path.basename(path) if path.startswith("..") else path for path in inside]
            trace.append(trace.path_of("trace"), {"type": "interrupted", "step": recorder.step, "files": files[:8]})
        sys.stdout.flush()
        sys.stderr.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # or the script might save once more
        self._handover.write("ready", {"step": recorder.step, "record": record, "signatures": self._signatures})
        _wait_until(lambda: all(self._handover.read("ready", rank) for rank in range(world_size())), _RANK_SECONDS)
        self._handover.ask_for_the_kill()
        time.sleep(_KILL_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    @trace.guarded
    def _report_no_checkpoint(self) -> None:
        if self._signatures and not trace.rank():
            missing = [os.path.relpath(path, self._own[0]) for path in self._needed if not os.path.exists(path)]
            facts = {"last_save": self._last_save, "missing": missing}
            trace.append(trace.path_of("trace"), {"type": "not-interrupted", **facts})


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
