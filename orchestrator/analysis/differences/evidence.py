"""Adds to a verdict what the probe saw: first differences, reproducibility, symptoms and caveats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from orchestrator.analysis.differences import symptoms
from orchestrator.analysis.differences.caches import caches_among
from orchestrator.analysis.differences.locating import Replayer, compare_cells, first_steps_differ
from orchestrator.analysis.differences.log_warnings import nondeterministic_operations
from orchestrator.analysis.differences.losses.last_weights import bits_differ
from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.analysis.differences.pairing import choose_pair, repeat_pairs
from orchestrator.analysis.differences.reproducibility import assess_repeats
from orchestrator.analysis.differences.scalar_gaps import find_gap_growth, gaps_by_name, marks_of
from orchestrator.analysis.differences.scope import when
from orchestrator.analysis.differences.tensors.pairs import TensorTrace
from orchestrator.analysis.differences.unverified import caveats_among, warnings_of
from orchestrator.analysis.differences.unwatched import gaps_in_watch, values_not_run
from orchestrator.analysis.differences.verdicts import limited_to_what_was_seen, quick_verdict, with_tensors, withdrawn
from orchestrator.analysis.metrics import is_cost
from orchestrator.records.cells import Cell
from orchestrator.records.differences import Comparison, Symptom
from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.runs import Curve, Run, Trace
from orchestrator.records.tasks import CellTask, StoredCell

_MOST_LOGS = 40
_QUICK_PAIRS = 6


class Prober(Replayer, Protocol):
    """A replayer that can also run a changed task, and look at one step of one run."""

    def execute(self, cells: Sequence[StoredCell], tasks: Sequence[CellTask], why: str) -> list[StoredCell] | None: ...

    def tensors_at(self, stored: StoredCell, step: int, why: str) -> TensorTrace | None: ...


def add_evidence(
    replays: Prober, cells: Sequence[StoredCell], traces: Mapping[str, Trace], runs: Sequence[Run], findings: Findings
) -> Findings:
    case = _Evidence(replays, cells, traces, runs)
    pair = choose_pair(case.runs, findings, case.differ)
    findings = case.complete(findings, pair and case.compare(*pair))
    return case.with_caveats(with_tensors(findings))


def quick_findings(
    replays: Prober, cells: Sequence[StoredCell], traces: Mapping[str, Trace], runs: Sequence[Run], whole: str | None
) -> Findings:
    """With one seed the verdict is `identical` or `inconclusive`. `whole` runs it all."""
    case = _Evidence(replays, cells, traces, runs)
    comparison = case.first_material_comparison()
    findings = quick_verdict(case.runs, traces, comparison, whole)
    return case.with_caveats(case.complete(findings, comparison), quick=True)


def without_replays(cells: Sequence[StoredCell], traces: Mapping[str, Trace], findings: Findings) -> Findings:
    """The doubts that stored cells raise by themselves hold wherever they are judged."""
    return _limited_to_what_ran(findings, cells, traces, list(caveats_among(_that_ran(cells, traces), traces)))


def _that_ran(cells: Sequence[StoredCell], traces: Mapping[str, Trace]) -> list[StoredCell]:
    return [stored for stored in cells if stored.id in traces and stored.result.failure != "environment"]


def _limited_to_what_ran(
    findings: Findings,
    cells: Sequence[StoredCell],
    traces: Mapping[str, Trace],
    caveats: Sequence[Caveat],
    *,
    quick: bool = False,
) -> Findings:
    findings = withdrawn(findings, [*caveats, *values_not_run(cells)])
    return limited_to_what_was_seen(findings, list(gaps_in_watch(_that_ran(cells, traces), traces)), quick=quick)


class _Evidence:
    """A sweep's cells that ran."""

    def __init__(
        self, replays: Prober, cells: Sequence[StoredCell], traces: Mapping[str, Trace], runs: Sequence[Run]
    ) -> None:
        self._replays, self._traces, self._all = replays, traces, cells
        self._cells = {cell.id: cell for cell in _that_ran(cells, traces)}
        self._everyone = [stored.cell for stored in self._cells.values()]
        self._differ: dict[tuple[str, str], bool] = {}
        self._marks: dict[str, dict[str, Curve]] = {}
        self.runs = [run for run in runs if run.id in self._cells]

    def differ(self, one: Run, other: Run) -> bool:
        if (one.id, other.id) not in self._differ:
            self._differ[one.id, other.id] = self._differs(one, other)
        return self._differ[one.id, other.id]

    def _differs(self, one: Run, other: Run) -> bool:
        if one.failure != other.failure or (
            one.bits != other.bits and bits_differ(self._traces[one.id], self._traces[other.id])
        ):
            return True
        for name in (one.curves.keys() & other.curves.keys()) - {"grad_norm"}:
            # Runs that a time-out cut short differ in length by chance.
            length = min(len(run.curves[name].values) for run in (one, other)) if one.failure else None
            values = [run.curves[name].values[:length] for run in (one, other)]
            if not is_cost(name) and not np.array_equal(values[0], values[1], equal_nan=True):
                return True
        mine, theirs = self._marks_of(one), self._marks_of(other)
        if all(np.array_equal(mine[name].values, theirs[name].values) for name in mine.keys() & theirs.keys()):
            return False
        return find_gap_growth(self._traces[one.id], self._traces[other.id]).first_bit is not None

    def _marks_of(self, run: Run) -> dict[str, Curve]:
        if run.id not in self._marks:
            self._marks[run.id] = marks_of(self._traces[run.id])
        return self._marks[run.id]

    def compare(self, one: Run, other: Run) -> Comparison | None:
        """None for a script without torch, in which the probe has nothing to look at."""
        if not any("torch" in self._traces[run.id].observed for run in (one, other)):
            return None
        pair = (self._cells[one.id], self._cells[other.id])
        witnesses = [stored for stored in self._cells.values() if stored.cell.seed == pair[0].cell.seed]
        return compare_cells(self._replays, pair, witnesses)

    def first_material_comparison(self) -> Comparison | None:
        """Along each axis in turn, since the first one may bring only rounding."""
        axes = dict.fromkeys(axis for run in self.runs for axis in run.axes)
        pairs = [choose_pair(self.runs, Findings(verdict="inconclusive"), self.differ)]
        pairs += [choose_pair(self.runs, Findings(verdict="diverged", culprits=(axis,)), self.differ) for axis in axes]
        distinct = list({(p[0].id, p[1].id): p for p in pairs if p and self.differ(*p)}.values())
        distinct.sort(key=self._loss_gap, reverse=True)
        distinct.sort(
            key=lambda pair: not first_steps_differ(self._replays, (self._cells[pair[0].id], self._cells[pair[1].id]))
        )
        comparisons = []
        for one, other in distinct[:_QUICK_PAIRS]:
            comparisons.append(self.compare(one, other) or self._unwatched(one, other))
            if (first := comparisons[-1].first_difference) and first.kind == "material":
                return comparisons[-1]
        return next(iter(comparisons), None)

    def _loss_gap(self, pair: tuple[Run, Run]) -> float:
        gap = gaps_by_name(self._traces[pair[0].id], self._traces[pair[1].id]).get("loss", np.zeros(0))
        return float(gap.sum() / max(len(gap), 1))

    def _unwatched(self, one: Run, other: Run) -> Comparison:
        return compare_cells(self._replays, (self._cells[one.id], self._cells[other.id]))

    def complete(self, findings: Findings, comparison: Comparison | None) -> Findings:
        findings = replace(findings, symptoms=self._symptoms(comparison))
        if comparison:
            unsteady = [note for note in comparison.notes if note.code == "replay-differs"]
            findings = replace(
                findings,
                comparison=comparison,
                first_difference=comparison.first_difference,
                first_bit_difference=comparison.first_bit_difference,
                warnings=(*findings.warnings, *unsteady),
            )
        return self._with_repeats(findings)

    def _with_repeats(self, findings: Findings) -> Findings:
        pairs = list(repeat_pairs(self.runs))
        unequal = next((pair for pair in pairs if self.differ(*pair)), None)
        first, operations = None, self._flagged_operations()
        if unequal:
            known = findings.comparison
            comparison = known if known and known.cells == (unequal[0].id, unequal[1].id) else self.compare(*unequal)
            first = comparison.first_bit_difference if comparison else None
            operations = operations or self._ask_torch(self._cells[unequal[0].id], first.step if first else None)
        if not pairs:
            flagged = [Note("nondeterministic-operations", operations=tuple(operations))] * bool(operations)
            return replace(findings, warnings=(*findings.warnings, *flagged))
        metric = "loss" if any("loss" in run.curves for run in self.runs) else findings.metric
        reproducibility = assess_repeats(self.runs, self.differ, metric, first, operations)
        return replace(findings, reproducible=unequal is None, reproducibility=reproducibility)

    def _flagged_operations(self) -> list[str]:
        strict = [
            stored
            for stored in self._cells.values()
            if self._traces[stored.id].observed.get("deterministic") or stored.result.failure == "crash"
        ]
        distinct = list({tuple(stored.cell.axes.items()): stored for stored in strict}.values())[:_MOST_LOGS]
        return list(
            dict.fromkeys(
                name for stored in distinct for name in nondeterministic_operations(self._replays.log(stored))
            )
        )

    def _ask_torch(self, stored: StoredCell, step: int | None) -> list[str]:
        """torch names such operations only in its deterministic mode, so this tries that, unless the matrix did."""
        task = stored.task
        if task is None or step is None or any(trace.observed.get("deterministic") for trace in self._traces.values()):
            return []
        strict = replace(task, settings=replace(task.settings, deterministic=True), steps=min(step + 1, 50))
        replayed = self._replays.execute([stored], [strict], "to ask torch which operations are nondeterministic")
        return nondeterministic_operations(self._replays.log(replayed[0])) if replayed else []

    def _symptoms(self, comparison: Comparison | None) -> tuple[Symptom, ...]:
        """The compared pair comes first, as its replays may already show the first non-finite value."""
        compared = comparison.cells if comparison else ()
        found: list[tuple[Cell, Symptom]] = []
        named = False
        for stored in sorted(self._cells.values(), key=lambda stored: stored.id not in compared):
            for symptom in symptoms.symptoms_of(self._traces[stored.id], stored.result):
                if symptom.kind == "non-finite" and not named and self._traces[stored.id].steps:
                    tensor_trace = self._replays.tensors_at(
                        stored, symptom.step or 0, "to find the first non-finite value"
                    )
                    symptom, named = symptoms.name_non_finite(symptom, tensor_trace) if tensor_trace else symptom, True
                found.append((stored.cell, symptom))
        return symptoms.gather(found, self._everyone)

    def with_caveats(self, findings: Findings, *, quick: bool = False) -> Findings:
        """Adds the warnings, and withdraws a verdict of no effect if some cells weren't what they were asked to be."""
        caveats = caveats_among(list(self._cells.values()), self._traces, quick=quick)
        said: dict[Note, list[Cell]] = {}
        for stored in self._cells.values():
            ranks = [self._replays.trace(stored, rank) for rank in self._replays.ranks(stored) if rank]
            for warning in warnings_of(stored, [self._traces[stored.id], *ranks]):
                said.setdefault(warning, []).append(stored.cell)
        warnings = [
            Note("cells-unverified", cells=self._scope(cells), what=caveat.what, remedy=caveat.remedy)
            for caveat, cells in caveats.items()
        ]
        warnings += [
            Note("cells-unverified", cells=self._scope([s.cell for s in one.readers]), what=one.what, remedy=one.remedy)
            for one in caches_among(list(self._cells.values()), self._traces)
            if not one.axes
        ]
        warnings += [Note("warning-in-cells", warning=each, cells=self._scope(cells)) for each, cells in said.items()]
        findings = replace(findings, warnings=tuple(dict.fromkeys([*findings.warnings, *warnings])))
        return _limited_to_what_ran(findings, self._all, self._traces, list(caveats), quick=quick)

    def _scope(self, cells: Sequence[Cell]) -> Note:
        scope = when(cells, self._everyone)
        return Note("cells-with", axes=scope) if scope.code == "axis-values" else scope
