"""The probe's `loss` only stands in for the outcome. Where an axis changes what it means, it can't blame that axis."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.differences.losses.last_weights import weights_agree
from orchestrator.analysis.differences.pairing import RunPair, differing_axes
from orchestrator.analysis.differences.scalar_gaps import gaps
from orchestrator.analysis.differences.tensors import rounding_bounds
from orchestrator.analysis.differences.tensors.pairs import TensorTrace, align
from orchestrator.analysis.metrics import final_value, is_held_out, outcome_metrics
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Run, Table, Trace

_PROBED = re.compile(r"loss(_\d)?")
_EQUAL = rounding_bounds.floor(rounding_bounds.FLOAT32)
_OTHER = 1e-3  # a relative gap between losses
_WATCHED_STEPS = 3
_MOST_REPLAYS = 3  # at the tensors, for each two values of an axis


@dataclass(frozen=True)
class Redefinition:
    """`names` are the probe's loss, and the printed metrics that follow it."""

    names: tuple[str, ...]
    axes: tuple[str, ...]


def redefinitions(
    table: Table, traces: Mapping[str, Trace], tensors: Callable[[str], TensorTrace]
) -> list[Redefinition]:
    """The losses that differ although the weights end the same, or although a step's outputs or gradients are."""
    found = []
    replays_made: Counter[tuple[object, ...]] = Counter()
    for one, other in _neighbours(table):
        mine, theirs = traces[one.id], traces[other.id]
        if not (steps := min(mine.steps, theirs.steps)):
            continue
        axes = tuple(axis for axis in differing_axes(one.axes, other.axes) if axis in table.axes)
        for name in filter(_PROBED.fullmatch, sorted(one.curves.keys() & other.curves.keys())):
            apart = gaps(one.curves[name], other.curves[name], steps)
            early = np.flatnonzero(apart[:_WATCHED_STEPS] > _OTHER)
            values = (name, *((axis, one.axes.get(axis), other.axes.get(axis)) for axis in axes))
            if apart.mean() > _OTHER and weights_agree(mine, theirs):
                found.append(Redefinition((name, *_followers(name, one, other, held_out=True)), axes))
            elif len(early) and replays_made[values] < _MOST_REPLAYS:
                replays_made[values] += 1
                if _only_loss_differs(tensors(one.id), tensors(other.id), int(early[0]), name == "loss"):
                    found.append(Redefinition((name, *_followers(name, one, other, held_out=False)), axes))
    return list(dict.fromkeys(found))


def replayed_redefinition(table: Table, findings: Findings) -> Redefinition | None:
    """One that sets in late, as when a term is warmed up, shows only as the first difference."""
    first, comparison = findings.first_difference, findings.comparison
    if findings.verdict != "diverged" or not (first and comparison and first.kind == "material" and first.distance):
        return None
    if not (first.location and first.location.role == "loss" and _PROBED.fullmatch(name := findings.metric or "")):
        return None
    one, other = (run for run in table.runs if run.id in comparison.cells)
    axes = tuple(axis for axis in differing_axes(one.axes, other.axes) if axis in table.axes)
    return Redefinition((name, *_followers(name, one, other, held_out=False)), axes)


def comparable(
    table: Table, traces: Mapping[str, Trace], found: Sequence[Redefinition], asked: str | None = None
) -> tuple[Table, Note | None]:
    """The table to judge. Runs with the same weights share one loss; otherwise it is left out, unless `asked` for."""
    if not found:
        return table, None
    names = tuple(dict.fromkeys(name for each in found for name in each.names))
    axes = tuple(dict.fromkeys(axis for each in found for axis in each.axes))
    if twins := _twins(table, traces, axes):
        runs = (
            replace(run, curves=run.curves | {name: twin.curves[name] for name in names if name in twin.curves})
            for run, twin in zip(table.runs, twins, strict=True)
        )
        return replace(table, runs=tuple(runs)), Note("same-weights-other-loss", axes=axes, names=names)
    # NaN is an outcome under any definition.
    lost = {n for run in table.runs for n in names if n in run.curves and math.isnan(final_value(run.curves[n]))}
    left_out = set(names) - lost - {asked}
    runs = (replace(run, curves={n: c for n, c in run.curves.items() if n not in left_out}) for run in table.runs)
    note = Note("loss-defined-otherwise", axes=axes, names=names, is_judged=not left_out)
    return replace(table, runs=tuple(runs)), note


