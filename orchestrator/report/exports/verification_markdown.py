"""A verification as a CI job's summary: the verdict, the cause, how sure it is, what to do next, and details."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.phrases import listed
from orchestrator.records.matrix import Folders
from orchestrator.records.verification import Verification
from orchestrator.report.answers.pairs import verification_answer
from orchestrator.report.escaping import log_lines, markdown_text, printable
from orchestrator.report.exports.answer_markdown import BLOCK_CHARACTERS, Markdown, with_headings, without_files
from orchestrator.report.text import comparisons
from orchestrator.report.text.notes import words

_LOG_LINES = 15


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """What the summary must hold itself, since its reader can't open the runner's files."""

    folder: str = "."  # where orch ran, relative to the repository's root
    changed_outside: Sequence[str] = ()  # the changed files outside the workdir
    patch: str = ""
    log: str = ""  # of a run that failed


def render_summary(result: Verification, checkout: Checkout, secrets: Sequence[str]) -> str:
    """GitHub drops a summary over 1 MiB."""
    write = Markdown(secrets)
    found = without_files(result.explanation)
    where = "the repository's root" if checkout.folder == "." else f"the folder {checkout.folder}"
    answer = verification_answer(replace(result, explanation=found, warnings=()), Folders(where))
    log = write.block("\n".join(log_lines(checkout.log, _LOG_LINES)))
    first_steps, other_steps = write.steps(answer.next), answer.other_steps
    if 0 < len(checkout.patch) <= BLOCK_CHARACTERS:
        undo = "Unless the change is meant, undo it with `git apply` and this patch, in the repository's root:"
        first_steps, other_steps = iter([undo, write.block(checkout.patch, "diff")]), answer.next + other_steps
    certainty = [*answer.certainty, *_left_out(result, checkout), *map(words, result.warnings)]
    sections = {
        "The cause": [*write.causes(answer), log and "The log of the run that failed ends with:", log],
        "How sure this is": [write.bullets(certainty)],
        "What to do next": first_steps,
    }
    blocks = [
        f"## orch verify: {answer.verdict}",
        f"**{write.text(answer.summary)}**",
        *map(write.text, answer.figures),
    ]
    blocks += with_headings(sections)
    remarks = [*answer.remarks, *_pairs(result)]
    if found and (first := result.first_difference):
        remarks.insert(0, f"First difference: {comparisons.place(first)}. {comparisons.detail(first)}")
    if details := list(filter(None, [write.bullets(remarks), *write.steps(other_steps)])):
        blocks += ["<details><summary>Details</summary>", *details, "</details>"]
    return "\n\n".join(blocks) + "\n"


def render_error(message: str, secrets: Sequence[str]) -> str:
    return f"## orch verify: error\n\n{markdown_text(printable(message, secrets)[:BLOCK_CHARACTERS])}\n"


def _left_out(result: Verification, checkout: Checkout) -> list[str]:
    if result.verdict != "same":
        return []
    outside = f"Changes outside the workdir weren't compared: {listed(checkout.changed_outside, 'and')}."
    same_packages = "Both revisions ran with the same packages, so a change of requirements wasn't compared."
    return [same_packages, outside * bool(checkout.changed_outside)]


def _pairs(result: Verification) -> list[str]:
    return [f"{pair.verdict}: {words(pair.summary)}" for pair in result.pairs if result.pairs[1:]]
