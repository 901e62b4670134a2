"""Checks a job, then prints, installs or removes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.errors import InputError
from orchestrator.files import write_failure
from orchestrator.records.notes import Note
from orchestrator.report.text.notes import worded
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly.matrices import read_matrices
from orchestrator.workflows.nightly.variables import read_variables
from orchestrator.workflows.schedule import cron, github, launchd, systemd
from orchestrator.workflows.schedule.jobs import ScheduledJob

SCHEDULERS = {"cron": cron, "systemd": systemd, "launchd": launchd, "github": github}


@dataclass(frozen=True)
class Scheduled:
    notes: tuple[Note, ...]
    files: dict[str, str] = field(default_factory=dict)


def schedule(
    job: ScheduledJob,
    scheduler: str,
    action: Literal["print", "install", "remove"],
    *,
    settings: Sequence[str] = (),
    seeds: str | None = None,
    env_file: Path | None = None,
) -> Scheduled:
    """`settings`, `seeds` and `env_file` are among the job's flags, and are checked now rather than at night."""
    module, store = SCHEDULERS[scheduler], Store()
    if action == "remove":
        note = Note("schedule-removed") if module.remove(job) else Note("not-scheduled", scheduler=scheduler)
        return worded(Scheduled((note,)))
    if errors := [each.error for each in read_matrices(store, job.matrices, settings, seeds) if each.error]:
        raise InputError(errors[0])
    given = read_variables(env_file) if env_file else {}
    notes = [Note(f"{scheduler}-advice")]
    if module is not github:
        _make_log_folder(store, job)
        notes += _local_notes(job, given)
    files = module.files(job)
    if action == "print":
        return worded(Scheduled((*notes, Note("not-installed")), files))
    done = Note("scheduled", hour=job.hour, minute=job.minute, places=module.install(job))
    return worded(Scheduled((done, *notes), files))


def _make_log_folder(store: Store, job: ScheduledJob) -> None:
    """systemd and launchd open the log before they run anything."""
    store.create()
    try:
        job.log.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_failure(job.log.parent, error) from error


def _local_notes(job: ScheduledJob, given: dict[str, str]) -> Iterator[Note]:
    yield Note("schedule-log", path=job.log)
    if missing := [name for name in job.withheld if name not in given]:
        yield Note("secrets-withheld", names=missing)
