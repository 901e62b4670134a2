"""Gives a verification its next commands and its page."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.lockstep.reach import LEAST_STEPS
from orchestrator.files import write_atomically
from orchestrator.records.findings import NextStep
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


def published(result: Verification, sweep: Sweep, ran: Sequence[StoredCell]) -> Verification:
    result = worded(replace(result, next_steps=_next_steps(result, sweep), report=str(sweep.report_path)))
    logs = {str(stored.folder / LOG_FILE): stored.result.log_tail for stored in ran}
    page = render_verification_page(result, sweep.matrix.name, origin_of(sweep, ran), logs)
    write_atomically(sweep.report_path, page)
    return result


def _next_steps(result: Verification, sweep: Sweep) -> tuple[NextStep, ...]:
    words = sweep.matrix.invocation
    end = words.index("--") if "--" in words else len(words)
    # The steps that were compared are no limit for a longer check, nor for a sweep.
    limits = [at for at in range(1, end) if words[at - 1] == "--set" and words[at].startswith("steps=")]
    flags = [word for at, word in enumerate(words[:end]) if at not in limits and at + 1 not in limits]

    def step(code: str, *start: str) -> NextStep:
        return NextStep(reason=Note(code), command=shlex.join(["orch", *start, *words[end:]]))

    is_cut_short = "end" not in result.phases if result.phases else result.steps >= (sweep.matrix.steps or LEAST_STEPS)
    if is_cut_short and (result.verdict == "same" or result.summary.code == "changed-code-not-run"):
        return (step("verify-for-longer", "verify", *flags, "--steps", str(_LONGER * result.steps)),)
    if result.verdict == "same":
        return (step("verify-after-changes", "verify", *words[:end]),)
    again = step("verify-once-mended", "verify", *words[:end])
    is_measurable = result.verdict == "different" and not result.logs
    measure = step("see-whether-it-matters", "run", *without_against(sweep.matrix, flags))
    return (again, measure) if is_measurable else (again,)
