"""Adds a cause to an answer, with what tells how sure it is and the patch that undoes it."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.explain.proof import CLOSED
from orchestrator.phrases import counted, in_cell, listed
from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.findings import NextStep
from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.report.answers.shape import Answer, Cause, Step, sentences
from orchestrator.report.text import changes, comparisons, explanations
from orchestrator.report.text.notes import words

_OF_TRIALS = changes.SENTENCES.keys() - {"first-value-that-matters", "no-patch"}


def with_cause(
    answer: Answer,
    found: Explanation | None,
    notes: Sequence[Note],
    difference: Difference | None,
    folders: Folders,
) -> Answer:
    """Where no line was found, the first difference stands for the cause, and `notes` say why."""
    if found:
        return _with_explanation(answer, found, notes, folders)
    causes = []
    if difference:
        lines = as_lines(comparisons.detail(difference))
        causes.append(Cause(title="First difference", place=f": {comparisons.place(difference)}", lines=lines))
    if notes:
        title = "Likely cause" if any(note.code == "file-differs" for note in notes) else "No cause found"
        causes.append(Cause(title=title, place=f": {' '.join(sentences(*notes))}"))
    return replace(answer, causes=(*answer.causes, *causes))


def as_lines(*notes: Note | str | None) -> tuple[tuple[str, str], ...]:
    return tuple((text, "") for text in sentences(*notes))


def _with_explanation(answer: Answer, found: Explanation, notes: Sequence[Note], folders: Folders) -> Answer:
    told = (found.summary, *notes, *found.notes)
    cause = Cause(
        title=explanations.title(found),
        place=f" {_headline(found)}",
        code=explanations.shown_code(found),
        lines=(
            *as_lines(*(note for note in told if note.code not in _OF_TRIALS), _other_line(found)),
            *explanations.shown_changes(found),
        ),
        labels=found.labels,
        values=tuple(explanations.shown_values(found)),
    )
    if cause in answer.causes:
        return answer
    files = [
        (explanations.reproducer_intro(found), found.reproducer),
        ("A report for the library's maintainers, to read before you post it:", found.bug_report),
    ]
    is_proved = found.proof and (found.proof.gap_closed or 0) >= CLOSED
    doubt = None if found.confirmed or is_proved or found.summary.code == "line-crashes" else Note("cause-unconfirmed")
    trials = (note for note in told if note.code in _OF_TRIALS)
    answer = replace(
        answer,
        causes=(*answer.causes, cause),
        certainty=sentences(*answer.certainty, doubt, *trials, _tried(found)),
        remarks=sentences(*answer.remarks, *_background(found)),
        other_steps=(*answer.other_steps, *(Step(intro, path) for intro, path in files if path)),
    )
    if found.patch:
        undo = Note("apply-the-patch", revision=_revision_to_check_out(found), count=len(found.changes))
        step = NextStep(reason=undo, command=shlex.join(["git", "apply", found.patch]))
        answer = answer.offering([step], folders.code or "your repository")
    if found.proof and found.proof.paste:
        answer = with_text_to_copy(
            answer, "To make the change that was tried, put this in your script or requirements:", found.proof.paste
        )
    return answer


def with_text_to_copy(answer: Answer, reason: str, text: str) -> Answer:
    step = Step(reason, text)
    return replace(answer, other_steps=(step, *answer.other_steps)) if answer.next else replace(answer, next=(step,))


def _headline(found: Explanation) -> str:
    """Of several edits, the first needn't be the one that shows first."""
    edits = [change for change in found.changes if change.kind in ("code", "setting", "file") and change.file]
    places = dict.fromkeys(in_cell(edit.file or "", edit.cell) + f":{edit.line}" * bool(edit.line) for edit in edits)
    if not found.confirmed or len(places) < 2:
        return explanations.headline(found)
    return f"{listed(list(places))}; the difference shows at step {found.step}"


def _revision_to_check_out(found: Explanation) -> str | None:
    named = re.search(r"\brevision=(\S+)", found.labels[1])
    return named[1] if named and named[1] not in ("HEAD", "WORKTREE") else None


def _other_line(found: Explanation) -> str | None:
    if not ((line := found.other_line) and explanations.shown_code(found)):
        return None
    return f"With {found.labels[0]}, {explanations.place(line)} runs instead" + f": `{line.code}`" * bool(line.code)


def _tried(found: Explanation) -> str | None:
    if not (proof := found.proof):
        return None
    closed = "" if proof.gap_closed is None else f" That closes {proof.gap_closed:.0%} of the gap."
    return f"Tried: {words(proof.change).rstrip('.')}.{closed}"


def _background(found: Explanation) -> list[Note | str | None]:
    callers = ", from ".join(list(dict.fromkeys(map(explanations.place, found.stack)))[:4])
    return [
        callers and f"Called from {callers}.",
        found.closer_to_float64 and f"{found.closer_to_float64} is closer to the result in float64.",
        *found.stepped_over,
        f"The search took {counted(found.trials, 'trial')}." if found.trials else None,
    ]
