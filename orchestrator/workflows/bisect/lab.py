"""Runs the search's points as cells of one sweep."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from orchestrator.analysis.bisect.lab import Landmark, PointRun, Stuck
from orchestrator.analysis.differences.locating import only_evaluate
from orchestrator.analysis.explain.replaying import Answer
from orchestrator.environments.bisect.candidate_releases import Releases
from orchestrator.environments.bisect.mixing import ENDS, Mixer, is_version_axis
from orchestrator.environments.index.releases import UnreadableIndex
from orchestrator.execution.scheduling.placement import narrow
from orchestrator.records.bisection import ORIGIN, Change, Outcome, Point, Trial, Unbuildable
from orchestrator.records.cells import Cell
from orchestrator.records.differences import Comparison
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.report.text.bisection import closing_line, shown, trial_line
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.bisect.endpoints import Endpoints
from orchestrator.workflows.bisect.history import CommitHistory
from orchestrator.workflows.sweep.explaining import explain_pair
from orchestrator.workflows.sweep.identity import without_secrets
from orchestrator.workflows.sweep.locate import locate, side_taken, watch_until
from orchestrator.workflows.sweep.replays import Replays
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import run_of

_MOST_SLOTS = 16  # a wider search builds many environments to save hardly a round


class SweepLab:
    def __init__(
        self, session: Session, sweep: Sweep, endpoints: Endpoints, deadline: float | None, *, one_by_one: bool = False
    ) -> None:
        """`one_by_one` keeps runs that are timed from slowing each other."""
        self._session, self._sweep, self._deadline, self._one_by_one = session, sweep, deadline, one_by_one
        self._matrix, self._ends = endpoints.matrix, endpoints.ends
        good, bad = (self._ends[end] for end in ENDS)
        environments = [end.resolved.environment for end in (good, bad) if end.resolved]
        self.releases = Releases(environments, good.task.placement.nodes[0].platform)
        self.mixer = Mixer(good.resolved, bad.resolved, self.releases, session.store.resolutions)
        self.history = CommitHistory(self._matrix.workdir)
        self._secrets: dict[tuple[str, str], str] = {}
        self.good, self.bad = (self._point_of(end) for end in ENDS)
        self.stored: dict[str, StoredCell] = {}
        self.full_run_steps = 0
        self._comparisons: dict[tuple[Point, Point, int], Comparison | None] = {}
        self._pairs: dict[tuple[Point, Point, int], tuple[StoredCell, StoredCell]] = {}
        self._slowest_end = 0.0
        self._last_said = ""

    @property
    def _hang_seconds(self) -> float:
        """A release that hangs must not hold up the search for ever."""
        return 600.0 * (1 + math.ceil(20 * self._slowest_end / 600))

    @cached_property
    def slots(self) -> int:
        return 1 if self._one_by_one else min(self._session.slots(self._ends["good"].task.placement), _MOST_SLOTS)

    def move(self, base: Point, moves: Mapping[str, str | None], toward: Point) -> Point | Unbuildable:
        return self.mixer.move(base, moves, toward)

    def run(self, wanted: Sequence[tuple[Point, int]], part: float = 1.0) -> list[PointRun]:
        if part < 1:
            self._check_time()
            steps = math.ceil(part * self.full_run_steps)
            cells = self._session.execute(self._sweep, [replace(self.task(*each), steps=steps) for each in wanted])
        elif self._one_by_one:
            cells = [self._execute([each])[0] for each in wanted]
        else:
            cells = self._execute(wanted)
        traces = [Trace() if stored.result.status == "skipped" else read_trace(stored.folder) for stored in cells]
        return list(map(self._sample, cells, traces))

    def comparison(self, good: Point, bad: Point, seed: int) -> Comparison | None:
        """None for runs that the probe saw neither a step nor a model of."""
        if (good, bad, seed) not in self._comparisons:
            cells = self._execute([(good, seed), (bad, seed)])
            is_trained = all(stored.task and read_trace(stored.folder).steps for stored in cells)
            if not (is_trained or only_evaluate(Replays(self._session, self._sweep), (cells[0], cells[1]))):
                return None
            changes = good.changes_to(bad)
            # The packages that a release brings along would bury it in every sentence.
            names = [c.name for c in changes if c.good and c.bad] or [c.name for c in changes] or [ORIGIN]
            labelled = [
                replace(stored, cell=Cell({name: shown(name, point.get(name)) for name in names}, stored.cell.seed))
                for stored, point in zip(cells, (good, bad), strict=True)
            ]
            self._pairs[good, bad, seed] = (labelled[0], labelled[1])
            self._comparisons[good, bad, seed] = locate(self._session, self._sweep, *labelled)
        return self._comparisons[good, bad, seed]

    def explanation(self, good: Point, bad: Point, seed: int) -> Answer:
        if not (self._session.explains and (comparison := self.comparison(good, bad, seed))):
            return Answer()
        self._check_time()
        return explain_pair(self._session, self._sweep, self._pairs[good, bad, seed], comparison, diverged=True)

    def landmark(self, good: Point, bad: Point, seed: int) -> Landmark | None:
        is_trained = any(read_trace(stored.folder).steps for stored in self.stored.values())
        comparison = self.comparison(good, bad, seed) if is_trained else None  # else no run can be cut short
        if not comparison or not (difference := comparison.first_difference):
            return None
        return Landmark(good, bad, seed, difference, early=difference.step < self.full_run_steps / 2)

    def glance(self, points: Sequence[Point], landmark: Landmark) -> list[Outcome]:
        self._check_time()
        tasks = [self.task(point, landmark.seed) for point in (landmark.good, landmark.bad, *points)]
        good, bad, *candidates = watch_until(self._session, self._sweep, tasks, landmark.difference)
        return [side_taken(candidate, good, bad, landmark.difference) or "unclear" for candidate in candidates]

    def between(self, change: Change, base: Point) -> list[str]:
        if change.name == "revision":
            return self.history.between(change.good, change.bad)
        try:
            return self.releases.between(change) if is_version_axis(change.name) else []
        except UnreadableIndex as error:
            raise Stuck("releases-unlisted", name=change.name, error=str(error)) from error

    def inside(self, change: Change) -> list[str]:
        return self.history.merged(change.good, change.bad) if change.name == "revision" else []

    def newest(self, change: Change, base: Point) -> list[str]:
        try:
            return self.releases.newest(change, base.get("python") or "3")
        except UnreadableIndex as error:
            raise Stuck("index-unreadable", error=str(error)) from error

    def tried(self, trial: Trial) -> None:
        self._session.say(f"  {trial_line(trial)}")

    def closing(self, suspects: Sequence[Change], between: int) -> None:
        if (line := closing_line(suspects, between)) != self._last_said:
            self._session.say(line)
            self._last_said = line

    def task(self, point: Point, seed: int) -> CellTask:
        end = self._ends[self.mixer.end_of(point)]
        # Placed beside the ends, as a sweep's cells are, so that the device doesn't move with another axis.
        cells = [Cell(axes, self._seed(seed)) for axes in (self.axes(point), *(e.axes for e in self._ends.values()))]
        cell, settings, placement = self._session.place(self._matrix, cells)[0]
        environment = self.mixer.environment(point) or end.task.environment
        if settings.image:
            environment = replace(environment, key=settings.image)
        return replace(
            end.task,
            cell=without_secrets(cell),
            settings=settings,
            snapshot=self._session.snapshot(self._matrix, settings.revision),
            environment=environment,
            placement=narrow(placement, environment, settings),
            timeout=end.task.timeout or (None if point in (self.good, self.bad) else self._hang_seconds),
        )

    def axes(self, point: Point) -> dict[str, str]:
        """Those of the end that the point was made from, and whatever was changed."""
        end = self.mixer.end_of(point)
        axes: dict[str, str | None] = {**self._ends[end].axes}
        axes |= {axis: point.get(axis) for axis, value in axes.items() if value == "latest" and point.get(axis)}
        changes = (self.good if end == "good" else self.bad).changes_to(point)
        axes |= {change.name: self._secrets.get((change.name, change.bad or ""), change.bad) for change in changes}
        return {
            axis: (value or "absent").partition(" @ ")[0] if is_version_axis(axis) else value or ""
            for axis, value in axes.items()
            if value is not None or is_version_axis(axis)
        }

    def _point_of(self, end: str) -> Point:
        """Points are shown and stored, so they hold a stand-in for a secret."""
        own = without_secrets(Cell(self._ends[end].axes)).axes.items()
        self._secrets |= {(axis, value): self._ends[end].axes[axis] for axis, value in own}
        settings = {axis: value for axis, value in own if axis != ORIGIN and not is_version_axis(axis)}
        return Point.of({**settings, **self.mixer.values_of(end)})

    def _seed(self, index: int) -> int:
        """The matrix's own seeds come first, so that its stored cells are reused."""
        seeds = self._matrix.seeds
        return seeds[index] if index < len(seeds) else max(seeds) + 1 + index - len(seeds)

    def _execute(self, wanted: Sequence[tuple[Point, int]]) -> list[StoredCell]:
        self._check_time()
        cells = self._session.execute(self._sweep, [self.task(point, seed) for point, seed in wanted])
        for stored, (point, _) in zip(cells, wanted, strict=True):
            self.stored.setdefault(stored.id, stored)
            if point in (self.good, self.bad):
                self._slowest_end = max(self._slowest_end, stored.result.seconds)
        return cells

    def _sample(self, stored: StoredCell, trace: Trace) -> PointRun:
        if stored.result.status == "skipped":
            return PointRun(replace(run_of(stored, trace), failure="environment"), stored.result.reason or "")
        self.full_run_steps = max(self.full_run_steps, steps_of(trace))
        return PointRun(run_of(stored, trace), stored.result.reason or "")

    def _check_time(self) -> None:
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise Stuck("out-of-time")


def steps_of(trace: Trace) -> int:
    """Where the probe saw none, as in a script without torch, the most that a metric was printed."""
    return trace.steps or max((len(curve.steps) for curve in trace.curves.values()), default=0)
