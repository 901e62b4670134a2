"""`orch bisect`: resolve the ends, search, and write up the answer."""

import shlex
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from orchestrator.analysis.bisect.boundaries import Boundary
from orchestrator.analysis.bisect.ends import Criteria
from orchestrator.analysis.bisect.lab import Stuck
from orchestrator.analysis.bisect.search import search, with_caveats
from orchestrator.analysis.differences.unverified import caveats_among
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.files import digest, write_atomically, write_json
from orchestrator.matrix.axes import WORKTREE
from orchestrator.records.bisection import Bisection, Culprit, Side
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import NOTHING, Note, quotation, stored_note
from orchestrator.records.package_axes import package_of
from orchestrator.records.tasks import StoredCell
from orchestrator.redaction import command_secrets, redact
from orchestrator.report.pages.bisection import render_bisection
from orchestrator.report.text.notes import worded, words
from orchestrator.store import cells
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.bisect.endpoints import resolve_ends
from orchestrator.workflows.bisect.lab import SweepLab, steps_of
from orchestrator.workflows.bisect.reproduction import write_reproduction
from orchestrator.workflows.bisect.sides import BisectRequest
from orchestrator.workflows.sweep.identity import sweep_key
from orchestrator.workflows.sweep.long_jobs import start_of
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.shared_code import shared_code
from orchestrator.workflows.sweep.views import origin_of

_USUAL_SEEDS = 5


def bisect_sides(
    session: Session,
    matrix: Matrix,
    good: Side,
    bad: Side,
    *,
    budget: float | None = None,
    metric: str | None = None,
    salt: str = "",
) -> Bisection:
    """No trial starts after `budget` seconds. With a `salt`, only cells of a search with that same salt are reused."""
    return answer(session, BisectRequest(matrix, good, bad), budget=budget, metric=metric, salt=salt)


def answer(
    session: Session,
    question: BisectRequest,
    *,
    budget: float | None = None,
    metric: str | None = None,
    salt: str = "",
    fresh: bool = False,
    arguments: Sequence[str] = (),
) -> Bisection:
    """`arguments` are those after `orch bisect`, for the command that an open answer offers."""
    deadline = None if budget is None else time.monotonic() + budget
    endpoints = resolve_ends(session, question.matrix, question.good, question.bad, refresh=fresh)
    matrix = endpoints.matrix
    metric = metric or matrix.metric
    ends = [[end.axes, end.resolved and end.resolved.environment.key] for end in endpoints.ends.values()]
    sweep = _open(session, matrix, digest([ends, metric, salt]), fresh=fresh, alone=bool(salt))
    seeds = _USUAL_SEEDS if matrix.auto_seeds else len(matrix.seeds)
    criteria = Criteria(
        seeds=seeds, metric=metric, tolerance=matrix.tolerance, better=matrix.better, own=tuple(matrix.metrics)
    )
    lab = SweepLab(session, sweep, endpoints, deadline, one_by_one=criteria.is_time)
    session.say(words(Note("checking-ends", sweep=sweep.id)))
    try:
        result, boundaries = search(lab, lab.good, lab.bad, criteria)
        culprits = tuple(_described(lab, matrix, sweep, boundary) for boundary in boundaries)
    except KeyboardInterrupt:
        session.say(words(Note("search-interrupted")))
        raise
    ran = [s for s in lab.stored.values() if s.result.status != "skipped" and s.result.failure != "environment"]
    result = with_caveats(result, caveats_among(ran, {stored.id: read_trace(stored.folder) for stored in ran}))
    if result.verdict == "no-difference":
        revisions = [side.revision or WORKTREE for side in (question.good, question.bad)]
        result = with_caveats(result, islice(shared_code(matrix, list(dict.fromkeys(revisions))), 1))
    from_cells = [stored_note(warning) for stored in lab.stored.values() for warning in stored.result.warnings]
    result = replace(
        _with_counts(result, lab, sweep),
        culprits=culprits,
        summary=Note("culprits-named", culprits=culprits, mended=result.mended) if culprits else result.summary,
        first_difference=next((culprit.first_difference for culprit in culprits if culprit.first_difference), None),
        explanation=next((culprit.explanation for culprit in culprits if culprit.explanation), None),
        reproduce=culprits[0].reproduce if culprits else None,
        warnings=tuple(
            dict.fromkeys(map(words, [*result.warnings, *question.notes, *endpoints.warnings, *from_cells]))
        ),
        next_step=_next_step(result, matrix, arguments, deadline),
    )
    return _published(session, sweep, matrix, result, lab.stored.values())


