"""A plain fault for five full runs: follow the ends' first difference to a release, and only then prove it.

Each of three seeds has a job. The first runs both ends, and later the bad end with the culprit put back. The second
runs the two sides of the boundary. The third runs both ends until they separate, as a seed may just fail to learn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.bisect.boundaries import Boundary, behind
from orchestrator.analysis.bisect.contrast import EndContrast, PointReading
from orchestrator.analysis.bisect.ends import Criteria, clear_contrast, evidence_of
from orchestrator.analysis.bisect.lab import PointRun
from orchestrator.analysis.bisect.narrowing import early_landmark
from orchestrator.analysis.bisect.trials import Candidate, Ends, Trials
from orchestrator.analysis.metrics import final_value, outcome_metrics
from orchestrator.records.bisection import Outcome, Point
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve

_ENDS_SEED, _PROOF_SEED, _SHORT_SEED = 0, 1, 2
_LEAST_GAP = 0.1  # of the larger value
_LEAST_SEPARATION = 6  # seed deviations
# Runs have separated once they stay this far apart, as a share of their final gap.
_SEPARATED = 0.75
_CHECKPOINTS = 50
# A run follows another of its seed if they end within this share of the seed deviation, or else of the gap.
_OF_NOISE, _OF_GAP = 0.5, 0.002


@dataclass(frozen=True)
class Shortcut:
    """Ends that two seeds set far apart, and whose first difference alone judges trials."""

    trials: Trials
    criteria: Criteria
    ends: Ends
    part: float  # of a run, by which the ends have separated

    def prove(self, found: Sequence[Boundary]) -> tuple[Ends, list[Boundary]] | None:
        """The ends as full runs show them, and the boundaries. None if those runs leave any doubt."""
        contrast = None
        for boundary in found:
            if boundary.culprit.untested or not (contrast := self._across(boundary)):
                return None
        assert contrast
        evidence = Note("boundary-means", **evidence_of(contrast).fields, part=self.part)
        ends = Ends(self.ends.good, self.ends.bad, contrast, evidence)
        if any(behind(self.trials, ends, boundary) for boundary in found):
            return None
        for boundary in found:
            self._record(boundary.good, "proof", "good")
            self._record(boundary.bad, "proof", "bad")
        return ends, [replace(boundary, seed=_PROOF_SEED) for boundary in found]

    def is_fixed(self, put_back: Candidate, proved: Ends) -> bool:
        """Whether it follows the good end's run. Two seeds say too little of the noise to clear it otherwise."""
        if not isinstance(put_back, Point):
            return False
        self.trials.run([(put_back, _ENDS_SEED)])
        if is_fixed := _follows_the_good_end(self.trials.samples(put_back)[_ENDS_SEED], proved.contrast):
            self._record(put_back, "put back", "good")
        return is_fixed

    def with_three_seeds(self, proved: Ends) -> Ends:
        """As many as the search for another cause needs."""
        self.trials.run([(proved.good, _SHORT_SEED), (proved.bad, _SHORT_SEED)])
        good = (*proved.contrast.good[:_SHORT_SEED], self.trials.samples(proved.good)[_SHORT_SEED])
        bad = (*proved.contrast.bad[:_SHORT_SEED], self.trials.samples(proved.bad)[_SHORT_SEED])
        return replace(proved, contrast=replace(proved.contrast, good=good, bad=bad))

    def is_soon_bad(self, point: Candidate) -> bool:
        """Whether it has gone the bad end's way by the time that the ends separate."""
        if self.part == 1 or not isinstance(point, Point) or self.trials.samples(point):
            return False
        (sample,) = self.trials.lab.run([(point, _ENDS_SEED)], self.part)
        if _side(_as_far_as(sample, self.ends.contrast), sample) != "bad":
            return False
        self.trials.record_part(point, "newest", "bad", self.part)
        return True

    def _record(self, point: Point, stage: str, outcome: Outcome) -> None:
        stage = "ends" if point in (self.ends.good, self.ends.bad) else stage
        self.trials.record(point, stage, PointReading(outcome), self.ends.contrast)

    def _across(self, boundary: Boundary) -> EndContrast | None:
        """The boundary's sides count as further runs of the ends, so that a false lead widens the seed noise."""
        known = self.ends.contrast
        sides: dict[Outcome, tuple[PointRun, ...]] = {}
        points: dict[Outcome, Point] = {"bad": boundary.bad, "good": boundary.good}
        for side, point in points.items():
            self.trials.run([(point, _PROOF_SEED)])
            sample = self.trials.samples(point)[_PROOF_SEED]
            if _side(known, sample) != side:
                return None
            end = self.trials.samples(self.ends.bad if side == "bad" else self.ends.good)
            sides[side] = (end[_ENDS_SEED], sample, *([end[_SHORT_SEED]] if self.part == 1 else []))
        return clear_contrast(sides["good"], sides["bad"], replace(self.criteria, metric=known.metric))


