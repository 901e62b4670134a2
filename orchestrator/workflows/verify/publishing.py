"""Gives a verification its next commands and its page."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.lockstep.reach import LEAST_STEPS
from orchestrator.files import write_atomically
from orchestrator.matrix.axes import WORKTREE
from orchestrator.records.findings import NextStep
from orchestrator.records.lockstep import BUDGET, TOLERANCE, Question
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell
from orchestrator.records.verification import Verification
from orchestrator.report.pages.verification import render_verification_page
from orchestrator.report.text.notes import worded
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.next_commands import without_against
from orchestrator.workflows.sweep.views import origin_of

_LONGER = 10  # times the steps


def published(result: Verification, sweep: Sweep, ran: Sequence[StoredCell], question: Question) -> Verification:
    steps = _next_steps(result, sweep.matrix, question)
    result = worded(replace(result, next_steps=steps, report=str(sweep.report_path)))
    logs = {str(stored.folder / LOG_FILE): stored.result.log_tail for stored in ran}
    page = render_verification_page(result, sweep.matrix.name, origin_of(sweep, ran), logs)
    write_atomically(sweep.report_path, page)
    return result


def _next_steps(result: Verification, matrix: Matrix, question: Question) -> tuple[NextStep, ...]:
    words = matrix.invocation
    end = words.index("--") if "--" in words else len(words)
    flags = list(words[:end])
    # The steps that were compared are no limit for a longer check, nor for a sweep.
    unlimited = _without(flags, "--set", "steps=")
    tolerance = ["--tolerance", f"{question.tolerance:g}"] * (question.tolerance != TOLERANCE)
    budget = ["--budget", f"{question.budget:g}"] * (question.budget != BUDGET)

    def step(code: str, name: str, *given: str) -> NextStep:
        command = shlex.join(["orch", name, *matrix.cluster_flags, *given, *words[end:]])
        return NextStep(reason=Note(code), command=command)

    is_cut_short = "end" not in result.phases if result.phases else result.steps >= (matrix.steps or LEAST_STEPS)
    if is_cut_short and (result.verdict == "same" or result.summary.code == "changed-code-not-run"):
        return (step("verify-for-longer", "verify", *unlimited, *tolerance, "--steps", str(_LONGER * result.steps)),)
    if result.verdict == "same":
        return (step("verify-after-changes", "verify", *flags, *tolerance, *budget),)
    again = step("verify-once-mended", "verify", *_with_the_fix(flags, matrix), *tolerance, *budget)
    is_measurable = result.verdict == "different" and not result.logs
    measure = step("see-whether-it-matters", "run", *without_against(matrix, unlimited))
    return (again, measure) if is_measurable else (again,)


def _with_the_fix(flags: list[str], matrix: Matrix) -> list[str]:
    """Two commits would differ again, since a fix is made in the working tree."""
    revisions = matrix.axes.get("revision", ())
    if len(revisions) != 2 or WORKTREE in revisions:
        return flags
    others = _without(_without(flags, "--axis", "revision="), "--set", "axes.revision=")
    return [*others, "--axis", f"revision={revisions[0]},{WORKTREE}"]


def _without(flags: Sequence[str], flag: str, start: str) -> list[str]:
    values = [at for at in range(1, len(flags)) if flags[at - 1] == flag and flags[at].startswith(start)]
    return [word for at, word in enumerate(flags) if at not in values and at + 1 not in values]
