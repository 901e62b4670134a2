"""The sweep to offer after a verdict on runs that orch didn't make. It never saw their command, so that is a blank."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from orchestrator.errors import InputError
from orchestrator.matrix.axes import PLACEHOLDER, canonical_axis, kind_of
from orchestrator.matrix.loading import load_matrix
from orchestrator.phrases import YOUR_SCRIPT
from orchestrator.readers.logs.folder_names import FOLDER
from orchestrator.readers.logs.gathering import SIDE
from orchestrator.records.findings import Findings, NextStep
from orchestrator.records.notes import Note
from orchestrator.records.runs import Table

_MOST_VALUES = 4  # of a culprit


def steps_after_logs(findings: Findings, table: Table) -> tuple[NextStep, ...]:
    values = {
        axis: list(dict.fromkeys(run.axes[axis] for run in table.runs if axis in run.axes)) for axis in table.axes
    }
    varied = {axis: found for axis, found in values.items() if found[1:]}
    has_sides = bool({SIDE, FOLDER} & values.keys())
    steps = [_with_command(step, {"side": ["good", "bad"]} if has_sides else varied) for step in findings.next_steps]
    if has_sides:
        steps = [
            replace(step, reason=Note("more-logs-or-a-sweep", remedy=step.reason)) if step.command else step
            for step in steps
        ]
    if findings.verdict == "diverged" and findings.culprits and not any(step.command for step in steps):
        blamed = {axis: found[:_MOST_VALUES] for axis, found in varied.items() if axis in findings.culprits}
        command = _sweep_over({"side": ["good", "bad"]} if has_sides else blamed, None)
        steps += [NextStep(reason=Note("find-the-line-in-a-sweep"), command=command)] * bool(command)
    return tuple(steps)


def _with_command(step: NextStep, axes: Mapping[str, Sequence[str]]) -> NextStep:
    return replace(step, command=_sweep_over(axes, step.seeds)) if step.seeds or step.cells else step


def _sweep_over(axes: Mapping[str, Sequence[str]], seeds: int | None) -> str | None:
    """None if orch would refuse it."""
    flags, script = [], ["--seed", "{seed}"]
    for column, values in axes.items():
        flag, arguments = _axis_for(column, values)
        flags.append(flag)
        script += arguments
    if not _is_accepted(flags, script, seeds):
        return None
    words = [word for flag in flags for word in ("--axis", flag)] + ["--seeds", str(seeds)] * bool(seeds)
    return shlex.join(["orch", "run", *words, "--", "python", YOUR_SCRIPT, *script])


def _axis_for(column: str, values: Sequence[str]) -> tuple[str, list[str]]:
    """One of orch's own axes where it takes these values, or else an argument of the script."""
    is_plain = all(re.fullmatch(r"[\w.+-]+", value) for value in values)
    listed = ",".join(values) if is_plain else json.dumps(list(values), ensure_ascii=False)
    is_own = kind_of(canonical_axis(column)) is not PLACEHOLDER
    if is_own and _is_accepted([f"{column}={listed}"], [], None):
        return f"{column}={listed}", []
    name = re.sub(r"\W+", "_", column, flags=re.ASCII).strip("_")
    axis = name if name.isidentifier() and not is_own else f"my_{name}"
    return f"{axis}={listed}", [f"--{name}", f"{{{axis}}}"]


def _is_accepted(axes: Sequence[str], arguments: Sequence[str], seeds: int | None) -> bool:
    try:
        load_matrix(None, axes=axes, seeds=str(seeds) if seeds else None, command=["python", "-c", "", *arguments])
    except InputError:
        return False
    return True
