import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from orchestrator.cli import options
from orchestrator.cli.matrices import matrix_from
from orchestrator.errors import InputError
from orchestrator.recording_file import is_recording
from orchestrator.records.explanations import EXPLAIN_BUDGET
from orchestrator.records.lockstep import BUDGET, TOLERANCE, Question
from orchestrator.records.matrix import Folders

if TYPE_CHECKING:
    from orchestrator.workflows.pull_requests.job import Job


def verify(
    context: typer.Context,
    words: options.Words = None,
    settings: options.Settings = None,
    axes: options.Axes = None,
    against: Annotated[
        str | None,
        typer.Option("--against", metavar="COMMAND", help="Another program, in quotes, which is taken to be right."),
    ] = None,
    resume_at: Annotated[
        int | None,
        typer.Option("--resume-at", min=1, metavar="STEP", help="Kill a run after its next checkpoint, and resume it."),
    ] = None,
    resume: Annotated[
        str | None,
        typer.Option("--resume", metavar="COMMAND", help="What goes on from a checkpoint. Default: the same command."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option("--steps", min=1, metavar="N", help="Compare this many steps, however long it takes.")
    ] = None,
    budget: Annotated[
        float, typer.Option("--budget", metavar="SECONDS", help="Without --steps: how long the first side may train.")
    ] = BUDGET,
    tolerance: Annotated[
        float, typer.Option("--tolerance", metavar="X", help="The largest relative difference that `same` may miss.")
    ] = TOLERANCE,
    as_json: options.Json = False,
    junit: options.Junit = None,
    no_explain: Annotated[bool, typer.Option("--no-explain", help="Don't replay to find the cause.")] = False,
    explain_budget: options.ExplainBudget = EXPLAIN_BUDGET,
    fresh: options.Fresh = False,
    jobs: options.Jobs = None,
    address: options.Address = None,
    wait: options.Wait = 0,
) -> None:
    """Check that a resumed, accumulated, distributed, compiled or refactored run is the same.

    It also takes two recordings. The status is 0 for same, 1 for different and 3 for inconclusive.
    """
    if words and "--" not in sys.argv and any(is_recording(word) or ".orch:" in word for word in words):
        if against is not None:
            raise InputError("--against takes a command that orch runs. Name two recordings without it: A.orch B.orch.")
        if settings or axes or resume_at or resume:
            raise InputError("--set, --axis and --resume are for runs that orch makes. Recordings take only --steps.")
        _verify_recordings(words, steps, tolerance, junit, as_json=as_json, explain=not no_explain)
    given = {"resume": resume, "steps": steps, "axes.interrupt": resume_at and f"never,{resume_at}"}
    flags = [f"{key}={value}" for key, value in given.items() if value is not None]
    matrix = matrix_from(words, [*(settings or ()), *flags], axes, None, against)
    job: Job | None = context.obj  # only the GitHub Action gives one
    if job:
        job.admit(matrix)

    from orchestrator.report.exports.formats import write_to_file
    from orchestrator.report.exports.verification_junit import render_verification
    from orchestrator.report.terminal.verification import print_rest, print_verdict, say_verdict
    from orchestrator.workflows.sweep.session import Session
    from orchestrator.workflows.verify.run import verify_matrix

    with Session(address, jobs, wait=wait, retry_failed=True, explain_budget=explain_budget) as session:
        question, announce = Question(budget=budget, tolerance=tolerance), say_verdict if as_json else print_verdict
        verification = verify_matrix(session, matrix, question, explain=not no_explain, fresh=fresh, announce=announce)
    if as_json:
        options.print_json(verification.to_dict())
    else:
        print_rest(verification, matrix.folders)
    if junit:
        write_to_file([render_verification(verification, matrix.name)], junit)
    if job:
        job.verification = verification
    options.exit_by(verification.verdict)


def _verify_recordings(
    words: list[str], steps: int | None, tolerance: float, junit: Path | None, *, as_json: bool, explain: bool
) -> NoReturn:
    from orchestrator.report.exports.formats import write_to_file
    from orchestrator.report.exports.verification_junit import render_verification
    from orchestrator.report.terminal.verification import print_rest, print_verdict
    from orchestrator.workflows.recordings.gathering import recordings_among
    from orchestrator.workflows.recordings.pairs import verify_recordings, with_about

    verification, about = verify_recordings(recordings_among(words), steps, explain=explain, tolerance=tolerance)
    if as_json:
        options.print_json(with_about(verification.to_dict(), about))
    else:
        print_verdict(verification)
        print_rest(verification, Folders(str(Path.cwd())), about)
    if junit:
        write_to_file([render_verification(verification, "recordings")], junit)
    options.exit_by(verification.verdict)


def register(app: typer.Typer) -> None:
    app.command()(verify)
