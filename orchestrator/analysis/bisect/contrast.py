"""How a good end and a bad end differ, and which of them another point takes after."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from statistics import fmean, stdev, variance

from scipy.special import stdtrit

from orchestrator.analysis.bisect.lab import PointRun
from orchestrator.analysis.metrics import MetricRules, early_mean, final_value, outcome_metrics
from orchestrator.records.bisection import Outcome
from orchestrator.records.notes import NOTHING, Note, quotation

# A trial's runs, by seed.
Samples = dict[int, PointRun]

# The log odds that settle a trial, in the search and in a proof.
_ODDS = {False: 5.0, True: 10.0}
_FAILURE_ODDS = {False: 3.0, True: 6.0}
_CHANCE_APART = 0.0005
# A run this close to an end's run of the same seed, as a share of the gap between the ends, is a copy of it.
_COPY = 0.002
# The share of the gap within which one seed counts as being at an end.
_NEAR = 0.25


@dataclass(frozen=True)
class PointReading:
    outcome: Outcome  # unclear: more seeds might tell
    share: float | None = None  # of the way from the good end to the bad
    part_way: bool = False  # it is clearly at neither end, and `outcome` is the nearer
    paired: bool = False  # it follows that end seed for seed, so seed noise played no part
    reason: Note = NOTHING


@dataclass(frozen=True)
class EndContrast:
    metric: str | None
    aspect: str  # final, speed, non-finite or failure
    good: tuple[PointRun, ...]  # by seed
    bad: tuple[PointRun, ...]
    rules: MetricRules

    @property
    def numeric(self) -> bool:
        return self.aspect not in ("failure", "non-finite")

    @property
    def is_in_the_numbers(self) -> bool:
        """False for a crash, and for time or memory: where tensors first differ says nothing of those."""
        return self.aspect != "failure" and self.rules.describe(self.metric or "").kind != "cost"

    def value(self, sample: PointRun) -> float:
        """The run's number for the metric; NaN if it has none."""
        curve = sample.run.curves.get(self.metric or "")
        if curve is None or sample.run.failure:
            return math.nan
        return early_mean(curve) if self.aspect == "speed" else self.rules.describe(self.metric or "").value(curve)

    def seeds(self, count: int) -> list[int]:
        """The seeds to try, starting with those that tell the ends apart."""
        return sorted(range(count), key=lambda seed: not self._separates(seed))

    def read(self, samples: Samples, *, proof: bool) -> PointReading:
        return self._read_numbers(samples, proof) if self.numeric else self._read_failures(samples, proof)

    def are_apart(self, good: Samples, bad: Samples) -> bool:
        """Whether two points differ from each other as the ends do. The ends lend only their spread to this test."""
        low, high = (self._finite(list(samples.values())) for samples in (good, bad))
        groups = [values for values in (low, high, self._finite(self.good), self._finite(self.bad)) if len(values) > 1]
        freedom = sum(len(values) - 1 for values in groups)
        if not (low and high and freedom):
            return False
        spread = sum(variance(values) * (len(values) - 1) for values in groups) / freedom
        gap = (fmean(high) - fmean(low)) * math.copysign(1, self.means[1] - self.means[0])
        return bool(gap > stdtrit(freedom, 1 - _CHANCE_APART) * math.sqrt(spread / len(low) + spread / len(high)))

    @cached_property
    def means(self) -> tuple[float, float]:
        return fmean(self._finite(self.good)), fmean(self._finite(self.bad))

    @cached_property
    def deviation(self) -> float:
        spreads = [variance(values) for values in map(self._finite, (self.good, self.bad)) if len(values) > 1]
        return math.sqrt(fmean(spreads)) if spreads else 0.0

    @property
    def separation(self) -> float:
        """The gap between the ends in seed deviations; NaN if an end has no number."""
        if not self._finite(self.good) or not self._finite(self.bad):
            return math.nan
        gap = abs(self.means[1] - self.means[0])
        return gap and gap / max(self.deviation, gap * 1e-9)

    def shows_fault(self, sample: PointRun) -> bool:
        """For a fault that is a crash or a NaN. The crash must be the bad end's own, not just any."""
        if self.aspect == "failure":
            return any(_same_failure(sample, bad) for bad in self.bad)
        return not sample.run.failure and self.metric in sample.run.curves and math.isnan(self.value(sample))

    def _finite(self, samples: Sequence[PointRun]) -> list[float]:
        return [value for value in map(self.value, samples) if math.isfinite(value)]

    def _share(self, sample: PointRun) -> float:
        good, bad = self.means
        return (self.value(sample) - good) / (bad - good)

    def _separates(self, seed: int) -> bool:
        if seed >= len(self.good):
            return False
        good, bad = self.good[seed], self.bad[seed]
        if self.numeric:
            return self._share(bad) - self._share(good) > 0.5
        return self.shows_fault(bad) and not self.shows_fault(good)

    def _read_failures(self, samples: Samples, proof: bool) -> PointReading:
        odds = 0.0
        # Short of 0 and 1, since a few seeds don't show that something always happens, or never does.
        good, bad = ((sum(map(self.shows_fault, end)) + 0.1) / (len(end) + 0.2) for end in (self.good, self.bad))
        for seed, sample in samples.items():
            if self.shows_fault(sample):
                odds += math.log(bad / good)
            elif sample.run.failure or (self.aspect == "non-finite" and self.metric not in sample.run.curves):
                if not self._good_end_also_fails(sample):
                    return PointReading("untestable", reason=self._why_no_value(sample))
            elif self._separates(seed) and _same_numbers(sample, self.good[seed]):
                odds -= _FAILURE_ODDS[True]
            else:
                odds += math.log((1 - bad) / (1 - good))
        if abs(odds) < _FAILURE_ODDS[proof]:
            return PointReading("unclear")
        return PointReading("bad" if odds > 0 else "good")

    def _read_numbers(self, samples: Samples, proof: bool) -> PointReading:
        shares = {}
        for seed, sample in samples.items():
            if math.isfinite(share := self._share(sample)):
                shares[seed] = share
            elif not any(_same_lack(sample, end, self.value(end)) for end in self.good + self.bad):
                return PointReading("untestable", reason=self._why_no_value(sample))
        if not shares:
            return PointReading("unclear")
        if paired := self._paired_side(samples, shares):
            return PointReading(paired, share=float(paired == "bad"), paired=True)
        return self._nearer_end(list(shares.values()), proof)

    def _paired_side(self, samples: Samples, shares: dict[int, float]) -> Outcome | None:
        """The end whose runs these follow seed for seed. Sharing an end's random numbers takes seed noise out."""
        places = []
        for seed in filter(self._separates, shares):
            good, bad = self._share(self.good[seed]), self._share(self.bad[seed])
            places.append((shares[seed] - good) / (bad - good))
        if not places:
            return None
        side: Outcome = "bad" if fmean(places) > 0.5 else "good"
        end, other = (self.bad, self.good) if side == "bad" else (self.good, self.bad)
        if all(self._separates(seed) and self._is_copy(samples[seed], end[seed], other[seed]) for seed in shares):
            return side
        if len(places) < 3 or abs(fmean(places) - (side == "bad")) > _NEAR:
            return None
        clear = stdtrit(len(places) - 1, 0.999) * stdev(places) / math.sqrt(len(places))
        return side if abs(fmean(places) - 0.5) > clear else None

    def _is_copy(self, sample: PointRun, end: PointRun, other: PointRun) -> bool:
        return abs(self.value(sample) - self.value(end)) <= _COPY * abs(self.value(other) - self.value(end))

    def _nearer_end(self, shares: list[float], proof: bool) -> PointReading:
        count, share = len(shares), fmean(shares)
        noise = self.deviation / abs(self.means[1] - self.means[0])
        error = noise * math.sqrt(1 / count + 1 / len(self.good))
        nearer: Outcome = "bad" if share >= 0.5 else "good"
        from_nearer = min(share, 1 - share)
        if from_nearer > _NEAR and count >= 3:
            spread = max(error, stdev(shares) / math.sqrt(count))
            if from_nearer > 4 * spread:
                return PointReading(nearer, share, part_way=True)
        margin = abs(share - 0.5)
        odds_needed = _ODDS[proof] * noise**2 * (1 / count + 0.5 / len(self.good))
        enough = count >= (3 if from_nearer > _NEAR else 2 if proof else 1)
        settled = enough and margin >= max(odds_needed, _NEAR / math.sqrt(count))
        return PointReading(nearer if settled else "unclear", share)

    def _good_end_also_fails(self, sample: PointRun) -> bool:
        return any(_same_failure(sample, good) for good in self.good)

    def _why_no_value(self, sample: PointRun) -> Note:
        if sample.run.failure:
            return quotation(sample.reason or sample.run.failure)
        return Note(
            "trial-non-finite" if self.metric in sample.run.curves else "trial-lacks-metric", metric=self.metric
        )


