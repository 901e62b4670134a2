"""The words for the changes that trials have undone."""

from collections.abc import Sequence

from orchestrator.phrases import counted, in_cell, listed
from orchestrator.records.explanations import Change
from orchestrator.report.text.notes import Catalogue


def _ruled_out(count: int, compiled: Sequence[str]) -> str:
    tried = "No Python function that ran differs between the two sides' libraries"
    if count:
        tried = f"Reverting the {counted(count, 'changed Python function')} that ran doesn't end the difference"
    return f"{tried}, so the change is likely {_elsewhere(compiled)}."


def _inseparable(count: int, compiled: Sequence[str]) -> str:
    return (
        f"Reverting the {counted(count, 'changed Python function')} that ran makes the script crash, and no subset "
        f"that runs ends the difference. The change may be among them, or {_elsewhere(compiled)}. "
        "`orch bisect` finds two closer releases."
    )


def _compiled(call: str | None, compiled: Sequence[str]) -> str:
    behind = f", behind {call}" if call else ""
    return f"No changed Python function runs under this line, so the change is likely {_elsewhere(compiled)}{behind}."


def _elsewhere(compiled: Sequence[str]) -> str:
    return f"in the compiled code of {listed(compiled, 'or')}" if compiled else "in a library's data or its import"


def _suspects_left(count: int, places: Sequence[str], trials: int) -> str:
    named = f": {', '.join(places)}{' and more' * (count > len(places))}" if places else ""
    return f"After {counted(trials, 'trial')}, the suspects are down to {counted(count, 'change')}{named}."


SENTENCES: Catalogue = {
    "undoing-ends-it": lambda count: (
        f"Undoing {'this change alone' if count == 1 else f'these {count} changes'} ends the difference."
    ),
    "laying-over-ends-it": lambda count, good: (
        f"Reverting just {'that change' if count == 1 else f'those {count} changes'} to {good} ends the difference."
    ),
    "first-value-that-matters": "This is the first line whose value differs in a way that reaches the difference.",
    "value-ends-it": "Giving this line the value that it has with {good} ends the difference.",
    "value-does-not-end-it": "Giving this line the first side's value didn't end the difference.",
    "settings-suffice": "Of all that differs, {keys:and} is enough to cause the difference.",
    "rest-agrees": "The two sides are then the same over {steps:#step}.",
    "no-further-difference": "No other difference then shows in {steps:#step}.",
    "later-difference": "Another difference remains at step {step}, in {where}. orch found no cause for that one.",
    "ended-only-in-trial": "A change that ended the difference in a short trial didn't end it in the whole run.",
    "checked-to-first-difference": "orch hasn't looked for a further difference after that one.",
    "files-ruled-out": "Reverting the {count:#file} that changed doesn't end the difference.",
    "in-compiled-code": _compiled,
    "functions-ruled-out": _ruled_out,
    "functions-inseparable": _inseparable,
    "search-out-of-time": (
        "The search for the cause ran out of time. `orch verify` and `orch explain` take --explain-budget SECONDS."
    ),
    "search-stopped": "The search for the cause was interrupted.",
    "suspects-left": _suspects_left,
    "no-patch": "There is no patch, since it would contain what may be a secret, or since git is missing.",
}


def sentence(change: Change) -> str:
    place = f"{in_cell(change.file or '', change.cell)}:{change.line}" if change.line else change.file
    values = ["unset" if value is None else value for value in (change.good, change.bad)]
    moved = f"changed from {values[0]} to {values[1]}" if change.good or change.bad else "changed"
    if change.kind == "library":
        package = f"{change.package} {' to '.join(change.versions or ())}".strip() if change.package else "The packages"
        what = f"the default of {change.key} in {change.function}" if change.key and change.function else None
        what = what or change.function or change.key or "the module"
        said = f"{package}: {what} {moved}, at {place}" if change.file else f"{package} differ"
    elif change.key:
        said = f"{f'{place}: ' if place else ''}{change.key} {moved}"
    else:
        said = f"{change.function} changed at {place}" if change.function else f"{place or 'Something else'} changed"
    return f'{said}, in commit {change.commit[:10]} ("{change.subject}").' if change.commit else f"{said}."
