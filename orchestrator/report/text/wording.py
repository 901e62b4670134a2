"""The numbers and phrases that every format shares, so that all say the same."""

import math
from collections.abc import Sequence

from orchestrator.analysis.metrics import is_cost
from orchestrator.phrases import counted, listed
from orchestrator.records.differences import Comparison, Difference, Symptom
from orchestrator.records.findings import Findings, MetricFindings, NextStep, Term
from orchestrator.records.views import SweepView
from orchestrator.report.text.notes import words

_STATISTICS = {"min": "minimum", "max": "maximum", "mean": "mean", "norm": "norm"}
_YES_OR_NO = ("failure", "non-finite")
_STAGES = {
    "init": "in the initial parameters",
    "data": "in the data",
    "forward": "in the forward pass",
    "gradients": "in the gradients",
    "update": "in the update",
    "evaluation": "in an evaluation pass",
}


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 1e7:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def numbers(values: Sequence[float | None]) -> list[str]:
    """With enough digits to tell the smallest from the largest."""
    finite = [value for value in values if value is not None and math.isfinite(value)]
    low, high = min(finite, default=0.0), max(finite, default=0.0)
    digits = next((digits for digits in range(3, 10) if number(low, digits) != number(high, digits)), 3)
    return [number(value, digits) for value in values]


def percent(share: float | None) -> str:
    if share is None or not math.isfinite(share):
        return ""
    share = abs(round(share, 12))
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def p_value(term: Term) -> str:
    """Corrected for the number of terms and outcomes, as the verdict's is."""
    p = term.p if term.adjusted_p is None else term.adjusted_p
    if p is None or math.isnan(p):
        return ""
    return "<1e-9" if p < 1e-9 else number(p, 2)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def sentence(text: str) -> str:
    """Ends it with a full stop. The first letter stays as it is, since it may begin a user's name for something."""
    text = text.strip()
    return text if not text or text.endswith((".", "!", "?", ":")) else f"{text}."


def outcome(findings: Findings | MetricFindings) -> str:
    """What a ranking is about."""
    metric = findings.metric or "the outcome"
    phrases = {
        "speed": f"how fast {metric} moves",
        "non-finite": f"whether {metric} ends NaN or infinite",
        "failure": "whether a run fails",
    }
    return phrases.get(findings.aspect, metric)


def effect(term: Term, aspect: str) -> str:
    if aspect in _YES_OR_NO:
        return f"{percent(term.effect)} of runs" if term.effect else ""
    if not term.effect or term.interval is None or not all(map(math.isfinite, term.interval)):
        return number(term.effect)
    low, high = (number(end, 2) for end in term.interval)
    if low == high:
        low, high = numbers(term.interval)
    return number(term.effect) if low == high else f"{number(term.effect)} ({low} to {high})"


def levels(term: Term, aspect: str, most: int = 6) -> str:
    """The mean outcome at each value of the axis, with the odd one first if they are many."""
    values = list(term.levels.values())
    shown = [f"{percent(value)} of runs" for value in values] if aspect in _YES_OR_NO else numbers(values)
    means = dict(zip(term.levels, shown, strict=True))
    names = sorted(means, key=lambda name: name != term.odd_level) if len(means) > most else list(means)
    odd = term.odd_level if len(means) > 2 else None
    parts = [f"{means[name]} with {name}{' (the odd one)' * (name == odd)}" for name in names]
    return "; ".join(parts[:most] + [f"{len(parts) - most} more"] * (len(parts) > most))


def deviation(findings: Findings | MetricFindings) -> str:
    if findings.aspect in _YES_OR_NO:
        return ""
    return "not measured" if findings.seed_deviation is None else f"deviation {number(findings.seed_deviation, 2)}"


def affected(outcomes: Sequence[MetricFindings]) -> str:
    """Outcomes that diverged, each with its culprits, as in "accuracy, test_loss (by torch)"."""
    by_cause: dict[tuple[str, ...], list[str]] = {}
    for found in outcomes:
        by_cause.setdefault(found.culprits, []).append(outcome(found) + _cost_ratio(found))
    return "; ".join(
        ", ".join(names) + (f" (by {listed(cause)})" if cause else "") for cause, names in by_cause.items()
    )


