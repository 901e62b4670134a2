"""The sentences that every form of a night's result shares."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from orchestrator.phrases import counted
from orchestrator.records.bisection import Culprit
from orchestrator.records.nights import Cause, Night, NightChange, Reading, Trouble, label_of
from orchestrator.records.notes import Note
from orchestrator.report.text import comparisons, explanations, formatting
from orchestrator.report.text.notes import Catalogue, words

_HASHED = ("commit", "code", "revision", "inputs.")


def headline(night: Night) -> str:
    """Such as "mann regressed: imageio 2.27.0 to 2.28.0, first in the data at step 0"."""
    return f"{night.matrix} {night.status}: {gist(night)}"


def gist(night: Night) -> str:
    if night.status == "regressed" and night.culprits:
        first = next((cause.first_difference for cause in night.causes if cause.first_difference), None)
        step, _, stage = comparisons.place(first).partition(", ") if first else ("", "", "")
        return " and ".join(map(culprit, night.culprits)) + (f", first {stage} at {step}" if first else "")
    if night.status == "broken" and night.error:
        return words(night.error)
    if night.status in ("regressed", "broken", "improved"):
        return findings(night)[0].removesuffix(".")
    ran = counted(sum(bool(each.samples) for each in night.configurations), "configuration")
    skipped = sum(not each.samples for each in night.configurations)
    said = f"recorded {ran}" if night.status == "baseline" else f"{ran} within the baseline's noise"
    return f"{said}, and {skipped} skipped" if skipped else said


def _short(name: str, value: str) -> str:
    return value[:8] if name.startswith(_HASHED) and len(value) >= 16 and value.isalnum() else value


def _move(name: str, before: str | None, after: str | None) -> str:
    shown = "commit" if name == "revision" else name.removeprefix("pkg.")
    if before and after:
        return f"{shown} {_short(name, before)} to {_short(name, after)}"
    if name == "revision":
        return "changes that aren't committed"
    return f"{shown} {_short(name, before or after or '')} {'added' if after else 'removed'}"


def change(found: NightChange) -> str:
    return "the code" if found.name == "code" else _move(found.name, found.before, found.after)


def changes(found: Sequence[NightChange], most: int) -> str:
    return ", ".join(shortened([change(each) for each in found], most))


def culprit(found: Culprit) -> str:
    untested = f" ({counted(len(found.untested), 'untested point')} between)" if found.untested else ""
    return _move(found.name, found.last_good, found.first_bad) + untested


def shortened(items: Sequence[str | Note], most: int) -> list[str]:
    return [*map(str, items[:most]), *([f"and {len(items) - most} more"] if items[most:] else [])]


def _grouped(items: Iterable[Reading | Trouble]) -> list[str]:
    """Configurations of which the same is said share a sentence."""
    labels = defaultdict(list)
    for item in items:
        labels[words(item.description)].append(label_of(item.axes) if item.axes else "")
    return [
        formatting.sentence(": ".join(filter(None, ["; ".join(shortened(names, 3)), text])))
        for text, names in labels.items()
    ]


def findings(night: Night) -> list[str]:
    """What decides the status, the gravest first."""
    judgement = night.judgement
    unjudged = [each for each in judgement.troubles if each.kind == "unjudged"]
    recovered = [each for each in judgement.troubles if each.kind == "recovery"]
    better = [each for each in judgement.readings if each.gates and each.verdict == "better"]
    return _grouped([*judgement.regressions, *unjudged, *better, *recovered])


def details(night: Night) -> list[str]:
    """The findings that the gist leaves out."""
    said = formatting.sentence(gist(night))
    lines: list[str] = [words(night.error)] if night.error and night.status != "broken" else []
    return lines + [line for line in findings(night) if line != said]


def costs(night: Night) -> list[str]:
    """Shifts in time and memory that the matrix doesn't gate on."""
    return _grouped(each for each in night.judgement.readings if not each.gates and each.description)