def find_shortcut(trials: Trials, good: Point, bad: Point, criteria: Criteria) -> Shortcut | None:
    """None unless the ends have an early, material first difference, and a gap that is hard to take for seed noise."""
    if good == bad or criteria.is_cost:
        return None
    trials.run([(good, _ENDS_SEED), (bad, _ENDS_SEED)])
    contrast = _plain_gap(trials.samples(good)[_ENDS_SEED], trials.samples(bad)[_ENDS_SEED], criteria)
    if not contrast or not (landmark := early_landmark(trials, Ends(good, bad, contrast), good, bad)):
        return None
    part = _separated_by(contrast)
    wanted = [(good, _SHORT_SEED), (bad, _SHORT_SEED)]
    if part == 1:
        trials.run(wanted)
        low, high = (trials.samples(point)[seed] for point, seed in wanted)
    else:
        low, high = trials.lab.run(wanted, part)
    so_far = contrast if part == 1 else _as_far_as(low, contrast)
    if (_side(so_far, low), _side(so_far, high)) != ("good", "bad"):
        return None
    if replace(so_far, good=(*so_far.good, low), bad=(*so_far.bad, high)).separation < _LEAST_SEPARATION:
        return None
    trials.record(good, "ends", PointReading("good"), contrast)
    trials.record(bad, "ends", PointReading("bad"), contrast)
    return Shortcut(trials, criteria, Ends(good, bad, contrast, landmark=landmark), part)


def _plain_gap(good: PointRun, bad: PointRun, criteria: Criteria) -> EndContrast | None:
    """In the first metric that has one, and soon. Choosing now leaves nothing to be chosen by the other seeds."""
    plain = []
    for metric in [criteria.metric] if criteria.metric else outcome_metrics([good.run, bad.run], criteria):
        contrast = EndContrast(metric, "final", (good,), (bad,), criteria)
        low, high = contrast.value(good), contrast.value(bad)
        if abs(high - low) > max(_LEAST_GAP * max(abs(low), abs(high)), criteria.describe(metric).tolerance or 0):
            plain.append(contrast)
    return min(plain, key=lambda contrast: _separated_by(contrast) == 1, default=None)


def _separated_by(contrast: EndContrast) -> float:
    """The part of a run after which the ends' curves stay apart; 1 if that spares less than half of it."""
    good, bad = (end[_ENDS_SEED].run.curves[contrast.metric or ""] for end in (contrast.good, contrast.bad))
    length, gap = len(good.values), final_value(bad) - final_value(good)
    if length != len(bad.values) or good.redrawn or bad.redrawn:
        return 1.0
    separated = length
    for count in np.unique(np.linspace(1, length, _CHECKPOINTS).astype(int))[::-1]:
        if not (final_value(_head(bad, count)) - final_value(_head(good, count))) / gap >= _SEPARATED:
            break
        separated = int(count)
    return separated / length if 2 * separated <= length else 1.0


def _head(curve: Curve, count: int) -> Curve:
    return Curve(curve.steps[:count], curve.values[:count])


def _as_far_as(short: PointRun, contrast: EndContrast) -> EndContrast:
    """The ends as they stood where a short run stopped."""
    metric = contrast.metric or ""
    count = len(short.run.curves[metric].values) if metric in short.run.curves else 0
    good, bad = (
        (PointRun(replace(end[0].run, curves={metric: _head(end[0].run.curves[metric], count)})),)
        for end in (contrast.good, contrast.bad)
    )
    return replace(contrast, good=good, bad=bad)


def _side(contrast: EndContrast, sample: PointRun) -> Outcome:
    return contrast.read({_ENDS_SEED: sample}, proof=False).outcome if contrast.separation > 0 else "unclear"


def _follows_the_good_end(sample: PointRun, contrast: EndContrast) -> bool:
    """In every metric."""
    end = contrast.good[_ENDS_SEED]
    for metric in outcome_metrics([end.run], contrast.rules):
        each = replace(contrast, metric=metric, aspect="final")
        if math.isnan(each.separation):
            return False
        allowed = max(_OF_NOISE * each.deviation, _OF_GAP * abs(each.means[1] - each.means[0]))
        if not abs(each.value(sample) - each.value(end)) <= allowed:
            return False
    return True