def _cost_ratio(found: MetricFindings) -> str:
    """Costs vary so little with the seed that even a trifling gap is clear, so its size is given."""
    means = next((list(term.levels.values()) for term in found.ranking if term.culprit and term.levels), [0.0])
    if not is_cost(found.metric) or not min(means) > 0:
        return ""
    return f" {numbers([1.0, max(means) / min(means)])[1]}-fold"


def place(difference: Difference) -> str:
    return f"step {difference.step}, {_STAGES[difference.stage]}"


def kind(difference: Difference) -> str:
    distance = "" if difference.distance is None else f", relative distance {number(difference.distance, 2)}"
    return f"{difference.kind}{distance}"


def detail(difference: Difference) -> str:
    """The description, which always names the tensor."""
    return sentence(_placed(difference.where, difference.description))


def _placed(where: str, description: str) -> str:
    return description if where.lower() in description.lower() else ": ".join(filter(None, (where, description)))


def comparison_notes(comparison: Comparison) -> list[str]:
    """What follows the first difference: its own notes, any rounding that came before it, and the pair's notes."""
    first, bits = comparison.first_difference or comparison.first_bit_difference, comparison.first_bit_difference
    notes = list(first.notes if first else ())
    if first and bits and (first.step, first.stage, first.where) != (bits.step, bits.stage, bits.where):
        notes.append(f"The bits differ earlier, at {place(bits)}: {bits.where} ({kind(bits)})")
    return [sentence(note) for note in (*notes, *comparison.notes)]


def tensor_table(difference: Difference, labels: Sequence[str]) -> list[list[str]]:
    """A header and a row for each side, with no empty column. Empty if neither tensor was recorded."""
    sides = difference.sides
    if not any(sides):
        return []
    columns = {
        "": list(labels),
        "dtype": [side.dtype.removeprefix("torch.") if side else "None" for side in sides],
        "shape": ["x".join(map(str, side.shape)) or "scalar" if side else "" for side in sides],
        **{title: numbers([getattr(side, name, None) for side in sides]) for title, name in _STATISTICS.items()},
    }
    if any(side and side.non_finite for side in sides):
        columns["not finite"] = [f"{side.non_finite:,}" if side else "" for side in sides]
    kept = [[title, *values] for title, values in columns.items() if any(values)]
    return [list(row) for row in zip(*kept, strict=True)]


def symptoms(findings: Findings) -> list[tuple[str, str]]:
    """Each one's kind and sentence. Those that differ only in their place are told once."""
    groups: dict[tuple[str, str], list[Symptom]] = {}
    for found in findings.symptoms:
        groups.setdefault((found.kind, _symptom(found).replace(found.where, "", 1)), []).append(found)
    return [
        (first.kind, _symptom(first) + f" The same for {listed([other.where for other in others])}." * bool(others))
        for first, *others in groups.values()
    ]


def _symptom(found: Symptom) -> str:
    text = _placed(found.where, found.description)
    step = "" if found.step is None or f"step {found.step}" in text else f"from step {found.step}"
    scope = "; ".join(filter(None, (found.when or counted(found.cells, "cell"), step)))
    return f"{text.removesuffix('.')} ({scope})."


def reproducibility(findings: Findings) -> list[str]:
    """Its summary, and the operators that torch warned of."""
    found = findings.reproducibility
    if found is None:
        plain = {True: ["Repeats matched bit for bit."], False: ["Repeats of one seed differed."], None: []}
        return plain[findings.reproducible]
    flagged = f"torch flags these as nondeterministic: {', '.join(found.operations)}."
    return [sentence(found.summary)] + [flagged] * bool(found.operations)


def next_step(step: NextStep) -> str:
    """The reason, and where there is no command to paste, what to run in words."""
    if step.command:
        return words(step.reason).rstrip(".:") + ":"
    cells = [" ".join(f"{axis}={value}" for axis, value in cell.items()) for cell in step.cells]
    return sentence(words(step.reason)) + (f" Run {'; '.join(cells)}." if cells else "")


def extent(view: SweepView) -> str:
    """What the verdict rests on."""
    if not view.cells:
        return f"{view.name}: {counted(len(view.table.runs), 'run')}" if view.table.runs else ""
    cells = view.findings.cells
    parts = [f"{counted(cells.done, 'cell')} done"]
    parts += [f"{amount:,} {name}" for name, amount in (("failed", cells.failed), ("skipped", cells.skipped)) if amount]
    reused = f"; {cells.reused:,} reused" if cells.reused else ""
    return f"{view.findings.sweep or view.name}: {', '.join(parts)}{reused}"
