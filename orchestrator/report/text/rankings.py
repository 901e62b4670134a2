"""The phrases that every format uses for a sweep's ranking, its next steps and its extent."""

import math
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.metrics import is_cost
from orchestrator.phrases import counted, listed
from orchestrator.records.findings import Findings, MetricFindings, NextStep, Term
from orchestrator.records.views import SweepView
from orchestrator.report.text.formatting import number, numbers, percent, sentence
from orchestrator.report.text.notes import words

_YES_OR_NO = ("failure", "non-finite")
_VERDICT_ORDER = ("diverged", "inconclusive", "within-noise", "identical")


def p_value(term: Term) -> str:
    """Corrected for the number of terms and outcomes, as the verdict's is."""
    p = term.p if term.adjusted_p is None else term.adjusted_p
    if p is None or math.isnan(p):
        return ""
    return "<1e-9" if p < 1e-9 else number(p, 2)


def outcome(findings: Findings | MetricFindings) -> str:
    """What a ranking is about."""
    metric = findings.metric or "the outcome"
    phrases = {
        "speed": f"how fast {metric} moves",
        "non-finite": f"whether {metric} ends NaN or infinite",
        "failure": "whether a run fails",
        "length": "the step at which runs stop",
        "learners": f"{metric} among the runs that learn",
        "spikes": f"the summed height of {metric}'s spikes",
        "spread": f"the distance between seeds in {metric}",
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


def metric_lines(findings: Findings) -> list[str]:
    """One for each judged metric, in the order of judging, where the verdict alone doesn't speak for them all."""
    by_metric: dict[str, list[MetricFindings]] = {
        found.metric: [] for found in findings.metrics if found.aspect == "final"
    }
    for found in findings.metrics:
        if found.aspect not in ("failure", "length"):
            by_metric.setdefault(found.metric, []).append(found)
    if len(by_metric) < 2 or findings.verdict == "identical":
        return []
    return [f"{metric}: {_standing(aspects)}" for metric, aspects in by_metric.items()]


def _standing(aspects: Sequence[MetricFindings]) -> str:
    found = min(aspects, key=lambda one: (_VERDICT_ORDER.index(one.verdict), one.aspect != "final"))
    text = found.verdict + (f" by {listed(found.culprits)}" if found.culprits else "")
    text += f", in {outcome(found)}" if found.aspect != "final" else ""
    if not found.ranking:
        return f"{text}."
    term = next((term for term in found.ranking if term.culprit), found.ranking[0])
    named = replace(term, levels={f"{term.term}={level}": mean for level, mean in term.levels.items()}, odd_level=None)
    noise = f" (seed {deviation(found)})" if found.aspect == "final" and found.seed_deviation is not None else ""
    return f"{text}. {levels(named, found.aspect, most=4)}{noise}."


def _cost_ratio(found: MetricFindings) -> str:
    """Costs vary so little with the seed that even a trifling gap is clear, so its size is given."""
    means = next((list(term.levels.values()) for term in found.ranking if term.culprit and term.levels), [0.0])
    if not is_cost(found.metric) or not min(means) > 0:
        return ""
    return f" {numbers([1.0, max(means) / min(means)])[1]}-fold"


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
    search, spent = view.findings.search, view.findings.spent
    part = f"; {percent(spent.runs / search.grid_runs)} of the grid's {search.grid_runs:,}" if search and spent else ""
    return f"{view.findings.sweep or view.name}: {', '.join(parts)}{reused}{part}"
