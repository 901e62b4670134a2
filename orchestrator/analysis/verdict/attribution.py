"""From clear terms to culprits, where the design leaves more than one explanation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from orchestrator.analysis.verdict.contrasts import Factor, additive_basis, cells, centred
from orchestrator.analysis.verdict.inference import Sample
from orchestrator.analysis.verdict.layout import Array, Layout, numbered
from orchestrator.analysis.verdict.terms import Examiner, TermTest

_MOST_CANDIDATES = 14
_MOST_ADDED = 3


@dataclass(frozen=True)
class Blame:
    certain: tuple[Factor, ...] = ()
    disputed: tuple[Factor, ...] = ()  # one of these matters, and the design can't say which
    retried: tuple[TermTest, ...] = ()  # terms estimated again without the factors that play no part


def attribute(examiner: Examiner, trials: Sequence[TermTest]) -> Blame:
    """A matched comparison is proof. Any other can pick up an interaction of other axes, so rivals are sought."""
    known = _factors_in([trial for trial in trials if trial.clear and trial.matched])
    unproven = [trial for trial in trials if trial.clear and not trial.matched]
    if not unproven:
        return Blame(known)
    candidates = [factor for factor in _factors_in(trials) + tuple(examiner.factors) if factor not in known]
    explanations = _explanations(examiner.scaled, known, list(dict.fromkeys(candidates))[:_MOST_CANDIDATES])
    if explanations:
        retried = examiner.examine_within([factor for factor in examiner.factors if factor in explanations[0]])
        shown = _factors_in([trial for trial in retried if trial.clear])
        agreed = [factor for factor in shown if all(factor in other for other in explanations)]
        rivals = [
            factor for factor in examiner.factors if 0 < sum(factor in e for e in explanations) < len(explanations)
        ]
        if known or shown:
            disputed = tuple(rivals) if set(shown) - set(agreed) else ()
            return Blame(tuple(dict.fromkeys([*known, *agreed])), disputed, tuple(retried))
    mains = _factors_in([trial for trial in unproven if len(trial.factors) == 1])
    if mains and not explanations and _is_additive(examiner.scaled, examiner.factors):
        return Blame(tuple(dict.fromkeys(known + mains)))
    return Blame(known, () if known else tuple(examiner.factors))


def _factors_in(trials: Sequence[TermTest]) -> tuple[Factor, ...]:
    return tuple(dict.fromkeys(factor for trial in trials for factor in trial.factors))


def _explanations(sample: Sample, known: tuple[Factor, ...], candidates: Sequence[Factor]) -> list[tuple[Factor, ...]]:
    """The smallest sets of factors whose levels account for the configurations' means, the simplest first."""
    size = len(sample.means)
    for added in range(0 if known else 1, _MOST_ADDED + 1):
        fitting = {}
        for extra in combinations(candidates, added):
            groups = cells([factor.codes for factor in known + extra], size)
            freedom = size - int(groups.max()) - 1
            if _is_noise(sample, centred(sample.means, groups), freedom):
                fitting[known + extra] = freedom
        # A set with a cell for each configuration fits anything: it can be a rival, but it proves nothing.
        if fitting and max(fitting.values()) >= min(added, 2):
            return sorted(fitting, key=lambda factors: -fitting[factors])
    return []


def _is_additive(sample: Sample, factors: Sequence[Factor]) -> bool:
    basis = additive_basis(tuple(sorted(factor.codes for factor in factors)), len(sample.means))
    freedom = len(sample.means) - basis.shape[1]
    separable = basis.shape[1] == 1 + sum(len(factor.labels) - 1 for factor in factors)
    return separable and freedom > 0 and _is_noise(sample, sample.means - basis @ (basis.T @ sample.means), freedom)


def _is_noise(sample: Sample, misfit: Array, freedom: int) -> bool:
    if not freedom or np.abs(misfit).max() <= 1e-9 * np.ptp(sample.means):
        return True
    error_freedom = int((sample.counts - 1).sum())
    limit = special.fdtri(freedom, error_freedom, 0.995) * sample.deviation() ** 2
    return bool(misfit**2 @ sample.counts / freedom <= limit)


def mimicking_pair(factors: Sequence[Factor], culprit: str, culprits: Sequence[str]) -> tuple[str, str] | None:
    """Two other axes whose levels settle the culprit's, as in a half fraction. No run can tell them from it."""
    own = next(factor for factor in factors if culprit in factor.axes)
    others = [factor for factor in factors if factor is not own]
    if not _settle(others, own):  # as in any full design, which spares it the search
        return None
    for one, other in combinations(others, 2):
        if not (one.name in culprits and other.name in culprits) and _settle((one, other), own):
            return one.name, other.name
    return None


def _settle(factors: Sequence[Factor], own: Factor) -> bool:
    codes, size = [factor.codes for factor in factors], len(own.codes)
    return bool(cells([*codes, own.codes], size).max() == cells(codes, size).max())


def rival_bystanders(
    layout: Layout, values: Array, suspect: str, suspects: Sequence[str], bystanders: Sequence[str]
) -> list[str]:
    """Those that varied unasked, and that leave the suspect almost nothing to explain."""
    present = ~np.isnan(values)
    scaled = values[present] / (np.abs(values[present]).max() or 1.0)

    def misfit(names: Sequence[str]) -> float:
        columns = [layout.level(name) for name in names] or [[""] * len(values)]
        groups = numbered(key for key, kept in zip(zip(*columns, strict=True), present, strict=True) if kept)
        return float((centred(scaled, groups) ** 2).sum())

    rest = [axis for axis in suspects if axis != suspect]
    explained = misfit(rest) - misfit(suspects)
    # One that is new for almost every run, such as a pod's name, would explain anything.
    plausible = [name for name in bystanders if 1 < len(set(layout.level(name))) <= len(values) / 2]
    return [name for name in plausible if misfit([*rest, name]) - misfit([*suspects, name]) < 0.05 * explained]
