"""What action.yml starts: `orch verify` with the action's inputs, answered in the ways that GitHub reads."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

import typer

from orchestrator.cli.commands.verify import verify
from orchestrator.errors import InputError, OrchError
from orchestrator.matrix import values
from orchestrator.records.signals import signal_of
from orchestrator.records.verification import Verification
from orchestrator.redaction import command_secrets, secret_values
from orchestrator.report.escaping import printable
from orchestrator.report.exports.annotations import annotate
from orchestrator.report.exports.verification_markdown import render_error
from orchestrator.workflows.pull_requests.job import Job
from orchestrator.yaml_tree import YamlNode

_COMMAND_FILES = ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_PATH", "GITHUB_STATE")


def main() -> int:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    files = {name: os.environ.get(name, os.devnull) for name in _COMMAND_FILES}
    os.environ.update(dict.fromkeys(_COMMAND_FILES, os.devnull))  # the script runs many times, and isn't the job
    os.environ.setdefault("ORCH_HOME", os.path.join(os.environ["RUNNER_TEMP"], "orch-store"))
    secrets = secret_values()
    outputs = {"verdict": "error", "report": "", "patch": ""}
    with _workflow_commands_off():
        try:
            job, result = _verified(secrets)
            summary, annotations = job.summary(result), list(job.annotations(result))
            patch = result.explanation and result.explanation.patch
            outputs = {"verdict": result.verdict, "report": result.report or "", "patch": patch or ""}
            status = signal_of(result.verdict).value
        except Exception as error:
            if isinstance(error, OrchError):
                message, status = str(error), error.status
            else:
                print(printable(traceback.format_exc(), secrets))
                message, status = f"orch failed with {error!r}. The job's log has the traceback.", OrchError.status
            summary, annotations = render_error(message, secrets), [annotate("error", message, secrets)]
    print(*annotations, sep="\n")
    end = token_hex(16)
    _append(files["GITHUB_STEP_SUMMARY"], summary)
    _append(files["GITHUB_OUTPUT"], "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))
    return status


def _verified(secrets: list[str]) -> tuple[Job, Verification]:
    """Adds to `secrets` those that the inputs hold."""
    command, flags = _words("command"), _words("flags")
    secrets += command_secrets([*command, *flags])
    if not command:
        raise InputError(
            "Set the input `command` to the training command, such as `python train.py`, or a matrix file."
        )
    folder = _input("working-directory") or "."
    try:
        os.chdir(folder)
    except OSError as error:
        raise InputError(f"The input `working-directory` is {folder}: {error.strerror}.") from error
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    job = Job(Path.cwd(), _input("base"), event)
    is_matrix = len(command) == 1 and command[0].endswith((".yaml", ".yml"))
    words = ["--axis", job.axis, *([*command, *flags] if is_matrix else [*flags, "--", *command])]
    sys.argv = ["orch", "verify", *words]  # where `verify` looks for the `--`
    app = typer.Typer(add_completion=False)
    app.command()(verify)
    try:
        status = typer.main.get_command(app).main(words, "orch verify", standalone_mode=False, obj=job)
    except Exception as error:
        if hasattr(error, "format_message"):  # a usage error, whose class depends on typer's release
            raise InputError(f"The input `flags`: {error.format_message()}") from error
        raise
    finally:
        secrets += job.secrets
    if job.verification is None:
        raise OrchError("orch was interrupted." if status else "Nothing was compared. Check the input `flags`.")
    return job, job.verification


def _input(name: str) -> str:
    return os.environ.pop(f"ORCH_INPUT_{name.upper().replace('-', '_')}", "").strip()


def _words(name: str) -> list[str]:
    text = _input(name)
    return list(values.command(YamlNode(text, f"The input `{name}`", Path.cwd(), quoted=True), name)) if text else []


@contextmanager
def _workflow_commands_off() -> Iterator[None]:
    """The answer quotes the script's code and output, in which the runner would obey `::error::` and the like."""
    token = token_hex(16)
    os.dup2(1, 2)  # the runner keeps the order of lines only within one pipe
    print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        print(f"\n::{token}::", flush=True)


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)


if __name__ == "__main__":
    sys.exit(main())
