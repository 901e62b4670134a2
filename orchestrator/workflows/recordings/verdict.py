"""`orch analyze` and `orch report` on recordings. They become a sweep of the store, with its page and MLflow runs."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.differences.caches import caches_among
from orchestrator.analysis.differences.mismatches import Caveat
from orchestrator.analysis.differences.verdicts import withdrawn
from orchestrator.analysis.recordings.lengths import cut_short, to_one_length, worth_judging
from orchestrator.analysis.recordings.likeness import carried_over
from orchestrator.analysis.verify.job_steps import as_the_job_counts, job_start
from orchestrator.errors import InputError
from orchestrator.files import digest, safe_name, write_atomically
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.recordings import AXIS
from orchestrator.records.tasks import StoredCell
from orchestrator.records.views import SweepView
from orchestrator.report.text.notes import worded
from orchestrator.store.sweeps import Entry, Store, Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.recordings.gathering import Gathered, open_recordings, trusting_nothing, unpack_all
from orchestrator.workflows.recordings.investigating import inquire, summaries_of, suspects_between
from orchestrator.workflows.recordings.next_commands import step_to_bisect, steps_for_seeds
from orchestrator.workflows.recordings.stand_ins import RecordedSession
from orchestrator.workflows.sweep.bisect_command import best_and_worst
from orchestrator.workflows.sweep.conclusions import count, draw_findings
from orchestrator.workflows.sweep.views import read_traces, spent_on, table_of, view_of


def view_recordings(
    names: Sequence[str],
    *,
    metric: str | None = None,
    tolerance: Mapping[str, float] | None = None,
    tracking_uri: str | None = None,
    store: Store | None = None,
    tracks: bool = True,
) -> SweepView:
    from orchestrator.report.pages.sweep import render_html

    gathered = open_recordings(names, as_sides=False)
    matrix = _matrix_of(gathered, metric, tolerance or {})
    with RecordedSession(gathered, tracking_uri) as session:
        session.store = store or session.store
        key = digest([[each.key for each in gathered.opened], matrix.tolerance, matrix.metric])
        sweep = session.store.open(matrix, key=key, kind="recordings", fresh=False)
        session.hold(sweep)
        try:
            unpack_all(gathered, sweep.folder / "cells")
            _list_cells(sweep, gathered)
            with trusting_nothing([each.file.path for each in gathered.opened]):
                findings = _judged(session, sweep)
        except InputError:
            if sweep.findings() is None:
                shutil.rmtree(sweep.folder, ignore_errors=True)
            raise
        traces = read_traces(gathered.cells)
        findings = replace(
            findings, sweep=sweep.id, cells=count(gathered.cells), spent=spent_on(traces, gathered.cells)
        )
        if tracks:
            findings = replace(findings, tracking_uri=session.tracker.shown_uri, experiment=matrix.name)
            for stored in gathered.cells:
                session.tracker.finished(sweep, stored)
            session.flush()  # the report links to each run
        view = view_of(sweep, gathered.cells, traces, findings)
        write_atomically(sweep.report_path, render_html(view))
        sweep.save_findings(findings, key)
        if tracks:
            session.publish(
                sweep, sweep.report_path, {"verdict": findings.verdict, "culprits": ", ".join(findings.culprits)}
            )
    return view


def _matrix_of(gathered: Gathered, metric: str | None, tolerance: Mapping[str, float]) -> Matrix:
    """It is never run. It holds the rules by which to judge, and what the page says was run."""
    first = gathered.opened[0].recording
    name = "-".join(list(dict.fromkeys(safe_name(each.label)[:20] for each in gathered.opened))[:4]) or "recordings"
    if gathered.opened[1:] and (search := next((each for each in gathered.opened if each.recording.search), None)):
        raise InputError(f"{search.file.path} is a sweep of `design: auto`. Analyse it alone, or use `orch compare`.")
    seeds = {run.seed for each in gathered.opened for run in each.recording.runs}
    matrix = Matrix(
        name=name,
        workdir=Path(),
        command=first.command,
        seeds=first.seeds or tuple(sorted(seeds)),
        auto_seeds=first.auto_seeds,
        metrics={name: None for each in gathered.opened for name in each.recording.metrics},
        metric=metric or first.metric,
        tolerance={**first.tolerance, **tolerance},
        better=first.better,
    )
    if (grid := first.search) is None:
        return matrix
    return replace(
        matrix, design="auto", axes=grid.axes, include=grid.include, exclude=grid.exclude, groups=grid.groups
    )


def _list_cells(sweep: Sweep, gathered: Gathered) -> None:
    if not gathered.cells:
        raise InputError(f"{gathered.opened[0].file.path} ends before its first whole run began. Record it again.")
    matrix = replace(sweep.matrix, repeats=1 + max(stored.cell.repeat for stored in gathered.cells))
    entries = tuple(Entry(stored.id, stored.cell) for stored in gathered.cells)
    first = gathered.opened[0].recording
    drifting, search = () if gathered.opened[1:] else first.drifting, first.search.log if first.search else None
    sweep.save(replace(sweep.manifest, matrix=matrix, entries=entries, drifting=drifting, search=search))


def _judged(session: RecordedSession, sweep: Sweep) -> Findings:
    gathered = session.gathered
    judged = worth_judging(gathered.cells)
    cells, session.traces, length = to_one_length(judged, read_traces(judged))
    findings = draw_findings(session, sweep, cells, session.traces)
    steps = [
        each
        for step in findings.next_steps
        if step.reason.code != "bisect-for-release"
        for each in steps_for_seeds(step, gathered)
    ]
    if findings.verdict == "diverged" and findings.culprits == (AXIS,):
        ends = best_and_worst(sweep.matrix, findings, table_of(cells, session.traces), [AXIS])
        steps += step_to_bisect(*(gathered.sides[label] for (label,) in ends)) if ends else []
    findings = replace(findings, next_steps=tuple(steps), recordings=summaries_of(gathered))
    caveats = [*_carried_over(gathered), *cut_short(gathered.cells, length)]
    warnings = (
        *gathered.warnings,
        *(Note("recordings-caveat", what=each.what, remedy=each.remedy) for each in caveats),
    )
    # A cache that one side found in place has its warning already, and may be the other side's work.
    caches = caches_among(cells, session.traces) if gathered.opened[1:] else ()
    caveats += [Caveat(cache.what, cache.remedy, (AXIS,)) for cache in caches if not cache.axes]
    findings = withdrawn(replace(findings, warnings=(*warnings, *findings.warnings)), caveats)
    return worded(_with_inquiry(session, findings, cells))


def _carried_over(gathered: Gathered) -> list[Caveat]:
    caveats = []
    for opened in (each for each in gathered.opened if each.recording.program):
        runs = [
            stored for stored in (*gathered.detailed_runs, *gathered.cells) if gathered.origins[stored.id][0] is opened
        ]
        caveats.append(carried_over(opened.label, [read_trace(stored.folder) for stored in runs]))
    return list(filter(None, caveats))


def _with_inquiry(session: RecordedSession, findings: Findings, cells: Sequence[StoredCell]) -> Findings:
    by_id = {stored.id: stored for stored in cells}
    if not findings.comparison:
        sides = list({session.gathered.origins[stored.id][0].label: stored for stored in cells}.values())
        suspects = suspects_between(session.gathered, (sides[0], sides[1])) if len(sides) == 2 else ()
        return replace(findings, suspects=suspects)
    pair = (by_id[findings.comparison.cells[0]], by_id[findings.comparison.cells[1]])
    explains = not findings.lost and findings.summary.code != "divergence-unverified"
    found = inquire(session, pair, explains=explains, diverged=findings.verdict == "diverged")
    comparison, answer = as_the_job_counts((found.comparison, found.answer), job_start(session.traces.values()))
    labels = [session.gathered.origins[stored.id][0].label for stored in pair]
    is_cleared = findings.verdict in ("within-noise", "identical")
    return replace(
        findings,
        comparison=comparison,
        first_difference=comparison.first_difference,
        first_bit_difference=comparison.first_bit_difference,
        explanation=answer.explanation,
        explanation_notes=answer.notes,
        next_steps=(*(() if is_cleared and not answer.notes else found.next_steps), *findings.next_steps),
        recordings=summaries_of(session.gathered, labels),
        suspects=suspects_between(session.gathered, pair) if labels[0] != labels[1] else (),
    )