def cause(found: Cause, night: Night, *, with_line: bool = True) -> list[str]:
    lines = [formatting.sentence(words(found.summary))]
    if found.cost:
        lines[0] = f"For {found.cost}: {lines[0]}"
    explained = [each.explanation for each in found.culprits if each.explanation and with_line]
    lines += dict.fromkeys(map(explanations.in_a_sentence, explained))
    if found.first_difference and (with_line or not any(each.explanation for each in found.culprits)):
        lines.append(comparisons.detail(found.first_difference))
    lines += [f"To work around it: {each.pin}" for each in found.culprits if each.pin]
    if sum(bool(each.samples) for each in night.configurations) > 1 and found.sweep:
        lines.append(f"Searched in {label_of(found.axes)}.")
    if found.night != night.id:
        lines.append(f"This answer is from night {found.night}, which had the same regression.")
    return lines


def causes(night: Night, *, with_line: bool = True) -> list[str]:
    """A page shows the line of code by itself."""
    return list(dict.fromkeys(line for found in night.causes for line in cause(found, night, with_line=with_line)))


def amount(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    if metric.endswith("_memory"):
        return f"{formatting.number(value / 2**20)} MiB"
    return f"{formatting.number(value * 1000)} ms" if metric == "step_time" else formatting.number(value, 4)


COLUMNS = ("configuration", "metric", "baseline", "tonight", "seed deviation", "detectable", "verdict")


def rows(night: Night, *, cost: bool = False) -> list[tuple[str, ...]]:
    """Under COLUMNS, those that moved first."""
    chosen = [reading for reading in night.judgement.readings if reading.cost == cost]
    chosen.sort(key=lambda reading: ("worse", "better", "new", "same").index(reading.verdict))
    return [
        (
            label_of(each.axes) if each.axes else "",
            each.metric,
            amount(each.metric, each.baseline) or ("" if each.verdict == "new" else "NaN"),
            amount(each.metric, each.tonight) or "NaN",
            amount(each.metric, each.seed_deviation),
            formatting.number(each.detectable, 2) if not cost else amount(each.metric, each.detectable),
            each.verdict,
        )
        for each in chosen
    ]


def _shift(metric: str, before: float, after: float, deviation: float | None) -> str:
    digits = next((digits for digits in range(4, 10) if f"{before:.{digits}g}" != f"{after:.{digits}g}"), 4)
    spread = f" (seed deviation {deviation:.2g})" if deviation else ""
    return f"{metric} {'rose' if after > before else 'fell'} from {before:.{digits}g} to {after:.{digits}g}{spread}"


def _labelled(template: str) -> Callable[..., str]:
    return lambda axes, **fields: label_of(axes) + template.format(**fields)


SENTENCES: Catalogue = {
    "metric-shift": _shift,
    "cost-shift": lambda metric, before, after: (
        f"{metric} {'rose' if after > before else 'fell'} by {abs(after / before - 1):.0%}"
    ),
    "shift-either-way": "{shift}; the matrix's `better` doesn't say which way is good, so any change counts",
    "shift-over-more-seeds": "{shift}, over {seeds} seeds",
    "shift-of-one-seed": "{metric} went from {before:.4g} to {after:.4g}, and one seed can't tell that from noise: "
    "run more seeds and accept that night, or state a tolerance",
    "shift-unsettled": _labelled(
        ": {metric} went from {before:.4g} to {after:.4g}, but the baseline has too few seeds to tell that from noise."
    ),
    "seeds-far-out": _labelled(
        ": {metric} is far outside the baseline in {far} of {seeds} seeds. "
        "That is too few to tell from the odd bad seed; more seeds, in the baseline too, would settle it."
    ),
    "settling-shift": "{matrix}: a shift isn't clear yet, so {cells} more cells run",
    "newly-non-finite": "{metric} is non-finite in {lost} of {seeds} seeds, against {lost_before} in the baseline",
    "finite-again": "{metric} was non-finite, and no longer is",
    "newly-failed": lambda failed, seeds, failure, reason: (
        f"{failed} of {seeds} seeds newly failed ({f'{failure}: {reason}' if reason else failure})"
    ),
    "now-finishes": "failed in the baseline, and now finishes",
    "metric-vanished": "{metric} is in the baseline, but wasn't recorded by every seed that finished tonight",
    "baseline-outdated": (
        "{metric} can't be compared with its baseline, in which an earlier orch counted the backward passes that the "
        "script throws away. Run `orch accept` to make tonight the baseline"
    ),
    "configuration-skipped": "it was skipped: {reason}",
    "no-environment": "it couldn't be run: {reason}",
    "baseline-not-run": "has a baseline, but {reason}",
    "night-all-failed": "Every cell failed ({reason}).",
    "night-without-metrics": "No cell recorded a metric. Name what the script prints under `metrics`.",
    "unexpected-error": "orch met an unexpected error, whose traceback is in its output: {kind}: {message}",
    "baseline-gone": "Earlier nights ran, but their baseline's file is gone, so tonight was compared with nothing.",
    "new-configurations": lambda configurations, recorded: "With no baseline yet, and {}: {}.".format(
        "given tonight's" if recorded else "left without one while the matrix is regressed",
        ", ".join(map(label_of, configurations)),
    ),
    "configuration-failed": _labelled(" failed in {failed} of {seeds} seeds ({reason})."),
    "configuration-without-metrics": _labelled(" recorded no metric, so it has no baseline."),
    "named-metric-absent": "The matrix names the metric {metric}, but no cell recorded it.",
    "matrix-name-shared": "The last night named '{matrix}' came from {source}. If it is another matrix, rename one.",
    "searching-cause": lambda matrix, axes: (
        f"{matrix} regressed{f' in {label_of(axes)}' if axes else ''}. Searching for the cause."
    ),
    "night-reproduce": "To reproduce it:",
    "night-search-longer": "To go on searching for the cause:",
    "night-once-mended": "Once that is fixed, check without waiting for the next night:",
    "night-accept": "If this is as it should be, make it the baseline:",
    "night-now": "Nothing needs doing. To check again now:",
    "no-time-to-search": "No time was left to search for the cause. Raise --budget.",
    "nothing-to-put-back": "No package or commit can be put back. {suspects}",
    "put-back-changed-nothing": "Putting back the baseline's packages and commit made no difference. {suspects}",
    "other-changes": lambda names: "What else changed: {}.".format(
        ", ".join("the code (the baseline's is in no commit)" if name == "code" else name for name in names)
    ),
    "no-other-changes": "Nothing else that orch records changed: look at data and variables from outside the matrix.",
    "search-could-not-run": "The search couldn't run: {error}",
    "search-failed": "The search for the cause failed. {error}",
    "baseline-set": "The baseline of {matrix} is now night {night}.",
    "baseline-moved": lambda matrix, night, before: (
        f"The baseline of {matrix} is now night {night}. `orch accept --undo {shlex.quote(matrix)}` goes back to "
        f"{before}."
    ),
    "baseline-unchanged": "The baseline of {matrix} is already night {night}.",
    "baseline-restored": "The baseline of {matrix} is night {night} again.",
    "old-baseline-kept": _labelled(" didn't run that night, so it keeps its old baseline."),
    "failures-accepted": _labelled(" has seeds that failed, and their failing again will count as ok."),
    "webhook-not-told": "The webhook in {variable} wasn't notified: {problem}. The next night will try again.",
    "webhook-silent": "no answer within {seconds:g} s",
    "webhook-not-http": "its address must start with https:// or http://",
    "webhook-refused": "it answered with status {status}",
    "webhook-unreachable": "it couldn't be reached ({error})",
}
