"""Chooses how to look at a difference: line by line, or operator by operator."""

from dataclasses import replace

from orchestrator.analysis.explain.replaying import Answer, Investigator, Suspect
from orchestrator.records.differences import Comparison
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell


def explain(replays: Investigator, cells: tuple[StoredCell, StoredCell], comparison: Comparison) -> Answer:
    if (difference := comparison.first_difference) is None:
        return Answer(notes=(Note("nothing-to-explain"),))
    are_repeats = cells[0].cell.axes == cells[1].cell.axes and cells[0].cell.seed == cells[1].cell.seed
    suspect = Suspect(cells=cells, labels=comparison.labels, difference=difference, are_repeats=are_repeats)
    return explain_suspect(replays, suspect)


def explain_suspect(replays: Investigator, suspect: Suspect) -> Answer:
    answer = Answer(notes=(Note("no-line-found"),))
    if not (found := answer.explanation):
        return answer
    cells = (suspect.cells[0].id, suspect.cells[1].id)
    stepped_over = (*suspect.stepped_over, *found.stepped_over)
    return replace(answer, explanation=replace(found, cells=cells, labels=suspect.labels, stepped_over=stepped_over))
