"""As much of an answer's causes as leaves room on a phone for what to do next. The page has them whole further down."""

import textwrap
from dataclasses import replace

from orchestrator.report.answers.shape import Answer, Cause

_SENTENCES = 2
_DIFF_LINES = 4
_VALUES = 1


def first_screen_causes(answer: Answer) -> list[Cause]:
    """Up to the first that shows code."""
    count = next((at + 1 for at, cause in enumerate(answer.causes) if cause.code or _has_diff(cause)), 2)
    return [_brief(cause) for cause in answer.causes[:count]]


def causes_below(answer: Answer) -> list[Cause]:
    """Those that the first screen leaves out or shortens. On a phone it has no room for values beside a diff."""
    shown = first_screen_causes(answer)
    return [cause for cause in answer.causes if cause not in shown or (cause.values and _has_diff(cause))]


def _has_diff(cause: Cause) -> bool:
    return any(diff for _, diff in cause.lines)


def _brief(cause: Cause) -> Cause:
    with_diffs = [(sentence, _changed_lines(diff)) for sentence, diff in cause.lines if diff]
    lines = with_diffs[:1] or cause.lines[:_SENTENCES]
    more = [("There is more below.", "")] * bool(with_diffs[1:] or (not with_diffs and cause.lines[_SENTENCES:]))
    return replace(cause, lines=(*lines, *more), values=cause.values[:_VALUES])


def _changed_lines(diff: str) -> str:
    changed = [line for line in diff.splitlines() if line[:1] in ("+", "-") and line[1:].strip()]
    if not changed or len(changed) == len(diff.splitlines()) <= _DIFF_LINES:
        return diff
    if changed[_DIFF_LINES:]:  # both sides get their share
        sides = [[line for line in changed if line[0] == sign] for sign in "-+"]
        shown = [line for side in sides for line in side[: _DIFF_LINES // 2 if all(sides) else _DIFF_LINES]]
    else:
        shown = changed
    code = textwrap.dedent("\n".join(line[1:] for line in shown)).splitlines()
    lines = [f"{line[0]} {text}" for line, text in zip(shown, code, strict=False)]
    return "\n".join(lines + [f"  and {len(changed) - len(shown)} more lines, below"] * (len(shown) < len(changed)))
