"""A bisection's progress lines, and the sentences of its answer."""

import math
import re
import shlex
from collections.abc import Sequence
from statistics import fmean

from orchestrator.phrases import counted, listed
from orchestrator.records.bisection import Bisection, Change, Culprit, Trial
from orchestrator.report.text import wording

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


def summary_of(result: Bisection) -> str:
    if not result.culprits:
        return result.summary
    causes: dict[frozenset[str], list[Culprit]] = {}
    for culprit in result.culprits:
        causes.setdefault(frozenset([culprit.name, *culprit.together_with]), []).append(culprit)
    sentences = []
    for members in causes.values():
        text = "; ".join(map(boundary_of, members)) + (". They do it only together" if len(members) > 1 else "")
        first = members[0].first_difference
        sentences.append(f"{text}, first at {wording.place(first)}." if first else f"{text}.")
    lead = f"There are {len(causes)} separate causes. " if len(causes) > 1 else ""
    return lead + " ".join(sentences) + (" Another cause remains." if result.mended is False else "")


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
        fate = "is good, so upgrading mends it" if culprit.newest_outcome == "good" else "is bad too"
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
    finite = [value for value in trial.values if math.isfinite(value)]
    value = f"{trial.metric} {wording.number(fmean(finite))}" if finite else ""
    lost = (
        f"{len(trial.values) - len(finite)} not finite" if len(finite) < len(trial.values) and not trial.reason else ""
    )
    seeds = counted(trial.seeds, "seed") if trial.seeds else ""
    return ", ".join(filter(None, (value, seeds, lost, trial.reason)))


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


def pin_title(culprit: Culprit, mends: bool) -> str:
    return "To work around it:" if mends else "Its last good value, which isn't shown to mend the bad end:"


def reproduce_command(culprit: Culprit) -> str:
    return shlex.join(["orch", "run", culprit.reproduce or ""])


def _is_package(name: str) -> bool:
    return name == "torch" or name.startswith("pkg.")


def short_name(name: str) -> str:
    return name.removeprefix("pkg.")


def change_of(change: Change) -> str:
    if _is_package(change.name) and None in (change.good, change.bad):
        return f"{short_name(change.name)} {change.good or change.bad} ({'added' if change.bad else 'removed'})"
    return f"{short_name(change.name)} {shown(change.name, change.good)} to {shown(change.name, change.bad)}"
