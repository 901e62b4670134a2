"""Every axis's place in a ranking: a blamed one's from its confirmation, and the others' from the screen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.design.review import JudgedPair
from orchestrator.analysis.design.suspects import less_blamed, projected
from orchestrator.analysis.verdict.assessment import Assessment, assess
from orchestrator.analysis.verdict.contrasts import Factor, factors_of
from orchestrator.analysis.verdict.layout import Array, Layout
from orchestrator.analysis.verdict.measures import Measure
from orchestrator.analysis.verdict.variance_shares import split_variance
from orchestrator.records.findings import MetricFindings, Term

_LARGEST = 1e60


@dataclass(frozen=True)
class ScreenRanking:
    findings: MetricFindings
    unblamed: dict[str, Assessment]  # each by itself, with the blamed axes' effects taken out


def outcome_in(pair: JudgedPair, metric: str | None, aspect: str) -> MetricFindings | None:
    same = [found for found in pair.findings.metrics if (found.metric, found.aspect) == (metric, aspect)]
    return min(same, key=lambda found: found.verdict != "diverged", default=None)


def rank(layout: Layout, measure: Measure, pairs: Sequence[JudgedPair]) -> ScreenRanking:
    """`layout` holds the screen's runs alone, which weigh all values alike."""
    blamed = list(dict.fromkeys(axis for pair in pairs if pair.blames for axis in pair.axes))
    runs = np.flatnonzero(~np.isnan(measure.values))
    values = np.clip(measure.values[runs], -_LARGEST, _LARGEST)
    left = less_blamed(values, layout, blamed, runs)
    rest = [axis for axis in layout.axes if axis not in blamed and len(set(np.array(layout.level(axis))[runs])) > 1]
    spread = float(((values - values.mean()) ** 2).sum())
    part_left = min(float(left @ left) / spread, 1.0) if spread else 0.0
    own, others = _shares(projected(layout, blamed), values, runs), _shares(projected(layout, rest), left, runs)

    adjusted = np.full(len(measure.values), np.nan)
    adjusted[runs] = left + values[np.abs(values).argmin()]
    alone = replace(measure, values=adjusted, logarithms=None) if blamed else measure
    unblamed = {axis: assess(projected(layout, [axis]), alone, spend=1 / len(rest)) for axis in rest}
    terms = [_blamed_term(layout, measure, term, share, pairs) for term, share in own.items()]
    for axis, assessment in unblamed.items():
        share = sum(share / len(term[0].axes) for term, share in others.items() if _is_main(term, axis))
        term = assessment.findings.ranking[0]
        adjusted_p = term.adjusted_p and min(1.0, term.adjusted_p * len(rest))
        terms.append(replace(term, share=share * part_left, adjusted_p=adjusted_p, culprit=False, odd_level=None))

    judged = [(pair, found) for pair in pairs if (found := outcome_in(pair, measure.metric, measure.aspect))]
    guilty = [found for pair, found in judged if pair.blames and found.verdict == "diverged"]
    is_open = any(found.verdict != "within-noise" and not pair.is_quiet and not pair.blames for pair, found in judged)
    deviations = [found.seed_deviation for found in [*guilty, *(each.findings for each in unblamed.values())]]
    findings = MetricFindings(
        metric=measure.metric,
        aspect=measure.aspect,
        verdict="diverged" if guilty else "inconclusive" if is_open or not terms else "within-noise",
        culprits=tuple(dict.fromkeys(axis for found in guilty for axis in found.culprits)),
        ranking=tuple(sorted(terms, key=lambda term: -term.share)),
        noise_share=max(0.0, 1 - sum(term.share for term in terms)),
        seed_deviation=next((deviation for deviation in deviations if deviation is not None), None),
    )
    return ScreenRanking(findings, unblamed)


def _is_main(term: tuple[Factor, ...], axis: str) -> bool:
    return len(term) == 1 and axis in term[0].axes


def _shares(layout: Layout, values: Array, runs: Array) -> dict[tuple[Factor, ...], float]:
    kept, configuration = np.unique(layout.configuration[runs], return_inverse=True)
    factors = factors_of(layout, kept.tolist()) if layout.axes else []
    return split_variance(values, configuration, factors) if factors else {}


def _blamed_term(
    layout: Layout, measure: Measure, factors: tuple[Factor, ...], share: float, pairs: Sequence[JudgedPair]
) -> Term:
    name = ":".join(factor.name for factor in factors)
    screened = assess(projected(layout, [axis for factor in factors for axis in factor.axes]), measure).findings
    seen = next((term for term in screened.ranking if term.term == name), Term(term=name, share=share))
    # The screen chose these axes, so its p would flatter them.
    seen = replace(seen, share=share, p=None, adjusted_p=None, culprit=False)
    outcomes = filter(None, (outcome_in(pair, measure.metric, measure.aspect) for pair in pairs if pair.blames))
    if not (shown := [term for found in outcomes for term in found.ranking if term.term == name]):
        return replace(seen, odd_level=None)
    if len(seen.levels) > 2:
        return replace(
            shown[0], share=share, levels=seen.levels, odd_level=seen.odd_level if shown[0].culprit else None
        )
    return replace(shown[0], share=share)


def rank_cost(layout: Layout, measure: Measure) -> MetricFindings:
    """Costs steer no search, so the screen is a fair test of them. Those found are taken out, to show the next."""
    runs = np.flatnonzero(~np.isnan(measure.values))
    found: dict[str, Term] = {}
    while True:
        adjusted = measure.values.copy()
        adjusted[runs] = less_blamed(adjusted[runs], layout, list(found), runs) + adjusted[runs].mean()
        ranked = rank(layout, replace(measure, values=adjusted), [])
        clear = [one.findings.ranking[0] for axis, one in ranked.unblamed.items() if one.suspects and axis not in found]
        if not clear:
            break
        strongest = max(clear, key=lambda term: term.share)
        found[strongest.term] = strongest
    whole = rank(layout, measure, []).findings if found else ranked.findings
    later = {term.term: term for term in ranked.findings.ranking} | found
    terms = tuple(replace(later[term.term], share=term.share) for term in whole.ranking)
    verdict = "diverged" if found else whole.verdict
    deviation = ranked.findings.seed_deviation
    return replace(whole, verdict=verdict, culprits=tuple(found), ranking=terms, seed_deviation=deviation)