def with_loss_note(findings: Findings, judged: Table, note: Note | None) -> Findings:
    """`judged` and `note` are what `comparable` gave."""
    if note is None:
        return findings
    left = [name for name in outcome_metrics(judged.runs) if not _PROBED.fullmatch(name)]
    if note.code == "same-weights-other-loss" or left or findings.verdict == "diverged":
        return replace(findings, warnings=(note, *findings.warnings))
    remedy = Note("print-another-metric")
    summary = Note("only-loss-is-incomparable", axes=note.fields["axes"])
    return replace(
        findings, verdict="inconclusive", summary=summary, evidence=remedy, next_steps=(NextStep(reason=remedy),)
    )


def _group(run: Run, table: Table, ignored: Sequence[str]) -> tuple[str | None, ...]:
    return run.seed, *(run.axes.get(axis) for axis in table.axes if axis not in ignored)


def _neighbours(table: Table) -> Iterator[RunPair]:
    """Finished runs of one seed that differ in one axis; or in several, for a run that has no such neighbour."""
    runs = [run for run in table.runs if not run.failure and not run.repeat]
    paired: set[str] = set()
    for ignored in [*((axis,) for axis in table.axes), table.axes]:
        groups = defaultdict(list)
        for run in runs:
            groups[_group(run, table, ignored)].append(run)
        for first, *others in groups.values():
            for run in others:
                if len(ignored) == 1 or not {first.id, run.id} <= paired:
                    paired |= {first.id, run.id}
                    yield first, run


def _twins(table: Table, traces: Mapping[str, Trace], axes: Sequence[str]) -> list[Run] | None:
    """For each run, the one that ends with the same weights under the first run's definition of the loss."""
    finished = [run for run in table.runs if not run.failure]
    usual = [run for run in finished if all(run.axes.get(axis) == finished[0].axes.get(axis) for axis in axes)]
    known = {(_group(run, table, axes), run.repeat): run for run in usual}
    twins = []
    for run in table.runs:
        twin = run if run.failure else known.get((_group(run, table, axes), run.repeat))
        if twin is None or not (twin is run or weights_agree(traces[run.id], traces[twin.id])):
            return None
        twins.append(twin)
    return twins


def _only_loss_differs(one: TensorTrace, other: TensorTrace, step: int, is_first_loss: bool) -> bool:
    pairs = [pair for pair in align(one, other) if pair.one.step == step and pair.one.stage != "evaluation"]
    gradients = [pair for pair in pairs if pair.one.role == "gradient"]
    size = math.hypot(*(pair.norm for pair in gradients))
    if size and math.hypot(*(pair.gap for pair in gradients)) <= _EQUAL * size:
        return True
    counts = {
        sum(entry.step == step and entry.role == "output" and entry.group == "pass" for entry in trace.records)
        for trace in (one, other)
    }
    if len(counts) > 1:
        return False  # one side saw more
    has_output = False
    for pair in pairs:
        is_equal = pair.same_bits or (pair.same_shape and pair.distance() <= _EQUAL and not pair.finiteness_differs)
        if pair.one.role in ("loss", "gradient"):
            # With no record of the loss to pair, as when it is back-propagated in parts, the gradients come next.
            if (not is_equal and pair.one.role == "loss") or (is_first_loss and pair.one.role == "gradient"):
                return has_output
        elif pair.one.role in ("input", "target", "output") and not is_equal:
            # A model may return its loss beside its outputs.
            return has_output and pair.one.role == "output" and all(t and t.size == 1 for t in pair.tensors)
        has_output = has_output or pair.one.role == "output"
    return False


def _followers(name: str, one: Run, other: Run, held_out: bool) -> list[str]:
    """The printed losses that differ by the same factor. A held-out one is an outcome, unless the weights agree."""

    def factor(metric: str) -> float:
        mine, theirs = (final_value(run.curves[metric]) for run in (one, other))
        return math.log(mine / theirs) if mine * theirs > 0 else math.nan

    printed = [each for each in one.curves if each in other.curves and not _PROBED.fullmatch(each)]
    losses = [each for each in printed if "loss" in each.lower() and (held_out or not is_held_out(each))]
    return [each for each in losses if abs(factor(each) - factor(name)) < abs(factor(name)) / 4]
