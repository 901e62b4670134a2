"""What an answer says of its cause, and what it offers first."""

from dataclasses import replace

from orchestrator.records.explanations import Change, Proof
from orchestrator.records.notes import Note
from orchestrator.report.answers.sweeps import sweep_answer
from tests.report.test_explanations import FOUND
from tests.report.views import full_view


def answer_with(explanation, **fields):
    view = full_view()
    return sweep_answer(replace(view, findings=replace(view.findings, explanation=explanation), **fields))


def test_a_line_is_in_doubt_until_a_change_closes_the_gap():
    def doubts(closed):
        proof = Proof(change=Note("deterministic-kernels"), gap_closed=closed)
        return "isn't confirmed" in " ".join(answer_with(replace(FOUND, proof=proof)).certainty)

    assert doubts(0.1) and not doubts(1.0)


def test_two_edits_are_both_named_and_both_undone():
    changes = (Change(kind="setting", file="config.json", line=1), Change(kind="code", file="train.py", line=10))
    answer = answer_with(replace(FOUND, confirmed=True, changes=changes, patch="fix.patch"))
    assert answer.causes[0].place.startswith(" config.json:1 and train.py:10;")
    assert [(step.reason, step.command) for step in answer.next] == [
        ("To undo just those 2 changes:", "git apply fix.patch")
    ]


def test_the_sweep_of_a_night_points_to_the_nights_own_verdict():
    assert "nightly.html" in answer_with(None, is_of_a_night=True).next[0].reason
