"""One measure, judged: its ranking, its culprits, and what stays open."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.verdict.attribution import Blame, attribute, rival_bystanders
from orchestrator.analysis.verdict.contrasts import Factor, factors_of
from orchestrator.analysis.verdict.inference import Estimate, Sample
from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.analysis.verdict.terms import Examiner, TermTest
from orchestrator.analysis.verdict.variance_shares import split_variance
from orchestrator.records.findings import MetricFindings, Term

POWER = 0.8
_LARGEST = 1e60  # beyond it, squares of ratios overflow


@dataclass(frozen=True)
class Assessment:
    measure: Measure
    findings: MetricFindings
    trials: tuple[TermTest, ...] = ()  # the largest share first
    confounded: tuple[tuple[str, ...], ...] = ()  # groups that hold a cause
    detectable: float | None = None
    logged: bool = False  # tested on a log scale

    @property
    def suspects(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.findings.culprits + sum(self.confounded, ())))

    @property
    def open_trials(self) -> list[TermTest]:
        """Those that could add a suspect."""
        return [
            trial
            for trial in self.trials
            if trial.open
            and (not self.suspects or any(factor.axes[0] not in self.suspects for factor in trial.factors))
        ]


def assess(layout: Layout, measure: Measure, *, bystanders: Sequence[str] = (), spend: float = 1.0) -> Assessment:
    present = ~np.isnan(measure.values)
    values = np.clip(measure.values[present], -_LARGEST, _LARGEST)
    values[np.abs(values) < 1 / _LARGEST] = 0.0
    kept, configuration = np.unique(layout.configuration[present], return_inverse=True)
    raw = Sample(values, configuration, layout.seed[present], binary=measure.is_binary)
    factors = factors_of(layout, kept.tolist())
    if measure.logarithms is None:
        logged = None if measure.aspect == "length" else _log_scale(values, configuration, layout.seed[present], raw)
    else:
        logged = Sample(measure.logarithms[present], configuration, layout.seed[present])
    shares = split_variance(values, configuration, factors)
    examiner = Examiner(measure, raw, logged, factors, spend)
    trials = examiner.examine(list(shares)) if factors else []
    blame = attribute(examiner, trials)
    by_term = {trial.factors: trial for trial in [*trials, *blame.retried]}
    culprits, confounded = _name(layout, measure, blame, bystanders)
    order = sorted(shares, key=lambda term: -shares[term])
    ranking = tuple(
        _term(term, shares[term], by_term.get(term), raw, measure, culprits)
        for term in order
        if len(term) == 1 or term in by_term or shares[term] > 0
    )
    still_open = not factors or any(trial.open for trial in trials)
    findings = MetricFindings(
        metric=measure.metric,
        aspect=measure.aspect,
        verdict="diverged" if culprits or confounded else "inconclusive" if still_open else "within-noise",
        culprits=culprits,
        ranking=ranking,
        noise_share=max(0.0, 1 - sum(shares.values())),
        seed_deviation=None if math.isnan(raw.deviation()) else raw.deviation(),
    )
    ordered = tuple(by_term[term] for term in [*order, ()] if term in by_term)
    return Assessment(measure, findings, ordered, confounded, _detectable(examiner, trials), logged is not None)


def _log_scale(values: Array, configuration: Array, seed: Array, raw: Sample) -> Sample | None:
    """Logarithms, if they fit far better: losses that blow up do so by orders of magnitude that differ by seed."""
    if values.min() <= 0 or values.max() < 10 * values.min() or not raw.deviation() > 1e-12 * values.max():
        return None
    logged = Sample(np.log(values), configuration, seed)
    if not logged.deviation() > 0:
        return None
    gain = (raw.counts - 1).sum() * (math.log(raw.deviation() / logged.deviation()) - logged.values.mean())
    return logged if gain > 2 else None


def _name(
    layout: Layout, measure: Measure, blame: Blame, bystanders: Sequence[str]
) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    """The culprits, and the groups of axes that can't be told apart."""
    groups = [factor.axes for factor in blame.certain]
    leaders = [group[0] for group in groups]
    if bystanders:
        groups = [
            (*group, *rival_bystanders(layout, measure.values, group[0], leaders, bystanders)) for group in groups
        ]
    if blame.disputed:
        groups.append(tuple(axis for factor in blame.disputed for axis in factor.axes))
    return tuple(group[0] for group in groups if len(group) == 1), tuple(group for group in groups if len(group) > 1)


def _term(
    factors: tuple[Factor, ...],
    share: float,
    trial: TermTest | None,
    raw: Sample,
    measure: Measure,
    culprits: Sequence[str],
) -> Term:
    labels = list(
        map(":".join, zip(*(map(factor.labels.__getitem__, factor.codes) for factor in factors), strict=True))
    )
    levels = _levels(labels, raw.means, trial.shown if trial and len(factors) == 1 else None)
    term = Term(term=":".join(factor.name for factor in factors), share=share, levels=levels)
    if trial is None:
        return term
    shown = trial.shown
    reach = shown.gap_errors.reach(0.05) if shown.gap_errors and trial.p is not None else None
    return replace(
        term,
        effect=shown.effect,
        interval=None if reach is None else (shown.effect - reach, shown.effect + reach),
        p=trial.p,
        adjusted_p=trial.adjusted_p,
        culprit=trial.clear and all(factor.name in culprits for factor in factors),
        odd_level=_odd_level(levels, -measure.direction) if trial.clear else None,
    )


def _levels(labels: Sequence[str], means: Array, shown: Estimate | None) -> dict[str, float]:
    """Each level's mean, adjusted for the other axes where every level can be compared."""
    names = list(dict.fromkeys(labels))
    if shown and len(names) == len(shown.coefficients) == shown.contrast.rank + 1:
        involved = shown.contrast.involved
        base = (means - shown.coefficients[shown.contrast.groups])[involved].mean()
        plain = np.bincount(shown.contrast.groups, means * involved) / np.bincount(shown.contrast.groups, involved)
        # The plain means lose no digits to a level that blew up.
        adjusted = base + shown.coefficients
        chosen = plain if np.abs(adjusted - plain).max() <= 1e-9 * np.abs(plain).max() else adjusted
        return dict(zip(names, chosen.tolist(), strict=True))
    owners = np.array(labels)
    return {name: float(means[owners == name].mean()) for name in names}


def _odd_level(levels: dict[str, float], worse: int) -> str | None:
    """The level that stands apart from all others; of two, the worse. None if they fall into larger groups."""
    ordered = sorted(levels, key=levels.__getitem__)
    if len(ordered) == 2:
        return ordered[worse > 0] if worse else list(levels)[1]
    lowest, second, last_but_one, highest = (levels[ordered[index]] for index in (0, 1, -2, -1))
    if highest - last_but_one > 1.5 * (last_but_one - lowest):
        return ordered[-1]
    return ordered[0] if second - lowest > 1.5 * (highest - second) else None


def _detectable(examiner: Examiner, trials: Sequence[TermTest]) -> float | None:
    """The effect of one axis that would be named four times in five, for the axis on which that is hardest."""
    mains = [trial for trial in trials if trial.is_main] or trials
    sizes = [
        max(examiner.threshold(trial.shown), errors.reach(examiner.alpha(trial), POWER))
        for trial in mains
        if (errors := trial.shown.gap_errors) and trial.p is not None
    ]
    return max(sizes, default=None)
