"""The words for an explanation."""

from orchestrator.phrases import in_cell
from orchestrator.records.explanations import Explanation, ShownValue, SourceLine
from orchestrator.report.text.changes import sentence as change_sentence
from orchestrator.report.text.notes import Catalogue, words


def _equal_arguments(call: str | None, changes: str | None, all_compared: bool = True) -> str:
    if not all_compared:
        what = f"sets {changes} differently in the two runs" if changes else "gives a different result"
        return f"{call or 'This line'} {what}. orch couldn't compare all its inputs; the others are equal."
    if changes:
        return f"{call or 'This line'} sets {changes} differently in the two runs, although its inputs are equal."
    return f"{call or 'This line'} gives a different result from equal {'arguments' if call else 'values'}."


def _setting_takes_effect(call: str | None, changes: str | None) -> str:
    through = f", through {call}" if call else ""
    return f"This is where the setting that differs first changes {changes or 'what is computed'}{through}."


def _on_one_side(label: str, changes: str | None, in_backward: bool) -> str:
    if in_backward:
        return f"This line runs only with {label}. The loss is the same, but its gradients are not."
    return f"This line changes {changes} only with {label}." if changes else f"This line runs only with {label}."


def _limit_reached(**limits: float) -> str:
    units = {"events": "values", "seconds": "seconds of its own work", "values": "numbers read"}
    reached = " or ".join(f"{size:,} {units[name]}" for name, size in limits.items())
    return f"No line is named: following the script's values reached its limit of {reached}."


SENTENCES: Catalogue = {
    "equal-arguments": _equal_arguments,
    "setting-takes-effect": _setting_takes_effect,
    "line-on-one-side": _on_one_side,
    "other-code-runs": "The two sides run different code here.",
    "graphs-differ": "The values here are the same, but gradients don't flow back through them in the same way.",
    "line-is-nondeterministic": lambda call: f"{call or 'This line'} gives a different result each time that it runs.",
    "line-crashes": "With {label}, this line raises {reason}",
    "passes-add-up": "With {label} this line runs {passes:#time} in a step, and the gradients add up.",
    "over-other-ranks": (
        "The sides use different numbers of ranks, so orch can't confirm this by giving one the other's value."
    ),
    "makes-the-batch": "With {label}, this line makes the batch.",
    "sets-the-optimizer": "With {label}, this is the last line to set the optimizer's settings.",
    "makes-the-loss": "The gradients differ as soon as the backward pass ends. With {label}, this line makes the loss.",
    "changes-equal-gradients": "The gradients agree after the backward pass. With {label}, this line changes them.",
    "reduces-gradients": "Only with {label} does this line change the gradients, and they still differ after it.",
    "also-change-gradients": "They are also changed at {places:and}.",
    "wrapper-bypassed": "With {label}, this line runs the model without going through DistributedDataParallel.",
    "may-be-another-seed": "No line is named, since the first difference may come only from different random numbers.",
    "only-another-seed": "No line is at fault: the two differ as two seeds would, and in nothing else.",
    "nothing-behind-it": (
        "This amounts to another seed. It is named because nothing else differed in {steps:#step} with the same "
        "weights and random numbers on both sides."
    ),
    "further-lines": "Differences that begin at {lines:and} reach the same tensor too.",
    "nothing-to-explain": "No tensor was seen to differ by more than rounding, so there is no line to name.",
    "no-line-found": "orch can't tell which line makes that difference.",
    "file-differs": (
        "No line is named, since the difference leads back to a file whose content differs. {file}:{line} names that "
        "file. Compare its two versions, or the code that writes it."
    ),
    "script-has-a-tracer": "No line is named, since the script traces itself with sys.settrace.",
    "no-own-lines": "No Python file of the workdir ran, so there is no line to name.",
    "no-replay-for-lines": "No line is named, since the runs couldn't be replayed. {problem}",
    "replay-hides-difference": "No line is named, since a more detailed replay didn't show the same difference.",
    "line-limit-reached": _limit_reached,
    "explanation-failed": "No line is named, since the search for one failed: {reason}",
    "reproducer-unconfirmed": "A reproducer was tried, but didn't show the difference by itself.",
}


def reproducer_intro(found: Explanation) -> str:
    is_unrun = any(note.code == "reproducer-not-run" for note in found.notes)
    shows = "should show it by itself" if is_unrun else "shows it by itself, and was run on both sides"
    return f"This script {shows}. Its folder holds some of your data:"


def place(line: Explanation | SourceLine) -> str:
    return f"{in_cell(line.file, line.cell)}:{line.line}"


def title(found: Explanation) -> str:
    return "Caused by" if found.confirmed else "First seen at"


def shown_changes(found: Explanation) -> list[tuple[str, str]]:
    """A sentence and a diff for each. A value that was handed over has neither."""
    own = [change for change in found.changes if change.kind != "value" and found.confirmed]
    is_on_an_axis = any(change.kind == "value" for change in found.changes)
    return [] if is_on_an_axis else [(change_sentence(change), change.diff or "") for change in own]


def shown_code(found: Explanation) -> str:
    """Empty where a diff has it."""
    return "" if any(change.diff and change.kind != "library" for change in found.changes[:1]) else found.code


def shown_values(found: Explanation) -> list[ShownValue]:
    return [value for value in found.values if value.sides[0] != value.sides[1]]


def headline(found: Explanation) -> str:
    when = f"; it shows at step {found.step}" if found.confirmed else f", at step {found.step}"
    own = f"{place(found)}{', in its backward pass' if found.backward else ''}{when}"
    lead = found.changes[0] if found.confirmed and found.changes else None
    if lead and lead.kind == "library":
        return f"{lead.function or lead.key or lead.file} in {lead.package}, reached from {own}"
    return own


def in_a_sentence(found: Explanation) -> str:
    said = " ".join([words(found.summary), *(sentence for sentence, _ in shown_changes(found))])
    return f"{title(found)} {headline(found)}{found.code and f': `{found.code}`'}. {said}"
