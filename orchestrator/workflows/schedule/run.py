"""Checks a job, then prints, installs or removes it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.errors import InputError
from orchestrator.files import write_failure
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly.matrices import read_matrices
from orchestrator.workflows.nightly.variables import read_variables
from orchestrator.workflows.schedule import cron, github, launchd, systemd
from orchestrator.workflows.schedule.jobs import ScheduledJob

SCHEDULERS = {"cron": cron, "systemd": systemd, "launchd": launchd, "github": github}


@dataclass(frozen=True)
class Scheduled:
    notes: list[str]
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
        removed = module.remove(job)
        return Scheduled(["Removed." if removed else f"These matrices weren't scheduled with {scheduler}."])
    if errors := [each.error for each in read_matrices(store, job.matrices, settings, seeds) if each.error]:
        raise InputError(errors[0])
    given = read_variables(env_file) if env_file else {}
    notes = [module.NOTE]
    if module is not github:
        _make_log_folder(store, job)
        notes += _local_notes(job, given)
    files = module.files(job)
    if action == "print":
        return Scheduled([*notes, "Nothing is scheduled yet: add --install."], files)
    places = " and ".join(module.install(job))
    return Scheduled([f"Scheduled for {job.hour:02}:{job.minute:02} every day, in {places}.", *notes], files)


def _make_log_folder(store: Store, job: ScheduledJob) -> None:
    """systemd and launchd open the log before they run anything."""
    store.create()
    try:
        job.log.parent.mkdir(exist_ok=True)
    except OSError as error:
        raise write_failure(job.log.parent, error) from error


def _local_notes(job: ScheduledJob, given: dict[str, str]) -> Iterator[str]:
    yield f"The log is {job.log}"
    if missing := [name for name in job.withheld if name not in given]:
        yield (
            f"Left out, so that no secret stands in the file: {', '.join(missing)}. "
            "Put NAME=VALUE lines in a file that only you can read, and add --env-file FILE."
        )
