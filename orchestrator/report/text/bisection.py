"""A bisection's progress lines, and the sentences of its answer."""

import math
import re
import shlex
from collections.abc import Sequence
from statistics import fmean

from orchestrator.phrases import counted, listed
from orchestrator.records.bisection import Bisection, Change, Culprit, Trial
from orchestrator.records.runs import COST_METRICS
from orchestrator.report.text import comparisons, formatting
from orchestrator.report.text.nightly import amount
from orchestrator.report.text.notes import Catalogue, words

_LISTED = 4


def shown(name: str, value: str | None) -> str:
    if value is None:
        return "the workdir" if name == "revision" else "absent" if _is_package(name) else "unset"
    return value[:10] if name == "revision" and re.fullmatch(r"[0-9a-f]{40,}", value) else value or '""'


def boundary_of(culprit: Culprit) -> str:
    name = culprit.name
    good, bad = shown(name, culprit.last_good), shown(name, culprit.first_bad)
    detail = f" ({culprit.detail})" if culprit.detail else ""
    if _is_package(name) and None in (culprit.last_good, culprit.first_bad):
        good, bad = (
            f"with {short_name(name)} {v}" if v else "without it" for v in (culprit.last_good, culprit.first_bad)
        )
        return f"it is bad {bad} and good {good}" if culprit.first_bad else f"it is good {good} and bad {bad}"
    text = f"{short_name(name)} {good} is good, {bad}{detail} is bad"
    if company := [short_name(change.name) for change in culprit.moved_with if change.good and change.bad]:
        text += f" ({listed(company, most=_LISTED)} had to change with it)"
    return f"{text}, with {len(culprit.untested)} untested between" if culprit.untested else text


def _summary(culprits: Sequence[Culprit], mended: bool | None) -> str:
    causes: dict[frozenset[str], list[Culprit]] = {}
    for culprit in culprits:
        causes.setdefault(frozenset([culprit.name, *culprit.together_with]), []).append(culprit)
    sentences = []
    for members in causes.values():
        text = "; ".join(map(boundary_of, members)) + (". They cause it only together" if len(members) > 1 else "")
        first = members[0].first_difference
        sentences.append(f"{text}, first at {comparisons.place(first)}." if first else f"{text}.")
    lead = f"There are {len(causes)} separate causes. " if len(causes) > 1 else ""
    return lead + " ".join(sentences) + (" Another cause remains." if mended is False else "")


def facts_of(culprit: Culprit) -> list[str]:
    """What is known of a culprit besides its boundary."""
    name, facts = culprit.name, []
    if culprit.untested:
        untested = listed([shown(name, value) for value in culprit.untested], most=12)
        facts.append(f"The fault may begin at any of these, which couldn't be judged: {untested}.")
    if culprit.moved_with:
        facts.append(
            f"These had to change with it: {listed([change_of(change) for change in culprit.moved_with], most=8)}."
        )
    if culprit.newest:
        fate = "is good, so upgrading fixes it" if culprit.newest_outcome == "good" else "is bad too"
        facts.append(f"The newest release that runs here, {culprit.newest}, {fate}.")
    return facts


def proof_of(result: Bisection) -> str:
    if not result.culprits:
        return ""
    what, back = ("this change", "this") if len(result.culprits) == 1 else ("these changes", "these")
    if len(result.culprits[0].together_with) + 1 < len(result.culprits):
        what = "one of these causes"
    reverse = {
        True: f"The bad end is good with only {back} put back.",
        False: f"The bad end with {back} put back is still bad.",
        None: f"The bad end with {back} put back couldn't be judged, so there may be another cause.",
    }
    return f"In full runs, the good end with only {what} is bad. {reverse[result.mended]}"


def cost_of(result: Bisection) -> str:
    worth = f", or {result.steps / result.full_run_steps:.1f} full runs' worth" if result.full_run_steps else ""
    reused = f"; {result.reused:,} reused" if result.reused else ""
    return f"{counted(result.runs, 'run')} of {counted(result.steps, 'step')} in all{worth}{reused}"


def changes_of(trial: Trial, most: int = _LISTED) -> str:
    values = [f"{short_name(name)} {shown(name, value)}" for name, value in trial.changes.items()]
    if not values:
        return f"the {trial.base} end" + ("" if trial.stage == "ends" else ", rebuilt")
    if len(values) <= most:
        return f"{trial.base} + {', '.join(values)}"
    torch = f", with torch {shown('torch', trial.changes['torch'])}" if "torch" in trial.changes else ""
    return f"{trial.base} + {len(values)} changes{torch}"


def grounds_of(trial: Trial) -> str:
    if trial.quick:
        return "at the first difference"
    if trial.part < 1:
        return f"after {trial.part:.0%} of a run"
    finite = [value for value in trial.values if math.isfinite(value)]
    value = f"{trial.metric} {_number(trial.metric or '', fmean(finite))}" if finite else ""
    lost = (
        f"{len(trial.values) - len(finite)} not finite" if len(finite) < len(trial.values) and not trial.reason else ""
    )
    seeds = counted(trial.seeds, "seed") if trial.seeds else ""
    return ", ".join(filter(None, (value, seeds, lost, words(trial.reason))))


def _means(sides: str, metric: str, aspect: str, good: float, bad: float, deviation: float, seeds: int) -> str:
    is_cost = metric in COST_METRICS
    low, high = (amount(metric, value) if is_cost else f"{value:.4g}" for value in (good, bad))
    return (
        f"{metric}{'' if aspect == 'final' else ', over the whole run,'} is {sides.format(low, high)}, with a seed "
        f"deviation of {amount(metric, deviation) if is_cost else f'{deviation:.2g}'} ({seeds} seeds each)."
    )


