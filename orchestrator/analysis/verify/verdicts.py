"""From what lockstep saw of a pair to its verdict, and from the pairs' verdicts to the whole's."""

from collections.abc import Sequence
from dataclasses import fields, replace

from orchestrator.analysis.differences.mismatches import mismatches_of
from orchestrator.analysis.differences.unapplied import unapplied_axes
from orchestrator.analysis.differences.unwatched import BLINDING
from orchestrator.records.events import ProbeWarning
from orchestrator.records.lockstep import LockstepResult
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell
from orchestrator.records.verification import Equivalence, Verification

_OF_TRAINING = ("old-checkpoint", "no-optimizer-step")
_GRAVITY = ("different", "inconclusive", "same")


def from_lockstep(result: LockstepResult, labels: tuple[str, str]) -> Equivalence:
    notes, first = result.notes, result.first_difference
    if result.is_of_programs and result.verdict != "inconclusive":
        summary = Note("programs-different", labels=labels)
        summary = summary if first else Note("programs-same", labels=labels, could_miss=result.could_miss)
    elif result.verdict == "same":
        notes = (Note("phases-reached", phases=result.phases), *notes) if result.phases else notes
        summary = Note("lockstep-same", labels=labels, steps=result.steps, could_miss=result.could_miss)
    elif result.verdict == "different" and first:
        code = "results-differ" if result.training_same and first.stage == "reported" else "lockstep-different"
        summary = Note(code, labels=labels, step=first.step)
    else:
        summary, notes = (notes[0], notes[1:]) if notes else (Note("lockstep-undecided"), ())
    return Equivalence(
        verdict=result.verdict,
        summary=summary,
        steps=result.steps,
        could_miss=result.could_miss,
        phases=result.phases,
        first_difference=result.first_difference,
        training_same=result.training_same,
        cause="precision-lost" if first and first.is_precision_lost else None,
        gradient_scale=result.gradient_scale,
        stepped_over=result.stepped_over,
        notes=notes,
    )


def limited_to_what_ran(
    answer: Equivalence, runs: Sequence[tuple[StoredCell, Trace]], *, must_train: bool = True
) -> Equivalence:
    """Two runs that agree because a setting never took effect, or because the probe was blind, aren't `same`."""
    doubts: list[Note] = []
    warnings = [event.note for _, trace in runs for event in trace.all(ProbeWarning)]
    warnings = [note for note in warnings if must_train or note.code not in _OF_TRAINING]
    for stored, trace in runs:
        if stored.task and stored.result.status == "done":
            caveats = (*mismatches_of(stored.task, trace, True, must_train=must_train), *unapplied_axes(stored, trace))
            doubts += [Note("agreement-shows-nothing", what=caveat.what, remedy=caveat.remedy) for caveat in caveats]
    doubts += [note for note in warnings if note.code in BLINDING]
    if doubts and answer.verdict == "same":
        answer = replace(answer, verdict="inconclusive", summary=doubts.pop(0), could_miss=None)
    notes = dict.fromkeys(note for note in (*answer.notes, *doubts, *warnings) if note != answer.summary)
    if answer.summary.code == "resume-from-scratch":
        notes = {note: None for note in notes if note.code != "resumed-with-initial-parameters"}
    return replace(answer, notes=tuple(notes))


def with_failure(answer: Equivalence, runs: Sequence[StoredCell], labels: tuple[str, str]) -> Equivalence:
    """`runs` shared nothing. A second side that crashes by itself, where the first one trains, is different."""
    side = next((side for side, stored in enumerate(runs) if stored.result.status == "failed"), None)
    if side is None:
        return answer
    result = runs[side].result
    summary = Note("side-failed", label=labels[side], reason=result.reason)
    return Equivalence(verdict="different" if side and result.failure == "crash" else "inconclusive", summary=summary)


def overall(pairs: Sequence[Equivalence]) -> Verification:
    gravest = min(pairs, key=lambda pair: _GRAVITY.index(pair.verdict))
    whole = Verification(**{field.name: getattr(gravest, field.name) for field in fields(gravest)}, pairs=tuple(pairs))
    if gravest.verdict != "same" or len(pairs) == 1:
        return whole
    steps = min(pair.steps for pair in pairs)
    could_miss = max((pair.could_miss for pair in pairs if pair.could_miss is not None), default=None)
    summary = Note("all-pairs-same", count=len(pairs), steps=steps)
    return replace(whole, summary=summary, steps=steps, could_miss=could_miss)
