"""Chooses which difference to explain, and how to look at it: line by line, or operator by operator."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from orchestrator.analysis.explain.crashes import by_crash
from orchestrator.analysis.explain.lines import by_lines
from orchestrator.analysis.explain.operators import by_operators
from orchestrator.analysis.explain.ranks import by_ranks, is_over_other_ranks
from orchestrator.analysis.explain.replaying import INPUTS_WITHHELD, Answer, Investigator, Suspect
from orchestrator.analysis.lockstep.search import find_fault
from orchestrator.records.differences import Comparison, Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

Cells = tuple[StoredCell, StoredCell]
_IN_THE_MODEL = ("forward", "gradients", "evaluation")


def is_worth_explaining(cells: Cells, comparison: Comparison, *, diverged: bool) -> bool:
    first = comparison.first_difference
    return diverged or bool(first and (first.kind == "material" or _are_repeats(cells)))


def explain(
    replays: Investigator,
    cells: Cells,
    comparison: Comparison,
    *,
    diverged: bool = True,
    by_experiment: Callable[[Suspect], Answer] | None = None,
) -> Answer:
    """Unless the outcome `diverged`, what amounts to another seed is no answer."""
    find = by_experiment or partial(explain_suspect, replays)
    difference = comparison.first_difference
    if not (difference and difference.kind == "material") and (crash := by_crash(replays, cells, comparison.labels)):
        return Answer(crash)
    if difference is None or not all(stored.task for stored in cells):
        return Answer(notes=(Note("nothing-to-explain"),))
    suspect = Suspect(cells=cells, labels=comparison.labels, difference=difference, are_repeats=_are_repeats(cells))
    if suspect.are_repeats or is_plain(difference) or not (diverged or difference.kind == "material"):
        return find(suspect) if is_plain(difference) and not suspect.are_repeats else explain_suspect(replays, suspect)
    past = find_fault(replays, cells)
    if fault := past.first_difference:
        return find(replace(suspect, difference=fault, stepped_over=past.stepped_over, sharing=past.sharing))
    if past.verdict == "inconclusive" and difference.kind == "material":
        return Answer(notes=(Note("may-be-another-seed"), *past.notes))
    if not diverged:
        return Answer(notes=(Note("only-another-seed"), *past.stepped_over))
    answer = explain_suspect(replays, suspect)
    if answer.explanation and difference.kind == "material":
        notes = (*answer.explanation.notes, Note("nothing-behind-it", steps=past.steps))
        return replace(answer, explanation=replace(answer.explanation, notes=notes))
    return answer


def is_plain(difference: Difference) -> bool:
    """Whether it can be neither rounding, nor another seed, nor the same step split otherwise."""
    one, other = difference.sides
    codes = {note.code for note in (difference.description, *difference.notes)}
    is_random = difference.stage == "init" or codes & {"other-draws", "random-streams-differ", "values-reordered"}
    is_split = one and other and one.shape[:1] != other.shape[:1]
    return difference.kind == "material" and not (is_random or is_split)


def explain_suspect(replays: Investigator, suspect: Suspect) -> Answer:
    answer = _find_line(replays, suspect)
    if not (found := answer.explanation):
        return answer if answer.notes else Answer(notes=(Note("no-line-found"),))
    cells = (suspect.cells[0].id, suspect.cells[1].id)
    stepped_over = tuple(dict.fromkeys([*suspect.stepped_over, *found.stepped_over]))
    return replace(answer, explanation=replace(found, cells=cells, labels=suspect.labels, stepped_over=stepped_over))


def _find_line(replays: Investigator, suspect: Suspect) -> Answer:
    difference = suspect.difference
    if difference.kind == "rounding":
        return by_operators(replays, suspect)
    if is_over_other_ranks(replays, suspect):
        return by_ranks(replays, suspect)
    in_model = difference.stage in _IN_THE_MODEL
    is_lifted = bool(suspect.sharing and suspect.sharing.lifted)
    rounds_otherwise = not is_lifted and len({_arithmetic_of(replays, stored) for stored in suspect.cells}) > 1
    is_lost = any(side and side.non_finite for side in difference.sides)
    if difference.stage not in ("init", "data") and (
        rounds_otherwise or (in_model and (is_lost or suspect.are_repeats))
    ):
        if (first := by_operators(replays, suspect)).explanation:
            return first
        second = by_lines(replays, suspect)
        # Rounding first grows large on a later line than the one that lost the bits.
        if second.explanation and not (rounds_otherwise and in_model and _blames_torch(second.explanation)):
            return replace(second, notes=first.notes)
        return Answer(notes=(*first.notes, *second.notes))
    first = by_lines(replays, suspect)
    if in_model and (first.explanation is None or _blames_torch(first.explanation)) and not replays.problem:
        second = by_operators(replays, suspect)
        if second.explanation:
            return replace(second, explanation=_backed_by(second.explanation, first.explanation))
        return replace(first, notes=(*first.notes, *second.notes))
    return first


def _backed_by(operator: Explanation, line: Explanation | None) -> Explanation:
    """A recording withholds every operator's scalars, but the line may show that both sides passed the same."""
    if line is None or INPUTS_WITHHELD in line.notes or (line.file, line.line) != (operator.file, operator.line):
        return operator
    return replace(operator, notes=tuple(note for note in operator.notes if note != INPUTS_WITHHELD))


def _blames_torch(found: Explanation) -> bool:
    return found.summary.code == "equal-arguments" and (found.call or "torch").startswith(("torch", "_Variable"))


def _arithmetic_of(replays: Investigator, stored: StoredCell) -> tuple[object, ...]:
    observed = replays.trace(stored).observed
    return observed.get("dtype"), observed.get("autocast"), stored.task and (stored.task.settings.precision or "fp32")


def _are_repeats(cells: Cells) -> bool:
    one, other = (stored.cell for stored in cells)
    return (one.axes, one.seed) == (other.axes, other.seed) and one.repeat != other.repeat
