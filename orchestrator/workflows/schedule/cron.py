"""One line of the user's crontab, known by the comment at its end."""

import os
import shlex
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import write_atomically
from orchestrator.workflows.schedule.jobs import ScheduledJob, call, delete, require

_LONGEST_LINE = 990  # bytes; Debian's cron takes commands of up to 1,000


def _variables_file(job: ScheduledJob) -> Path:
    return job.store / "schedules" / f"{job.name}.sh"


def _line(job: ScheduledJob, prefix: str) -> str:
    folders = f"cd {shlex.quote(str(job.folder))} && mkdir -p {shlex.quote(str(job.log.parent))}"
    command = f"{folders} && {prefix} {shlex.join(job.command)} >> {shlex.quote(str(job.log))} 2>&1"
    escaped = command.replace("%", r"\%")  # to cron, a bare one ends the line
    return f"{job.minute} {job.hour} * * * {escaped} # {job.name}\n"


def _fits(line: str) -> bool:
    # Crons disagree on what a backslash means, except before a percent sign.
    return len(os.fsencode(line)) <= _LONGEST_LINE and "\\" not in line.replace(r"\%", "")


def files(job: ScheduledJob) -> dict[str, str]:
    """Variables that don't fit on the line go to a file in the store, which the line reads."""
    assignments = [f"{name}={shlex.quote(value)}" for name, value in job.variables.items()]
    line = _line(job, " ".join(assignments))
    if not _fits(line):
        line = _line(job, f". {shlex.quote(str(_variables_file(job)))} &&")
        if not _fits(line):
            raise InputError(
                f"cron can't take this command: it is over {_LONGEST_LINE} bytes or holds a backslash. "
                "Schedule fewer matrices at a time, shorten their paths, or use --with systemd."
            )
        write_atomically(_variables_file(job), os.fsencode("".join(f"export {each}\n" for each in assignments)))
    return {"crontab": line}


def _crontab() -> list[bytes]:
    listed = call("crontab", "-l")
    # Only "there is none" means empty: after any other failure, writing would wipe out the user's entries.
    if listed.returncode and b"no crontab" in listed.stderr.lower():
        return []
    require(listed, "Your crontab is unchanged.")
    return [line + b"\n" for line in listed.stdout.removesuffix(b"\n").split(b"\n")] if listed.stdout else []


def _rewrite(job: ScheduledJob, own: list[bytes]) -> bool:
    lines = _crontab()
    wanted = [line for line in lines if not line.rstrip().endswith(f" # {job.name}".encode())] + own
    if sorted(wanted) == sorted(lines):
        return False
    require(call("crontab", "-", given=b"".join(wanted)), "Your crontab is unchanged.")
    return True


def install(job: ScheduledJob) -> list[str]:
    _rewrite(job, [os.fsencode(files(job)["crontab"])])
    return ["your crontab"]


def remove(job: ScheduledJob) -> bool:
    removed = _rewrite(job, [])
    delete([_variables_file(job)])
    return removed
