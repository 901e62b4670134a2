"""Runs points until they can be judged, and keeps their history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.bisect.contrast import EndContrast, PointReading, Samples
from orchestrator.analysis.bisect.lab import Lab, Landmark, Stuck
from orchestrator.analysis.metrics import MISSING_DATA
from orchestrator.records.bisection import Change, Outcome, Point, Trial, Unbuildable
from orchestrator.records.notes import NOTHING, Note, quotation

Candidate = Point | Unbuildable

# A trial that still lies between the ends after so many seeds is left unclear.
MOST_SEEDS = 15
_MOST_UNCLEAR = 3


@dataclass(frozen=True)
class Ends:
    """Two points that were shown to differ. With a `landmark`, it alone judges trials, which then prove nothing."""

    good: Point
    bad: Point
    contrast: EndContrast
    evidence: Note = NOTHING
    landmark: Landmark | None = None

    @property
    def best_seed(self) -> int:
        return self.contrast.seeds(len(self.contrast.good))[0]


class Detour(Exception):
    """The first difference doesn't tell the trials' sides, so full runs must."""


class Trials:
    def __init__(self, lab: Lab, good: Point, bad: Point) -> None:
        self.lab = lab
        self.suspects: Sequence[Change] = good.changes_to(bad)
        self.warnings: list[Note] = []
        self._good, self._bad = good, bad
        self._samples: dict[Point, Samples] = {}
        self._glances: dict[tuple[Point, Point, Point], Outcome] = {}
        self._unclear: set[Point] = set()
        self._history: dict[tuple[Candidate, bool], Trial] = {}

    @property
    def history(self) -> tuple[Trial, ...]:
        return tuple(self._history.values())

    def samples(self, point: Point) -> Samples:
        return self._samples.setdefault(point, {})

    def crashed(self, point: Point) -> bool:
        return any(sample.run.failure not in (None, *MISSING_DATA) for sample in self.samples(point).values())

    def run(self, wanted: Iterable[tuple[Point, int]]) -> None:
        if missing := [(point, seed) for point, seed in dict.fromkeys(wanted) if seed not in self.samples(point)]:
            for (point, seed), sample in zip(missing, self.lab.run(missing), strict=True):
                self.samples(point)[seed] = sample

    def read(
        self, candidates: Sequence[Candidate], ends: Ends, stage: str, *, proof: bool = False
    ) -> list[PointReading]:
        """Judges by full runs, with as many seeds as each point needs."""
        if ends.landmark:
            return self.glance(candidates, ends.landmark, ends, "releases" if stage == "proof" else stage)
        while True:
            readings = {candidate: self._reading(candidate, ends, proof) for candidate in candidates}
            unclear = [p for p, reading in readings.items() if isinstance(p, Point) and reading.outcome == "unclear"]
            wanted = [(point, seed) for point in unclear for seed in self._next_seeds(point, ends, len(unclear))]
            if not wanted:
                break
            self.run(wanted)
        for candidate, reading in readings.items():
            if candidate not in (ends.good, ends.bad):
                self.record(candidate, stage, reading, ends.contrast)
        self._unclear.update(unclear)
        if len(self._unclear) > _MOST_UNCLEAR:
            raise Stuck("fault-too-small", seeds=MOST_SEEDS)
        return [readings[candidate] for candidate in candidates]

    def prove(self, good: Candidate, bad: Candidate, ends: Ends) -> list[PointReading]:
        """Reads the two sides of a boundary. They are good and bad only if they also clearly differ from each other."""
        while True:
            low, high = readings = self.read([good, bad], ends, "proof", proof=True)
            if (low.outcome, high.outcome) != ("good", "bad") or not ends.contrast.numeric or ends.landmark:
                return readings
            assert isinstance(good, Point) and isinstance(bad, Point)
            if (low.paired and high.paired) or ends.contrast.are_apart(self.samples(good), self.samples(bad)):
                return readings
            fewest = min(len(self.samples(good)), len(self.samples(bad)))
            behind = [point for point in (good, bad) if len(self.samples(point)) == fewest]
            wanted = [(point, seed) for point in behind for seed in self._next_seeds(point, ends, len(behind))]
            if not wanted:
                raise Stuck("fault-too-small", seeds=MOST_SEEDS)
            self.run(wanted)

    def glance(self, candidates: Sequence[Candidate], landmark: Landmark, ends: Ends, stage: str) -> list[PointReading]:
        """Judges at the landmark where that tells, and by full runs where it doesn't."""
        sides: dict[Candidate, Outcome] = {landmark.good: "good", landmark.bad: "bad"}
        points = [point for point in dict.fromkeys(candidates) if isinstance(point, Point) and point not in sides]
        if new := [point for point in points if (point, landmark.good, landmark.bad) not in self._glances]:
            for point, outcome in zip(new, self.lab.glance(new, landmark), strict=True):
                self._glances[point, landmark.good, landmark.bad] = outcome
                if outcome in ("good", "bad"):
                    self._note(point, replace(self._trial(point, stage, outcome), quick=True, seeds=1))
        sides |= {point: self._glances[point, landmark.good, landmark.bad] for point in points}
        rest = [candidate for candidate in candidates if sides.get(candidate) not in ("good", "bad")]
        readings = self._skipped(rest, landmark) if ends.landmark else self.read(rest, ends, stage)
        full = dict(zip(rest, readings, strict=True))
        return [full.get(candidate) or PointReading(sides[candidate]) for candidate in candidates]

    def record_part(self, point: Point, stage: str, outcome: Outcome, part: float) -> None:
        self._note(point, replace(self._trial(point, stage, outcome), seeds=1, part=part))

    def record(self, candidate: Candidate, stage: str, reading: PointReading, contrast: EndContrast | None) -> None:
        trial = replace(self._trial(candidate, stage, reading.outcome), reason=reading.reason)
        if isinstance(candidate, Point):
            samples = [sample for _, sample in sorted(self.samples(candidate).items())]
            trial = replace(trial, seeds=len(samples))
            if contrast:
                reason = trial.reason or quotation(next((each.reason for each in samples if each.run.failure), ""))
                values = tuple(map(contrast.value, samples)) if contrast.metric else ()
                trial = replace(trial, metric=contrast.metric, values=values, reason=reason)
        self._note(candidate, trial)

    def closing(self, suspects: Sequence[Change], between: int = 0) -> None:
        self.suspects = suspects
        self.lab.closing(suspects, between)

    def _skipped(self, candidates: Sequence[Candidate], landmark: Landmark) -> list[PointReading]:
        seen = [side for (_, *pair), side in self._glances.items() if pair == [landmark.good, landmark.bad]]
        if seen.count("unclear") > _MOST_UNCLEAR:
            raise Detour
        return [PointReading("unclear" if isinstance(each, Point) else "untestable") for each in candidates]

    def _reading(self, candidate: Candidate, ends: Ends, proof: bool) -> PointReading:
        if isinstance(candidate, Unbuildable):
            return PointReading("untestable", reason=quotation(candidate.reason))
        if candidate in (ends.good, ends.bad):
            return PointReading("good" if candidate == ends.good else "bad", float(candidate != ends.good), paired=True)
        return ends.contrast.read(self.samples(candidate), proof=proof)

    def _next_seeds(self, point: Point, ends: Ends, sharing: int) -> list[int]:
        """One seed first, since that often settles it. After that, idle slots are filled, up to doubling the count."""
        done, seeds = self.samples(point), ends.contrast.seeds(max(MOST_SEEDS, len(ends.contrast.good)))
        return [seed for seed in seeds if seed not in done][: max(1, min(len(done), self.lab.slots // sharing))]

    def _trial(self, candidate: Candidate, stage: str, outcome: Outcome) -> Trial:
        point = candidate if isinstance(candidate, Point) else candidate.asked
        from_good, from_bad = self._good.changes_to(point), self._bad.changes_to(point)
        if point == self._bad or (stage == "put back" and len(from_bad) <= len(from_good)):
            return Trial(stage=stage, base="bad", changes={c.name: c.bad for c in from_bad}, outcome=outcome)
        return Trial(stage=stage, base="good", changes={c.name: c.bad for c in from_good}, outcome=outcome)

    def _note(self, candidate: Candidate, trial: Trial) -> None:
        earlier = self._history.get((candidate, trial.quick))
        if earlier and (earlier.outcome, earlier.seeds) == (trial.outcome, trial.seeds):
            return
        self._history.pop((candidate, trial.quick), None)
        self._history[candidate, trial.quick] = trial
        self.lab.tried(trial)
