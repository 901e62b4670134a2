"""The `orch bisect` command that follows from a sweep's verdict."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from orchestrator.analysis.metrics import Metric, final_value
from orchestrator.matrix.axes import WORKTREE, environment_of
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Matrix
from orchestrator.records.package_axes import package_of
from orchestrator.records.runs import Run, Table
from orchestrator.workflows.sweep.next_commands import run_command
from orchestrator.workflows.sweep.views import rules_of

Levels = tuple[str, ...]


def is_searchable(axis: str) -> bool:
    """Whether there can be more to find between two of the axis's values."""
    return bool(package_of(axis)) or axis in ("python", "revision", "environment")


def bisect_command(matrix: Matrix, findings: Findings, table: Table) -> str | None:
    """None unless the sweep diverged along an axis of versions, revisions or environments."""
    blamed = findings.culprits or [axis for tied in findings.confounded for axis in tied]
    axes = [axis for axis in dict.fromkeys(blamed) if axis in table.axes]
    if findings.verdict != "diverged" or not any(map(is_searchable, axes)):
        return None
    ends = best_and_worst(matrix, findings, table, axes)
    if not ends or any(WORKTREE in levels for levels in ends):  # a working tree is no end of a history
        return None
    if findings.explanation and any(change.commit for change in findings.explanation.changes):
        return None
    words = []
    for flag, levels in zip(("--good", "--bad"), ends, strict=True):
        for axis, value in zip(axes, levels, strict=True):
            is_file = axis == "environment"
            words += [flag, os.path.relpath(environment_of(matrix, value)) if is_file else f"{axis}={value}"]
    return run_command(matrix, words).replace("orch run", "orch bisect", 1)


def best_and_worst(matrix: Matrix, findings: Findings, table: Table, axes: list[str]) -> tuple[Levels, Levels] | None:
    groups: dict[Levels, list[Run]] = defaultdict(list)
    for run in table.runs:
        if run.failure != "environment" and run.axes.keys() >= set(axes):
            groups[tuple(run.axes[axis] for axis in axes)].append(run)
    if len(groups) < 2 or findings.aspect in ("learners", "spikes", "spread"):  # which a search can't follow
        return None
    metric = rules_of(matrix).describe(findings.metric or "loss")
    lost = {levels: _lost_share(runs, metric.name) for levels, runs in groups.items()}
    means = {levels: _mean(runs, metric) for levels, runs in groups.items()}
    first = next(iter(means.values()))

    def badness(levels: Levels) -> float:
        if findings.aspect in ("failure", "non-finite"):
            return lost[levels]
        # Where the name doesn't say which way is better, the first values are taken as the good ones.
        return -metric.direction * means[levels] if metric.direction else abs(means[levels] - first)

    ranked = sorted((levels for levels in groups if not math.isnan(badness(levels))), key=badness)
    if len(ranked) < 2:
        return None
    worst, middle = ranked[-1], (badness(ranked[0]) + badness(ranked[-1])) / 2
    good = [levels for levels in ranked[:-1] if badness(levels) <= middle]
    # Of two axes that act together, either alone is harmless: the good end should differ in both.
    return max(good, key=lambda levels: sum(a != b for a, b in zip(levels, worst, strict=True))), worst


def _lost_share(runs: Sequence[Run], metric: str) -> float:
    return fmean(bool(r.failure) or (metric in r.curves and math.isnan(final_value(r.curves[metric]))) for r in runs)


def _mean(runs: Sequence[Run], metric: Metric) -> float:
    values = [metric.value(run.curves[metric.name]) for run in runs if metric.name in run.curves and not run.failure]
    finite = [value for value in values if math.isfinite(value)]
    return fmean(finite) if finite else math.nan
