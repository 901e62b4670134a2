"""The answers on two runs: those of `orch verify`, `orch compare` and `orch explain`."""

from dataclasses import replace

from orchestrator.records.matrix import Folders
from orchestrator.records.notes import Note
from orchestrator.records.verification import Equivalence, Verification
from orchestrator.records.views import PairView
from orchestrator.report.answers.causes import as_lines, with_cause
from orchestrator.report.answers.shape import Answer, Cause, sentences
from orchestrator.report.text.notes import words


def equivalence_answer(pair: Equivalence, folders: Folders) -> Answer:
    first, found = pair.first_difference, pair.explanation
    answer = Answer(verdict=pair.verdict, summary=words(pair.summary))
    told = {*found.notes, found.summary} if found else set()
    notes = [note for note in (*(first.notes if first else ()), *pair.notes) if note not in told]
    if pair.verdict == "different":
        answer = replace(answer, certainty=sentences(Note("beyond-rounding") if first else None))
        if pair.lost:
            lost = [note for note in notes if note.code in ("state-lost", "average-lost")]
            answer = replace(answer, causes=(Cause(title="Cause", lines=as_lines(*lost)),) * bool(lost))
            notes = [note for note in notes if note not in lost]
    answer = with_cause(answer, found and replace(found, stepped_over=()), pair.explanation_notes, first, folders)
    if pair.verdict != "different":
        answer = replace(answer, certainty=sentences(*answer.certainty, *notes))
    elif found:
        answer = replace(answer, remarks=sentences(*notes, *answer.remarks))
    elif notes:
        first_cause, *others = answer.causes or (Cause(title="Cause"),)
        answer = replace(answer, causes=(replace(first_cause, lines=first_cause.lines + as_lines(*notes)), *others))
    if pair.stepped_over:
        ignored = Note("not-counted", differences=sentences(*pair.stepped_over))
        answer = replace(answer, certainty=sentences(*answer.certainty, ignored))
    return answer


def verification_answer(result: Verification, folders: Folders) -> Answer:
    answer = equivalence_answer(result, folders)
    if result.verdict == "same" and all(step.reason.code == "verify-after-changes" for step in result.next_steps):
        answer = answer.or_else("nothing-after-same")
    answer = answer.offering(result.next_steps, folders.commands)
    if result.pairs[1:] and result.verdict != "same":
        failed = sum(pair.verdict != "same" for pair in result.pairs)
        answer = replace(answer, figures=sentences(Note("one-of-the-pairs", count=len(result.pairs), failed=failed)))
    advice = "change-and-record" if result.verdict == "different" else "deal-with-the-verdict"
    return answer.mentioning(warning=len(result.warnings)).or_else(advice)


def pair_answer(view: PairView) -> Answer:
    first = view.comparison.first_difference
    limit = {"same": Note("only-what-was-recorded"), "different": Note("beyond-rounding")}.get(view.verdict)
    answer = Answer(verdict=view.verdict, summary=words(view.summary), certainty=sentences(limit))
    difference = first if first and first.kind == "material" else None
    answer = with_cause(answer, view.explanation, view.explanation_notes, difference, view.folders)
    if any(note.code == "seeds-differ" for note in (*view.comparison.notes, *(first.notes if first else ()))):
        answer = answer.or_else("compare-one-seed")
    answer = answer.offering(view.next_steps, view.folders.commands)
    answer = answer.mentioning(warning=len(view.about.warnings) if view.about else 0)
    if view.verdict == "same":
        return answer.or_else("see-whether-rounding-matters" if view.comparison.differ else "nothing-after-same")
    return answer.or_else("change-and-compare" if view.verdict == "different" else "read-the-details")