def trial_line(trial: Trial) -> str:
    stage = f"{trial.stage}: " if trial.stage in ("proof", "put back", "newest") else ""
    grounds = " ".join(grounds_of(trial).split())
    return (
        f"{trial.outcome:<10} {stage}{changes_of(trial)} ({grounds if len(grounds) < 160 else grounds[:157] + '...'})"
    )


def closing_line(suspects: Sequence[Change], between: int) -> str:
    if len(suspects) == 1:
        unit = "commit" if suspects[0].name == "revision" else "release"
        return change_of(suspects[0]) + (f": {counted(between, unit)} between" if between else "")
    return f"{len(suspects)} suspects: {listed([short_name(change.name) for change in suspects], most=6)}"


def pin_title(culprit: Culprit, fixes: bool) -> str:
    return "To work around it:" if fixes else "Its last good value, which isn't shown to fix the bad end:"


def reproduce_command(culprit: Culprit) -> str:
    return shlex.join(["orch", "run", culprit.reproduce or ""])


def _number(metric: str, value: float) -> str:
    return amount(metric, value) if metric in COST_METRICS else formatting.number(value)


def _is_package(name: str) -> bool:
    return name == "torch" or name.startswith("pkg.")


def short_name(name: str) -> str:
    return name.removeprefix("pkg.")


def change_of(change: Change) -> str:
    if _is_package(change.name) and None in (change.good, change.bad):
        return f"{short_name(change.name)} {change.good or change.bad} ({'added' if change.bad else 'removed'})"
    return f"{short_name(change.name)} {shown(change.name, change.good)} to {shown(change.name, change.bad)}"


SENTENCES: Catalogue = {
    "culprits-named": _summary,
    "yanked": "yanked",
    "uncommitted": "changes that aren't committed",
    "checking-ends": "{sweep}: checking that the two ends differ by more than seed noise",
    "search-interrupted": "Interrupted. Finished trials are stored: the same command goes on from here.",
    "closest-ends": "A search has two ends. Of the environments given, it takes the most alike: {files:and}.",
    "axes-held": lambda axes: f"Axes that neither end names are fixed at {', '.join(map('='.join, axes.items()))}.",
    "ends-same": "The two ends come to the same packages, code and settings.",
    "ends-identical": "The two ends give identical runs.",
    "ends-within-noise": "The two ends differ by no more than seeds do.",
    "ends-unclear": lambda reasons: " ".join(
        ["It isn't clear that the ends differ.", *(reason.rstrip(".") + "." for reason in reasons)]
    ),
    "ends-unverified": "The ends agree, but {what}. {remedy}",
    "some-runs-unverified": "In some runs, {what}. {remedy}",
    "end-unbuildable": "The {end} end can't be run: {reason}",
    "both-ends-fail": "Both ends fail in every run, the good one with: {reason}",
    "good-end-fails": "The good end fails in every run ({reason}). Fix that, or swap the ends.",
    "ends-swapped": lambda aspect: (
        f"It is the good end that {'fails' if aspect == 'failure' else 'goes non-finite'} more often. Swap the ends."
    ),
    "end-means": lambda **facts: _means("{} at the good end and {} at the bad", **facts),
    "boundary-means": lambda part, **facts: (
        _means("{} on the good side and {} on the bad", **facts)
        + (f" A third seed went the same way, and was stopped after {part:.0%} of a run." if part < 1 else "")
    ),
    "end-failures": "{bad} of {seeds} runs fail at the bad end and {good} at the good: {reason}",
    "end-non-finite": "{metric} ends non-finite in {bad} of {seeds} runs at the bad end and {good} at the good.",
    "trial-non-finite": "{metric} is not finite",
    "trial-lacks-metric": "it gave no {metric}",
    "fault-too-small": (
        "The fault is too small compared with seed noise: {seeds} seeds don't tell which side a trial is on. Judge by "
        "a steadier metric, or train for longer."
    ),
    "rebuilt-end-not-good": lambda reason: (
        f"The good end isn't good when it is rebuilt from its list of versions{reason and f' ({reason})'}."
    ),
    "moved-end-not-bad": lambda reason: (
        f"The good end isn't bad when it gets every version and setting of the bad end{reason and f' ({reason})'}. "
        "The cause may be something that orch can't copy over, such as a package that was built or edited by hand."
    ),
    "no-boundary-held": (
        "No boundary between good and bad was confirmed by more seeds: the trials contradict each other, or lie "
        "between the ends."
    ),
    "partial-culprit": "{name} {first_bad} makes only about {share:.0%} of the difference that {name} makes in all. "
    "Other releases or commits in its range make the rest.",
    "put-back-unclear": "The bad end isn't clearly good with the culprits put back, so there may be another cause.",
    "put-back-untestable": lambda names, reason: (
        f"The bad end doesn't run with {', '.join(names)} put back ({reason}), so there may be another cause."
    ),
    "same-cause-again": "The search for a further cause led back to the same one.",
    "too-many-causes": "The search stopped after {causes} causes.",
    "remaining-cause-stopped": "The search for the remaining cause stopped. {reason}",
    "newest-not-tried": "The newest release wasn't tried. {reason}",
    "releases-unlisted": "The releases of {name} can't be listed. {error}",
    "index-unreadable": "{error}",
    "out-of-time": "The time budget ran out.",
}