def _same_lack(sample: PointRun, end: PointRun, end_value: float) -> bool:
    """Whether a run has no number for the same cause as a run of an end, which makes it no fault of this point."""
    return _same_failure(sample, end) if sample.run.failure else math.isnan(end_value) and not end.run.failure


def _same_failure(one: PointRun, other: PointRun) -> bool:
    if not one.run.failure or one.run.failure != other.run.failure:
        return False
    if one.run.failure != "crash":
        return True
    (kind, words), (other_kind, other_words) = _signature(one.reason), _signature(other.reason)
    return kind == other_kind and SequenceMatcher(None, words, other_words).ratio() >= 0.6


def _signature(reason: str) -> tuple[list[str], list[str]]:
    """An error's type and quoted names, which must match, and its other words, which releases reword."""
    plain = re.sub(r"\S*[/\\]\S*|0x[0-9a-f]+|\d+", " ", reason)
    kind = re.findall(r"\w*(?:Error|Exception)\b", plain)[:1] + re.findall(r"'([\w.]+)'", plain)[-1:]
    return kind, re.findall(r"\w+", re.sub(r"\w*(?:Error|Exception)\b", "", plain))


def _same_numbers(one: PointRun, other: PointRun) -> bool:
    """Whether two runs come to the same numbers, up to rounding. Runs with no numbers show nothing."""
    metrics = outcome_metrics([one.run, other.run])
    curves = [(one.run.curves.get(metric), other.run.curves.get(metric)) for metric in metrics]
    return bool(curves) and all(
        a is not None and b is not None and math.isclose(final_value(a), final_value(b), rel_tol=1e-6)
        for a, b in curves
    )
