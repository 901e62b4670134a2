"""`orch export`: a stored sweep as a recording."""

import io
import re
import tarfile
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.recorder.inputs import files_read
from orchestrator.recorder.plan import FIRST_STEPS, detailed_watch
from orchestrator.recorder.privacy import Scrubber
from orchestrator.recorder.surroundings import facts_seen, surroundings_of
from orchestrator.recorder.writing import check_target, write_recording
from orchestrator.recording_file import numerical_variables
from orchestrator.records.plain import encode
from orchestrator.records.recordings import ExportedSearch, ReadFile, RecordedEnvironment, RecordedRun, Recording
from orchestrator.records.tasks import StoredCell
from orchestrator.report.text.notes import words
from orchestrator.store.code import stored_code
from orchestrator.store.sweeps import OWN_REPORTS, Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.replays import Replays, watching
from orchestrator.workflows.sweep.session import Session

_MOST_DETAILED_RUNS = 8
# Of why a cell failed. The rest, or another line from its log, may hold data.
_NO_MESSAGE = re.compile(r"[\w.]*(Error|Exception|Interrupt|Exit)\b|exit status \d+|ended by SIG\w+")


def export(session: Session, name: str | None, out: Path, *, holds: Sequence[str], explain: bool) -> Recording:
    sweep = session.store.find(name)
    if sweep.manifest.kind in (*OWN_REPORTS, "recordings"):
        raise InputError(f"{sweep.id} is no sweep of `orch run` or `orch nightly`. `orch status` lists the others.")
    check_target(out)
    cells = [stored for stored in sweep.cells() if stored.task and stored.result.failure != "environment"]
    if not cells:
        raise InputError(f"{sweep.id} has no finished cell to export. `orch status {sweep.id}` says more.")
    with Replays(session, sweep) as replays:
        detailed_runs = _detailed_runs(session, replays, sweep, cells) if explain else []
        everything = [*cells, *detailed_runs]
        made_in = [_environment_of(stored) for stored in everything]
        distinct = [each for place, each in enumerate(made_in) if each not in made_in[:place]]
        nodes = list(dict.fromkeys(stored.result.node for stored in everything))
        runs = [
            replace(
                _run_of(stored, place, stored in detailed_runs),
                environment=distinct.index(each),
                node=f"node {nodes.index(stored.result.node) + 1}",
            )
            for place, (stored, each) in enumerate(zip(everything, made_in, strict=True))
        ]
        code = {
            file["file"]: file["digest"]
            for detailed in detailed_runs
            for file in surroundings_of(detailed.folder, "code")
        }
        matrix = sweep.matrix
        reads = [
            files_read([detailed.folder], matrix.command_words, with_values="values" in holds)
            for detailed in detailed_runs
        ]
        shared = [ReadFile(**file) for first in reads[:1] for file in first if all(file in each for each in reads)]
        recording = Recording(
            id=uuid.uuid4().hex,
            created=sweep.manifest.created,
            runs=tuple(runs),
            command=matrix.command,
            holds=tuple(holds),
            code=code,
            reads=tuple(shared),
            environments=tuple(distinct),
            metrics=tuple(matrix.metrics),
            metric=matrix.metric,
            tolerance=matrix.tolerance,
            better=matrix.better,
            drifting=sweep.manifest.drifting,
            seeds=matrix.seeds,
            auto_seeds=matrix.auto_seeds,
            search=_search_of(sweep),
        )
        scrubber = Scrubber(matrix.command_words, matrix.workdir, keeps_log="log" in holds)
        folders = {run.name: stored.folder for run, stored in zip(runs, everything, strict=True)}
        sources = _sources(sweep, cells, list(code)) if "source" in holds else {}
        write_recording(out, encode(recording), folders, scrubber, sources=sources)
        replays.discard(detailed_runs)
    return recording


def _search_of(sweep: Sweep) -> ExportedSearch | None:
    matrix, log = sweep.matrix, sweep.manifest.search
    if log is None:
        return None
    return ExportedSearch(
        log=log, axes=matrix.axes, include=matrix.include, exclude=matrix.exclude, groups=matrix.groups
    )


def _detailed_runs(session: Session, replays: Replays, sweep: Sweep, cells: Sequence[StoredCell]) -> list[StoredCell]:
    """Replays with lines and operators: of the verdict's pair, and of each configuration's first seed."""
    comparison = (findings := sweep.findings()) and findings.comparison
    compared = [stored for stored in cells if comparison and stored.id in comparison.cells]
    firsts = {tuple(stored.cell.axes.items()): stored for stored in reversed(cells)}
    chosen = list({stored.id: stored for stored in (*compared, *reversed(firsts.values()))}.values())[
        :_MOST_DETAILED_RUNS
    ]
    step = comparison.first_difference.step if comparison and comparison.first_difference else 0
    tasks = []
    for stored in chosen:
        assert stored.task
        is_late = stored in compared and step > FIRST_STEPS[1]
        watch = detailed_watch([(step - 1, step)] if is_late else [FIRST_STEPS], sorted(set(stored.cell.axes.values())))
        tasks.append(replace(watching(stored.task, watch["steps"]), watch=watch))
    detailed_runs = replays.execute(chosen, tasks, "to record their lines")
    if detailed_runs is None and replays.problem:
        session.say(f"The recording will have no lines. {words(replays.problem)}")
    return detailed_runs or []


def _environment_of(stored: StoredCell) -> RecordedEnvironment:
    assert stored.task
    environment, observed = stored.task.environment, read_trace(stored.folder).observed
    facts = {"cpu": stored.result.machine.cpu, **facts_seen(observed)}
    return RecordedEnvironment(
        python=observed.get("python") or environment.python,
        packages=environment.packages,
        facts={name: value for name, value in facts.items() if value},
        variables=numerical_variables(stored.task.settings.env),
    )


def _run_of(stored: StoredCell, place: int, is_look: bool) -> RecordedRun:
    task, result = stored.task, stored.result
    assert task
    interruption = task.settings.interruption and replace(task.settings.interruption, resume=(), values={})
    settings = replace(task.settings, env={}, values={}, environment=None, image=None, interruption=interruption)
    error = _NO_MESSAGE.match(result.reason or "")
    return RecordedRun(
        name=str(place),
        seed=stored.cell.seed,
        is_look=is_look,
        steps=task.steps,
        watch=task.watch,
        started=result.started,
        seconds=result.seconds,
        exit_code=result.exit_code,
        failure=result.failure,
        error=error[0] if error else None,
        axes=stored.cell.axes,
        repeat=stored.cell.repeat,
        settings=replace(settings, backend=task.asked_backend),
        code=task.snapshot.digest,
        runtime=result.runtime,
    )


def _sources(sweep: Sweep, cells: Sequence[StoredCell], names: Sequence[str]) -> dict[str, str]:
    """As they were when the sweep ran. Each revision has a folder of its own."""
    found = {}
    for digest, snapshot in {s.task.snapshot.digest: s.task.snapshot for s in cells if s.task}.items():
        if archive := stored_code(sweep.folder, snapshot):
            with tarfile.open(fileobj=io.BytesIO(archive)) as members:
                for member in members:
                    if member.name in names and (file := members.extractfile(member)):
                        found[f"{digest[:8]}/{member.name}"] = file.read().decode(errors="replace")
    return found
