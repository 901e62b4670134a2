"""The commands to run on the other machines, and then here."""

import itertools
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from orchestrator.files import safe_name
from orchestrator.recording_file import SUFFIX
from orchestrator.records.findings import NextStep
from orchestrator.records.notes import Note
from orchestrator.records.recordings import Recording, RecordingRequest
from orchestrator.records.tasks import StoredCell
from orchestrator.redaction import MASK
from orchestrator.store.recordings import OpenRecording
from orchestrator.workflows.recordings.gathering import Gathered


def steps_for(request: RecordingRequest, gathered: Gathered, cells: Sequence[StoredCell], then: str) -> list[NextStep]:
    """`then` is the command of orch's that takes the new recordings."""
    sides = [gathered.origins[stored.id][0] for stored in cells]
    if exported := next((side for side in sides if side.recording.program is None), None):
        code = "export-with-values" if request.with_values else "look-where-exported"
        return [NextStep(reason=Note(code, label=exported.label))]
    files = [str(side.file.path) for side in sides]
    steps: list[NextStep] = []
    for number in request.sides:
        side, files[number] = sides[number], _next_name(sides[number], files)
        cap, watched = gathered.origins[cells[number].id][1].steps, ",".join(f"{a}-{b}" for a, b in request.windows)
        flags = ["--seed", str(cells[number].cell.seed)]
        flags += ["--watch", watched] if watched else ["--steps", str(cap)] * bool(cap)
        if request.in_lockstep:
            flags = ["--follow", files[0]] if number else [*flags, "--lead"]
        flags += [
            word
            for orders in request.orders[number]
            for word in ("--orders", json.dumps(orders, separators=(",", ":")))
        ]
        flags += ["--with-tensors"] * request.with_tensors
        # A side that gave its values once needs them for the same reason again.
        with_values = (
            request.with_values or request.in_lockstep or all("values" in each.recording.holds for each in sides)
        )
        flags += ["--with-values"] * with_values
        role = ("follow" if number else "lead") if request.in_lockstep else "watch"
        tests_operators = any("operators" in orders for orders in request.orders[number])
        purpose = "reproducer" if request.with_tensors else "operators" if tests_operators else "steps"
        facts = {"role": role, "purpose": None if steps else purpose, "windows": request.windows, "leader": files[0]}
        reason = Note(
            "record-closer", label=side.label, is_masked=_is_masked(side.recording), with_values=with_values, **facts
        )
        steps.append(NextStep(reason=reason, command=_command(side, files[number], flags)))
    return [*steps, NextStep(reason=Note("then-with-new-recordings"), command=shlex.join(["orch", then, *files]))]


def steps_for_seeds(step: NextStep, gathered: Gathered) -> list[NextStep]:
    sides = [each for each in gathered.sides.values() if each.recording.program]
    if not (step.seeds and sides):
        return [NextStep(reason=step.reason, seeds=step.seeds, cells=step.cells)]
    steps, files = [NextStep(reason=step.reason, seeds=step.seeds)], [str(each.file.path) for each in gathered.opened]
    for side in sides:
        files.append(_next_name(side, files, "seeds-"))
        cap = next((run.steps for run in side.recording.runs if run.steps and not run.is_look), None)
        flags = ["--seeds", str(step.seeds), *(["--steps", str(cap)] if cap else [])]
        flags += [word for name in side.recording.metrics for word in ("--metric", name)]
        reason = Note("record-more-seeds", label=side.label, is_masked=_is_masked(side.recording))
        steps.append(NextStep(reason=reason, seeds=step.seeds, command=_command(side, files[-1], flags)))
    command = shlex.join(["orch", "analyze", *files[-len(sides) :]])
    return [*steps, NextStep(reason=Note("then-with-new-recordings"), command=command)]


def step_to_bisect(good: OpenRecording, bad: OpenRecording) -> list[NextStep]:
    """Here, with both sides' packages. It needs a command that any environment's Python can run."""
    program, *arguments = bad.recording.command or ("",)
    packages = [side.recording.environments[0].packages for side in (good, bad)]
    is_portable = Path(program).name.startswith("python") and not re.search(
        r"\{home}|\{user}|\*{3}", " ".join(arguments)
    )
    if not (is_portable and good.recording.program and bad.recording.program) or packages[0] == packages[1]:
        return []
    flags = ["--good", str(good.file.path), "--bad", str(bad.file.path)]
    flags += ["--set", f"metrics={','.join(bad.recording.metrics)}"] * bool(bad.recording.metrics)
    command = shlex.join(["orch", "bisect", *flags, "--", "python", *arguments])
    return [NextStep(reason=Note("bisect-recorded-packages"), command=command)]


def _is_masked(recording: Recording) -> bool:
    return any(MASK in word for word in recording.command)


def _next_name(side: OpenRecording, taken: Sequence[str], kind: str = "") -> str:
    names = (f"{safe_name(side.label) or 'recording'}-{kind}{number}{SUFFIX}" for number in itertools.count(2))
    return next(name for name in names if name not in taken and not (side.file.path.parent / name).exists())


def _command(side: OpenRecording, out: str, flags: Sequence[str]) -> str:
    recording, path = side.recording, side.recording.program or ""
    if path == "orch":
        program = "orch record"
    elif path.startswith("{home}/"):
        program = f"python ~/{shlex.quote(path.removeprefix('{home}/'))}"
    else:
        program = f"python {shlex.quote('record.pyz' if path.startswith('-') or '{' in path else path)}"
    label = [f"--label={side.label}"] if side.label.startswith("-") else ["--label", side.label]
    kept = [f"--with-{kind}" for kind in ("source", "log") if kind in recording.holds]
    return f"{program} {shlex.join(['--out', out, *label, *flags, *kept, '--', *recording.command])}"
