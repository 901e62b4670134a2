"""Nights with chosen numbers, which no cell ran."""

from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.nights import Configuration, Night, SeedResult
from orchestrator.records.notes import Note
from orchestrator.report.text.notes import worded, words

STEADY = [0.50, 0.52, 0.49, 0.51, 0.48]
RESHUFFLED = [0.51, 0.48, 0.53, 0.50, 0.49]
HIGH = [0.71, 0.68, 0.73, 0.70, 0.69]
CRASH = "crash"
SKIPPED, NO_ENVIRONMENT = (words(Note(code, reason="no GPU")) for code in ("configuration-skipped", "no-environment"))


def configuration(axes=None, *, fields=None, **metrics):
    """Each metric is a list by seed, in which CRASH stands for a failed seed."""
    samples = tuple(
        SeedResult(seed=seed, failure=CRASH, reason="RuntimeError: no")
        if CRASH in values
        else SeedResult(seed=seed, values=dict(zip(metrics, values, strict=True)))
        for seed, values in enumerate(zip(*metrics.values(), strict=True))
    )
    return Configuration(axes=axes or {}, samples=samples, **(fields or {}))


def night(day, tonight, baseline=(), matrix="toy", **fields):
    return Night(
        matrix=matrix,
        id=f"202601{day:02}-020000",
        started=f"2026-01-{day:02}T02:00:00+00:00",
        judgement=worded(judge_night(baseline, tonight, Rules())),
        configurations=tuple(tonight),
        baseline="20260101-020000" if baseline else None,
        **fields,
    )
