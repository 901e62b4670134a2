"""Boils a sweep's cells down to what a baseline keeps."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from orchestrator.analysis.metrics import Metric, MetricRules
from orchestrator.analysis.nightly.extra_seeds import SEEDS
from orchestrator.files import digest
from orchestrator.records.events import DiscardedPasses
from orchestrator.records.matrix import Matrix
from orchestrator.records.nights import Configuration, SeedResult
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import StoredCell
from orchestrator.redaction import command_secrets, redact, redact_variables, secret_values
from orchestrator.report.text.notes import words
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import read_traces


def measure(
    matrix: Matrix, cells: Sequence[StoredCell], night: str, commit: tuple[str, bool], known: Sequence[Configuration]
) -> list[Configuration]:
    """`commit` is what `commit_of` gave as the night began, and `known` are the baseline's configurations."""
    groups: defaultdict[tuple[tuple[str, str], ...], list[StoredCell]] = defaultdict(list)
    for stored in cells:
        groups[tuple(stored.cell.axes.items())].append(stored)
    return [_configuration(matrix, group, known, night, *commit) for group in groups.values()]


def with_more_seeds(
    session: Session, sweep: Sweep, matrix: Matrix, chosen: Sequence[Configuration]
) -> list[Configuration]:
    """Runs further seeds to settle a shift. One that fails is left out: the baseline never tried that seed."""
    first = max(matrix.seeds) + 1
    further = replace(matrix, seeds=tuple(range(first, first + SEEDS - len(matrix.seeds))), repeats=1)
    if not further.seeds:
        return list(chosen)
    tasks = [task for task in session.plan(further).tasks if any(task.cell.axes == each.axes for each in chosen)]
    session.say(words(Note("settling-shift", matrix=matrix.name, cells=len(tasks))))
    done = [stored for stored in session.execute(sweep, tasks) if stored.result.status == "done"]
    session.publish(sweep, sweep.report_path)
    traces = read_traces(done)

    def extra(each: Configuration) -> list[SeedResult]:
        return [_sample(matrix, [one], traces, each) for one in done if one.cell.axes == each.axes]

    return [replace(each, samples=(*each.samples, *extra(each))) for each in chosen]


def _had_its_chance(stored: StoredCell) -> bool:
    return stored.result.status != "skipped" and stored.result.failure != "environment"


def _configuration(
    matrix: Matrix, cells: Sequence[StoredCell], known: Sequence[Configuration], night: str, commit: str, dirty: bool
) -> Configuration:
    ran = [stored for stored in cells if _had_its_chance(stored)]
    seeds = sorted({stored.cell.seed for stored in ran})
    task = next((stored.task for stored in ran if stored.task), None)
    own_revision = bool(task and task.settings.revision)
    before = next((each for each in known if each.axes == cells[0].cell.axes), None)
    traces = read_traces(ran)
    samples = tuple(_sample(matrix, [one for one in ran if one.cell.seed == seed], traces, before) for seed in seeds)
    metrics = [_metric(name, matrix, before) for sample in samples for name in sample.values]
    return Configuration(
        axes=cells[0].cell.axes,
        night=night,
        samples=samples,
        summaries={each.name: each.summary for each in metrics if each.summary != "tail-mean"},
        absent=next((_why_absent(stored) for stored in cells if not _had_its_chance(stored)), None),
        facts=_facts(matrix, ran, "" if own_revision else commit),
        packages=dict(task.environment.packages) if task else {},
        dirty=dirty and not own_revision,
        named=tuple(matrix.metrics),
        discards=any(trace.all(DiscardedPasses) for trace in traces.values()),
    )


def _why_absent(stored: StoredCell) -> Note:
    code = "configuration-skipped" if stored.result.status == "skipped" else "no-environment"
    return words(Note(code, reason=redact(str(stored.result.reason))))


def _metric(name: str, matrix: Matrix, before: Configuration | None) -> Metric:
    """A curve is summarised as it was for the baseline, or the two numbers would differ with nothing changed."""
    metric = MetricRules(better=matrix.better).describe(name)
    if before and name in before.metrics:
        return replace(metric, summary=before.summaries.get(name) or "tail-mean")
    return metric


def _sample(
    matrix: Matrix, repeats: Sequence[StoredCell], traces: Mapping[str, Trace], before: Configuration | None
) -> SeedResult:
    seed = repeats[0].cell.seed
    if failed := next((stored.result for stored in repeats if stored.result.status == "failed"), None):
        return SeedResult(seed=seed, failure=failed.failure or "crash", reason=failed.reason and redact(failed.reason))
    found = defaultdict(list)
    for stored in repeats:
        for name, curve in traces[stored.id].curves.items():
            metric = _metric(name, matrix, before)
            if metric.kind != "diagnostic" or name.removeprefix("printed_") in matrix.metrics:
                found[name].append(metric.value(curve))
    values = {metric: fmean(each) if all(map(math.isfinite, each)) else None for metric, each in found.items()}
    return SeedResult(seed=seed, values=dict(sorted(values.items(), key=lambda item: (item[0] != "loss", item[0]))))


def _facts(matrix: Matrix, ran: Sequence[StoredCell], commit: str) -> dict[str, str]:
    task = next((stored.task for stored in ran if stored.task), None)
    if task is None:
        return {}
    labels = dict.fromkeys(name for stored in ran for name in stored.result.node_labels)
    facts = {
        "python": task.environment.python,
        "commit": commit,
        "code": task.snapshot.digest,
        "command": shlex.join(matrix.command_for(task.cell.axes)),
        "resume": shlex.join(matrix.resume),
        "steps": str(matrix.steps or ""),
        "image": task.settings.image or matrix.image or "",
        **_sources(task.environment.requirements),
        **{f"inputs.{item.name}": item.digest for item in task.inputs},
        **{f"env.{name}": value for name, value in redact_variables(matrix.env).items()},
        **{f"metrics.{name}": digest(pattern, 8) for name, pattern in matrix.metrics.items() if pattern},
        "runtime": _joined(stored.result.runtime for stored in ran),
        "threads": str(task.settings.threads or task.placement.threads),
        "node": _joined(stored.result.node for stored in ran),
        **{name: _joined(stored.result.node_labels.get(name) for stored in ran) for name in labels},
    }
    secrets = secret_values(matrix.env) + command_secrets(matrix.command_words)
    return {name: redact(value, secrets) for name, value in facts.items() if value}


def _sources(lock: Iterable[str]) -> dict[str, str]:
    """A package from a git branch can change and keep its version."""
    parts = (line.partition(" @ ") for line in lock)
    return {f"source.{name}": address for name, _, address in parts if address and not address.startswith("file:")}


def _joined(values: Iterable[str | None]) -> str:
    return ", ".join(sorted({value for value in values if value}))
