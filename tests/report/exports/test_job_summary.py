"""A verification as a CI job's summary and annotations."""

from orchestrator.records.explanations import Change, Explanation, ShownValue
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import Note, quotation
from orchestrator.records.verification import Verification
from orchestrator.report.exports.annotations import Place, annotate, annotate_pair
from orchestrator.report.exports.verification_markdown import Checkout, render_summary

AGAIN = NextStep(reason=Note("verify-after-changes"), command="orch verify -- python train.py")


def different(**fields):
    line = {"file": "train.py", "line": 7, "code": "x = noisy(x)", "step": 3, "stage": "data", "cause": "code-differs"}
    found = Explanation(**line, summary=Note("other-code-runs"), **fields)
    return Verification(verdict="different", summary=quotation("They differ."), explanation=found, next_steps=(AGAIN,))


def test_an_unconfirmed_line_is_only_where_the_difference_was_first_seen():
    result = different()
    summary, annotation = render_summary(result, Checkout(), []), annotate_pair(result, Place("train.py", 7), [])
    for text in (summary, annotation):
        assert "First seen at train.py:7" in text and "caused by" not in text.lower()
    order = ["They differ.", "x = noisy(x)", "isn't confirmed as the cause", "in the repository's root", AGAIN.command]
    assert sorted(order, key=summary.index) == order


def test_same_says_what_was_not_compared():
    result = Verification(verdict="same", summary=quotation("They agree."), next_steps=(AGAIN,))
    summary = render_summary(result, Checkout(changed_outside=["lib/nets.py"]), [])
    assert "a change of requirements wasn't compared" in summary and "weren't compared: lib/nets.py." in summary
    assert "### What to do next\n\nNothing.\n" in summary


def test_a_summary_stays_within_githubs_limit_and_masks_before_it_cuts_or_escapes():
    secret = "pass_*word*_" * 3
    changes = (Change(kind="code", file="train.py", diff=f"+{secret}\n" * 9000),) * 500
    values = tuple(ShownValue(name=f"<img {number}>", sides=(secret * 900, "1")) for number in range(50))
    checkout = Checkout(patch="+too long to apply once cut\n" * 9000, log=secret * 9000)
    summary = render_summary(different(confirmed=True, changes=changes, values=values), checkout, [secret])
    assert len(summary) * 4 < 2**20
    assert "pass" not in summary and "too long" not in summary and "<img" not in summary.replace(r"\<img", "")


def test_text_cannot_leave_its_place_in_a_workflow_command():
    command = annotate("error", "50%0A\n::warning::a, b\r hunter22", ["hunter22"], Place("a::b,line=1\n%.py", 2))
    assert command == (
        "::error file=a%3A%3Ab%2Cline=1%0A%25.py,line=2,title=orch verify%3A error::50%250A%0A::warning::a, b\\r ***"
    )
