"""When a night counts as broken, and what people should know of it beyond its comparison with the baseline."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.records.nights import Baseline, Judgement, Night
from orchestrator.records.notes import Note

UNJUDGED = Judgement(status="broken")


def broken_by(night: Night, error: Note) -> Night:
    """A regression outranks the error, and the first error a later one."""
    judgement = night.judgement if night.status == "regressed" else replace(night.judgement, status="broken")
    return replace(night, judgement=judgement, error=night.error or error)


def with_final_status(night: Night) -> Night:
    """A night with an error, or with nothing to judge, is broken unless it regressed."""
    samples = [sample for configuration in night.configurations for sample in configuration.samples]
    error = night.error
    if samples and all(sample.failure for sample in samples):
        error = error or Note("night-all-failed", reason=samples[0].reason or samples[0].failure)
    if not any(reading.gates for reading in night.judgement.readings):
        error = error or Note("night-without-metrics")
    return broken_by(night, error) if error and night.status != "regressed" else night


def remarks(night: Night, named: Iterable[str], baseline: Baseline | None, last_run: Night | None) -> Iterator[Note]:
    """`named` are the metrics that the matrix mentions."""
    known = {each.key for each in baseline.configurations} if baseline else set()
    if baseline is None and last_run and not last_run.error:
        yield Note("baseline-gone")
    if baseline and (new := [each.axes for each in night.configurations if each.key not in known and each.samples]):
        yield Note("new-configurations", configurations=new, recorded=night.status != "regressed")
    reported = [trouble.axes for trouble in night.judgement.troubles if trouble.kind == "failure"]
    for each in (each for each in night.configurations if each.axes not in reported and not night.error):
        if failed := [sample.reason for sample in each.samples if sample.failure]:
            yield Note(
                "configuration-failed", axes=each.axes, failed=len(failed), seeds=len(each.samples), reason=failed[0]
            )
        elif each.key not in known and each.samples and not each.metrics:
            yield Note("configuration-without-metrics", axes=each.axes)
    if recorded := {metric for configuration in night.configurations for metric in configuration.metrics}:
        yield from (Note("named-metric-absent", metric=name) for name in dict.fromkeys(named) if name not in recorded)
