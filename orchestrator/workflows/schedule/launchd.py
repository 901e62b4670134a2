"""A launch agent of the user's own, on macOS."""

import os
import plistlib
from pathlib import Path

from orchestrator.files import write_atomically
from orchestrator.workflows.schedule.jobs import ScheduledJob, call, delete, require


def files(job: ScheduledJob) -> dict[str, str]:
    agent = {
        "Label": job.name,
        "ProgramArguments": job.command,
        "WorkingDirectory": str(job.folder),
        "EnvironmentVariables": job.variables,
        "StartCalendarInterval": {"Hour": job.hour, "Minute": job.minute},
        "StandardOutPath": str(job.log),
        "StandardErrorPath": str(job.log),
    }
    return {_path(job).name: plistlib.dumps(agent).decode()}


def _path(job: ScheduledJob) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"{job.name}.plist"


def _unload(job: ScheduledJob) -> None:
    call("launchctl", "bootout", f"gui/{os.getuid()}/{job.name}")  # fails harmlessly if it isn't loaded


def install(job: ScheduledJob) -> list[str]:
    path = _path(job)
    write_atomically(path, files(job)[path.name])
    _unload(job)
    require(call("launchctl", "bootstrap", f"gui/{os.getuid()}", str(path)), f"{path} is written, but not loaded.")
    return [str(path)]


def remove(job: ScheduledJob) -> bool:
    if _path(job).exists():
        _unload(job)
    return delete([_path(job)])
