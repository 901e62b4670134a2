"""Ends one process's record before a step and begins the next one's at it, so that the two read as one run."""

from __future__ import annotations

from typing import Any

from ..recording.optimizers import keys_of, parameters_of
from ..recording.recorder import Recorder
from ..recording.scalars import Blocks, TotalNorm


def cut_off(recorder: Recorder) -> dict[str, Any]:
    """Writes what the finished steps have left, and nothing of the one under way. Gives what `go_on_from` needs."""
    closeup = recorder.closeup
    closeup.spy.stop()
    if closeup.on:
        closeup.catch_up()
        recorder._write("close", closeup.take(recorder.step, cut_short=True, keep_training=False))
    recorder._write_block(everything=True)
    recorder.mute()
    summed_at_once = [len(known.keys) for known in recorder.optimizers._known.values() if known.total_norm]
    return {"losses": recorder._losses_crc, "summed_at_once": summed_at_once}


def marks_so_far(recorder: Recorder) -> dict[str, Any]:
    """A further optimizer's passes come after the step is counted, and so mark the next one."""
    row = {name: float(recorder.row[name]) for name in ("inputs", "weights") if recorder.row.get(name) is not None}
    return {"row": row, "count": recorder._marks}


def go_on_from(recorder: Recorder, step: int, record: dict[str, Any], marks: dict[str, Any] | None) -> None:
    """Whatever the script ran while it set itself up, the first process has recorded already."""
    recorder.closeup.take(step)
    recorder.step = recorder.first_step = step
    recorder.is_routine = False
    recorder.blocks = Blocks(step)
    recorder.row, recorder._marks = (marks["row"], marks["count"]) if marks else ({}, 0)
    recorder._losses_crc = record["losses"]
    # The probe's two ways to a gradient's norm round differently, so it goes on with the one that it had come to.
    for known in list(recorder.optimizers._known.values()):
        parameters = parameters_of(optimizer) if (optimizer := known.optimizer()) else []
        if len(parameters) in record["summed_at_once"]:
            known.keys, known.total_norm = keys_of(parameters), TotalNorm(parameters)
    recorder.closeup.move_to(step, updated=False)


def leave_out_the_start(recorder: Recorder) -> None:
    """Parameters that were loaded are no initial ones."""
    closeup = recorder.closeup
    if closeup.on:
        closeup.catch_up()
    closeup._records = [(owner, record) for owner, record in closeup._records if record["role"] != "init"]
    recorder.registry.fresh.clear()
    recorder.row.pop("evaluation", None)  # a teacher's pass marks the step before, which the first process wrote
