"""Notices a cell that was never interrupted or compiled, and so mustn't pass for one that was."""

from collections.abc import Iterator

from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.records.events import Compiled, JobResumed, KilledAfterCheckpoint, NotInterrupted
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell


def unapplied_axes(stored: StoredCell, trace: Trace) -> Iterator[Caveat]:
    if stored.task is None or stored.result.status != "done":
        return
    settings = stored.task.settings
    if settings.interruption and not trace.all(KilledAfterCheckpoint):
        yield _why_not_interrupted(settings.interruption.step, trace)
    if settings.compile and not any(event.graphs for event in trace.all(Compiled)):
        yield Caveat(Note("nothing-compiled"), Note("compile-in-the-script"))


def _why_not_interrupted(wanted: int, trace: Trace) -> Caveat:
    seen = next(reversed(trace.all(NotInterrupted)), None)
    start = next((event.step for event in trace.all(JobResumed)), 0)
    if seen is None:
        return Caveat(Note("no-training-step"), Note("check-script-trains"))
    if start + trace.steps <= wanted:
        return Caveat(Note("ended-before-interruption", count=trace.steps, wanted=wanted), Note("interrupt-sooner"))
    if seen.last_save is None:
        return Caveat(Note("never-saved", count=trace.steps), Note("save-while-training"))
    if seen.missing:
        return Caveat(Note("named-checkpoint-missing", path=seen.missing[0]), Note("name-the-saved-file"))
    return Caveat(Note("no-later-checkpoint", step=seen.last_save, count=trace.steps), Note("interrupt-sooner"))
