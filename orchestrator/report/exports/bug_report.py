"""A report for a library's maintainers, ready to paste into their tracker."""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.phrases import listed
from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.report.escaping import markdown_block, markdown_text
from orchestrator.report.exports.markdown import markdown_table
from orchestrator.report.text import changes, comparisons, explanations


def render_bug_report(
    found: Explanation,
    difference: Difference,
    *,
    diffs: Sequence[str],
    versions: Mapping[str, tuple[str, str]],
    command: Sequence[str],
    script: str | None,
) -> str:
    """`diffs` has the whole of each function's, and `versions` both sides' of Python and the packages that matter."""
    own = [change for change in found.changes if change.kind == "library" and change.file]
    names = listed(list(dict.fromkeys(change.function or change.key or str(change.file) for change in own)))
    good, bad = own[0].versions or found.labels

    def parts() -> Iterator[str]:
        yield f"# {markdown_text(f'{names} changes the results between {own[0].package} {good} and {bad}')}"
        yield markdown_text(
            f"The same script, with the same initial weights and random numbers, computes something else with {bad}. "
            f"Running {bad} with just the code below taken from {good} ends the difference."
        )
        yield "## Versions"
        yield markdown_table(["", "Expected", "Got"], [[name, *sides] for name, sides in versions.items()])
        yield "## What changed"
        for diff in dict.fromkeys(diffs):
            yield from (
                markdown_text(changes.sentence(each)) for each, its in zip(own, diffs, strict=True) if its == diff
            )
            yield markdown_block(diff.rstrip("\n"), "diff")
        yield "## To reproduce"
        if found.reproducer:
            yield markdown_text(
                f"This script exits with 0 under {good}, and with 1 under {bad}. It reads the attached files."
            )
        else:
            yield markdown_text(f"Run this under each version. {explanations.place(found)} leads to the code above.")
            yield markdown_block(shlex.join(command), "sh")
        yield markdown_block((script or found.code).rstrip("\n"), "python")
        yield "## Expected and got"
        yield markdown_text(
            f"The first difference is at {comparisons.place(difference)}. {comparisons.detail(difference)}"
        )
        if table := comparisons.tensor_table(difference, (f"Expected ({good})", f"Got ({bad})")):
            yield markdown_table(table[0], table[1:])
        if rows := [[value.name, *value.sides] for value in found.values if value.sides[0] != value.sides[1]]:
            yield markdown_table(["", "Expected", "Got"], rows)

    return "\n\n".join(parts()) + "\n"