def _open(session: Session, matrix: Matrix, salt: str, *, fresh: bool, alone: bool) -> Sweep:
    key = sweep_key(matrix, session.snapshot(matrix).digest, "bisect", salt)
    is_new = not session.store.generations(matrix.name, key)
    if is_new or fresh:
        session.warm_up()
    return session.open_sweep(matrix, kind="bisect", salt=salt, fresh=fresh or (alone and is_new))


def _described(lab: SweepLab, matrix: Matrix, sweep: Sweep, boundary: Boundary) -> Culprit:
    culprit, difference = boundary.culprit, None
    with suppress(Stuck):  # with no time left, the boundary stands without its first difference
        if boundary.is_in_the_numbers and (comparison := lab.comparison(boundary.good, boundary.bad, boundary.seed)):
            difference = as_the_job_counts(comparison.first_difference, start_of(lab.stored.values()))
            answer = lab.explanation(boundary.good, boundary.bad, boundary.seed)
            culprit = replace(culprit, explanation=answer.explanation, explanation_notes=answer.notes)
    if culprit.name == "revision":
        detail = quotation(lab.history.subject(culprit.first_bad)) if culprit.first_bad else Note("uncommitted")
    else:
        detail = Note("yanked") if lab.releases.is_yanked(culprit.name, culprit.first_bad) else NOTHING
    pin = lab.mixer.conda_pin(boundary.good, culprit.name) or _pin(culprit)
    path = write_reproduction(lab, matrix, boundary, sweep.folder / "reproduce")
    return replace(culprit, first_difference=difference, pin=pin, detail=detail, reproduce=str(path))


def _pin(culprit: Culprit) -> str | None:
    if culprit.last_good is None:
        return None
    if package := package_of(culprit.name):
        version, _, address = culprit.last_good.partition(" @ ")
        return f"{package} @ {address}" if address else f"{package}=={version}"
    return f"{culprit.name.removeprefix('env.')}={culprit.last_good}"


def _with_counts(result: Bisection, lab: SweepLab, sweep: Sweep) -> Bisection:
    """Replays count too, so all of the sweep's cells are read."""
    finished = (cells.load(sweep.cell_folder(cell_id)) for cell_id in sweep.cell_ids())
    ran = [stored for stored in finished if stored and stored.result.failure != "environment"]
    return replace(
        result,
        runs=len(ran),
        steps=sum(steps_of(read_trace(stored.folder)) for stored in ran),
        full_run_steps=lab.full_run_steps,
        reused=sum(stored.reused for stored in lab.stored.values()),
    )


def _next_step(result: Bisection, matrix: Matrix, arguments: Sequence[str], deadline: float | None) -> str | None:
    """The same command, where more time or more seeds would take it further."""
    out_of_time = deadline is not None and time.monotonic() >= deadline and not result.mended
    if not arguments or result.verdict == "no-difference" or not (out_of_time or result.seeds):
        return None
    end = arguments.index("--") if "--" in arguments else len(arguments)
    flags = [word for word in arguments[:end] if word != "--fresh"]
    more = ["--seeds", str(result.seeds)] if result.seeds else []
    return redact(
        shlex.join(["orch", "bisect", *flags, *more, *arguments[end:]]), command_secrets(matrix.command_words)
    )


def _published(
    session: Session, sweep: Sweep, matrix: Matrix, result: Bisection, ran: Iterable[StoredCell]
) -> Bisection:
    result = replace(
        worded(result),
        sweep=sweep.id,
        tracking_uri=session.tracker.shown_uri,
        experiment=matrix.name,
        report=str(sweep.report_path),
    )
    write_json(sweep.folder / "bisection.json", result.to_dict(), indent=2)
    write_atomically(sweep.report_path, render_bisection(result, origin_of(sweep, ran)))
    culprits = ", ".join(culprit.name for culprit in result.culprits)
    session.publish(sweep, sweep.report_path, {"verdict": result.verdict, "culprits": culprits})
    return result
