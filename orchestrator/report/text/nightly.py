"""The sentences that every form of a night's result shares."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.phrases import counted
from orchestrator.records.bisection import Culprit
from orchestrator.records.nights import Cause, Night, NightChange, Reading, Trouble, label_of
from orchestrator.report.text import wording

TONES = {"baseline": "plain", "ok": "good", "improved": "good", "regressed": "bad", "broken": "open"}
_HASHED = ("commit", "code", "revision", "inputs.")


def headline(night: Night) -> str:
    """Such as "mann regressed: imageio 2.27.0 to 2.28.0, first in the data at step 0"."""
    return f"{night.matrix} {night.status}: {gist(night)}"


def gist(night: Night) -> str:
    if night.status == "regressed" and night.culprits:
        first = next((cause.first_difference for cause in night.causes if cause.first_difference), None)
        step, _, stage = wording.place(first).partition(", ") if first else ("", "", "")
        return " and ".join(map(culprit, night.culprits)) + (f", first {stage} at {step}" if first else "")
    if night.status == "broken" and night.error:
        return night.error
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


def shortened(items: Sequence[str], most: int) -> list[str]:
    return list(items) if len(items) <= most else [*items[:most], f"and {len(items) - most} more"]


def _grouped(items: Iterable[Reading | Trouble]) -> list[str]:
    """Configurations of which the same is said share a sentence."""
    labels = defaultdict(list)
    for item in items:
        labels[item.description].append(label_of(item.axes) if item.axes else "")
    return [
        wording.sentence(": ".join(filter(None, ["; ".join(shortened(names, 3)), text])))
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
    said = wording.sentence(gist(night))
    lines = [night.error] if night.error and night.status != "broken" else []
    return lines + [line for line in findings(night) if line != said]


def costs(night: Night) -> list[str]:
    """Shifts in time and memory that the matrix doesn't gate on."""
    return _grouped(each for each in night.judgement.readings if not each.gates and each.description)


def cause(found: Cause, night: Night) -> list[str]:
    lines = [wording.sentence(found.summary)]
    if found.first_difference:
        lines.append(wording.detail(found.first_difference))
    lines += [f"To work around it: {each.pin}" for each in found.culprits if each.pin]
    if sum(bool(each.samples) for each in night.configurations) > 1 and found.sweep:
        lines.append(f"Searched in {label_of(found.axes)}.")
    if found.night != night.id:
        lines.append(f"This answer is from night {found.night}, which had the same regression.")
    return lines


def causes(night: Night) -> list[str]:
    return list(dict.fromkeys(line for found in night.causes for line in cause(found, night)))


def amount(metric: str, value: float | None) -> str:
    if value is None:
        return ""
    if metric.endswith("_memory"):
        return f"{wording.number(value / 2**20)} MiB"
    return f"{wording.number(value * 1000)} ms" if metric == "step_time" else wording.number(value, 4)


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
            wording.number(each.detectable, 2) if not cost else amount(each.metric, each.detectable),
            each.verdict,
        )
        for each in chosen
    ]
