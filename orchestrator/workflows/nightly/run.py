"""`orch nightly`: run each matrix afresh, judge it against its baseline, and find the cause of a regression."""

import os
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from orchestrator.analysis.nightly.changes import changes_between
from orchestrator.analysis.nightly.extra_seeds import look_again
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.analysis.nightly.status import UNJUDGED, broken_by, remarks, with_final_status
from orchestrator.errors import InputError, OrchError
from orchestrator.records.matrix import Matrix
from orchestrator.records.nights import Baseline, Night
from orchestrator.records.notes import Note, quotation, stored_note
from orchestrator.records.plain import encode
from orchestrator.records.signals import signal_of
from orchestrator.redaction import redact, redact_data, secret_values
from orchestrator.report.text.notes import worded
from orchestrator.store.baselines import Baselines
from orchestrator.store.nights import Nights
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly.accept import extended
from orchestrator.workflows.nightly.causes import Search
from orchestrator.workflows.nightly.commits import commit_of
from orchestrator.workflows.nightly.matrices import Asked
from orchestrator.workflows.nightly.measuring import measure, with_more_seeds
from orchestrator.workflows.nightly.webhook import announce
from orchestrator.workflows.sweep.run import run_sweep
from orchestrator.workflows.sweep.session import Session

_AUTO_SEEDS = 5  # a baseline can't be given more seeds later, so `seeds: auto` has nothing to decide
_NIGHTS_LOOKED_BACK = 60


def exit_status(store: Store, asked: Sequence[Asked], nights: Sequence[Night]) -> int:
    """A regression outranks a broken matrix. A matrix that worked before and can't be read now is broken."""
    if all(each.error and not Baselines(store.folder, each.name).path.exists() for each in asked):
        return InputError.status
    return signal_of(*(night.status for night in nights)).value


def run_night(session: Session, asked: Asked, budget: float) -> Night:
    """Never raises for one matrix's trouble, so that the others still run."""
    nights, now = Nights(session.store, asked.name), datetime.now(UTC)
    night = Night(
        matrix=asked.name,
        id=nights.new_id(now),
        started=now.isoformat(timespec="seconds"),
        source=str(asked.path.resolve()),
        judgement=UNJUDGED,
        error=quotation(asked.error) if asked.error else None,
    )
    if asked.error and not _has_a_history(asked, nights):
        return night
    try:
        session.store.create()
        with nights.locked():
            night = replace(night, id=nights.new_id(now))
            if asked.matrix:
                night = worded(_run(session, asked.matrix, night, nights, budget))
            nights.save(night)
            if warning := announce(nights, night):
                session.say(warning)
                night = _warned(night, [warning])
    except OrchError as error:  # the lock is taken, or the store can't be written
        return broken_by(night, quotation(str(error)))
    return night


def _has_a_history(asked: Asked, nights: Nights) -> bool:
    """A mistyped path must not write a broken night into the history of a matrix with the same file name."""
    last = nights.latest(1)
    return last[0].source == str(asked.path.resolve()) if last else asked.path.is_file()


def _run(session: Session, matrix: Matrix, night: Night, nights: Nights, budget: float) -> Night:
    began = time.monotonic()
    if matrix.auto_seeds:
        matrix = replace(matrix, seeds=matrix.seeds[:_AUTO_SEEDS], auto_seeds=False)
    rules = Rules(tolerance=matrix.tolerance, better=matrix.better, gate=matrix.gate)
    baselines, earlier = Baselines(session.store.folder, matrix.name), nights.latest(_NIGHTS_LOOKED_BACK)
    try:
        baseline = baselines.current()
        night = _in_its_history(_swept(session, matrix, night, baseline, rules), matrix, baseline, earlier)
        # What is new on a bad night may be bad too, so it waits for a better one.
        if night.status != "regressed" and not night.error and (grown := extended(baseline, night)) != baseline:
            baselines.save(grown)
    except Exception as error:
        return replace(night, judgement=UNJUDGED, error=_explain(session, error))
    if baseline and night.status == "regressed":
        nights.save(worded(night))  # the search may be long, and an interruption must not lose the verdict
        try:
            night = replace(night, causes=Search(session, matrix, night, budget).causes(baseline, earlier, rules))
        except Exception as error:
            night = _warned(night, [Note("search-failed", error=_explain(session, error))])
    return replace(night, seconds=time.monotonic() - began)


def _explain(session: Session, error: Exception) -> Note:
    if isinstance(error, OrchError):
        return quotation(redact(str(error)))
    for line in redact(traceback.format_exc()).splitlines():
        session.say(line)
    return Note("unexpected-error", kind=type(error).__name__, message=redact(str(error)))


def _swept(session: Session, matrix: Matrix, night: Night, baseline: Baseline | None, rules: Rules) -> Night:
    commit, known = commit_of(matrix), baseline.configurations if baseline else ()
    finished = run_sweep(session, matrix, kind="nightly", fresh=True)
    measured = measure(matrix, finished.cells, night.id, commit, known)
    more_seeds = partial(with_more_seeds, session, finished.sweep, matrix)
    judgement, tonight = look_again(judge_night(known, measured, rules), known, measured, more_seeds)
    night = replace(
        night,
        judgement=judgement,
        configurations=tonight,
        baseline=baseline.night if baseline else None,
        changes=changes_between(known, tonight),
        error=_redacted(finished.problem) if finished.problem else None,
        arguments=(*finished.sweep.matrix.cluster_flags, *finished.sweep.matrix.invocation),
        invoked_in=matrix.folders.commands,
        sweep=finished.sweep.id,
        report=os.path.relpath(finished.sweep.report_path, session.store.folder),
    )

    return _warned(with_final_status(night), finished.view.findings.warnings)


def _in_its_history(night: Night, matrix: Matrix, baseline: Baseline | None, earlier: Sequence[Night]) -> Night:
    last_run = next((each for each in earlier if any(ran.samples for ran in each.configurations)), None)
    fresh_changes = changes_between(last_run.configurations if last_run else (), night.configurations)
    notes = list(remarks(night, [*matrix.metrics, *matrix.gate, *matrix.better], baseline, last_run))
    if last_run and last_run.source != night.source and Path(last_run.source).is_file():
        notes.append(Note("matrix-name-shared", matrix=night.matrix, source=last_run.source))
    return _warned(replace(night, fresh_changes=fresh_changes), notes)


def _warned(night: Night, warnings: Sequence[Note]) -> Night:
    merged = tuple(dict.fromkeys(map(_redacted, [*night.judgement.warnings, *warnings])))
    return replace(night, judgement=replace(night.judgement, warnings=merged))


def _redacted(note: Note | str) -> Note:
    """Its fields are stored too, so they are masked like its words."""
    return stored_note(redact_data(encode(worded(note)), secret_values()))
