"""Tells the stages of `torch.distributed.pipelining` apart, and keeps their rehearsals out of the record."""

from __future__ import annotations

from typing import Any, Callable

from .. import private
from ..inspection import shards
from ..lockstep.activity import busy
from ..process import trace
from ..recording.models import unwrapped
from ..recording.recorder import Recorder
from ..wrapping import around, calls


def follow(module: Any, recorder_now: Callable[[], Recorder]) -> None:
    def step(original: Callable[..., Any], schedule: Any, /, *args: Any, **kwargs: Any) -> Any:
        """All stages stop here, since one that stopped within a step would leave the others waiting."""
        if recorder_now().has_run_enough and private.trains(schedule, True):
            recorder_now().stop()
        return original(schedule, *args, **kwargs)

    around(private.StageBase, "__init__", _made)
    for name in private.REHEARSALS:
        if hasattr(module.PipelineStage, name):
            around(module.PipelineStage, name, _unwatched)
    for kind in (module.schedules.PipelineScheduleSingle, module.schedules.PipelineScheduleMulti):
        around(kind, "step", step)


def _made(initialize: Callable[..., None], stage: Any, /, *args: Any, **kwargs: Any) -> None:
    initialize(stage, *args, **kwargs)
    if stage.num_stages > 1:
        shards.STAGES[unwrapped(stage.submod)] = shards.Stage(stage.stage_index, stage.is_last, stage.group_size)
        if stage.is_last:
            trace.append(trace.path_of("reported", trace.rank()), {"type": "last-stage", "step": 0})


def _unwatched(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A stage learns its shapes from a pass of its own."""
    before, calls.inner = calls.inner, False
    try:
        with busy():
            return original(*args, **kwargs)
    finally:
        calls.inner = before
