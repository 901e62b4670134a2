"""A service and a timer of the user's own systemd."""

import os
from pathlib import Path

from orchestrator.files import write_atomically
from orchestrator.workflows.schedule.jobs import ScheduledJob, call, delete, require

_SERVICE = """\
[Unit]
Description=orch nightly ({name})

[Service]
Type=oneshot
WorkingDirectory={folder}
{variables}
ExecStart={command}
StandardOutput=append:{log}
StandardError=inherit
"""
_TIMER = """\
[Unit]
Description=orch nightly ({name}) at {time}

[Timer]
OnCalendar=*-*-* {time}:00
Persistent=true

[Install]
WantedBy=timers.target
"""


def _literal(text: object) -> str:
    return str(text).replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + _literal(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def files(job: ScheduledJob) -> dict[str, str]:
    program, *arguments = job.command
    service = _SERVICE.format(
        name=job.name,
        folder=_literal(job.folder),
        variables="\n".join(f"Environment={_quoted(f'{name}={value}')}" for name, value in job.variables.items()),
        command=" ".join([_quoted(program), *(_quoted(word).replace("$", "$$") for word in arguments)]),
        log=_literal(job.log),
    )
    timer = _TIMER.format(name=job.name, time=f"{job.hour:02}:{job.minute:02}")
    return {f"{job.name}.service": service, f"{job.name}.timer": timer}


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def install(job: ScheduledJob) -> list[str]:
    units = {_folder() / name: text for name, text in files(job).items()}
    for path, text in units.items():
        write_atomically(path, text)
    for words in (["daemon-reload"], ["enable", f"{job.name}.timer"], ["restart", f"{job.name}.timer"]):
        consequence = f"The units are in {_folder()}, but the timer isn't running. Log in fully, or use --with cron."
        require(call("systemctl", "--user", *words), consequence)
    return list(map(str, units))


def remove(job: ScheduledJob) -> bool:
    timer = f"{job.name}.timer"
    if not any((_folder() / name).exists() for name in files(job)):
        return False
    # These fail where the user's systemd isn't running, and then there is no timer to stop.
    call("systemctl", "--user", "disable", "--now", timer)
    delete([_folder() / name for name in (f"timers.target.wants/{timer}", *files(job))])
    call("systemctl", "--user", "daemon-reload")
    return True
