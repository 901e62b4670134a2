"""The words for recordings."""

import shlex
from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.records.environments import SideValues
from orchestrator.records.recordings import RecordingSummary
from orchestrator.report.text.notes import Catalogue

_MASKED = ", with the real value in place of ***"
_VALUES = ("single numbers", "small tensors from the data")


def _record_in_detail(
    label: str,
    role: str,
    purpose: str | None,
    windows: Sequence[Sequence[int]],
    leader: str,
    is_masked: bool,
    with_values: bool = False,
) -> str:
    steps = f"steps {listed([f'{first} to {last}' for first, last in windows], most=3)}" if windows else "the whole run"
    why = {
        "steps": f"To record {steps} in detail{' in lockstep' * (role != 'watch')}, ",
        "operators": "To test the suspect operators, ",
        "reproducer": "For a script that shows it by itself, which will hold some of the run's data, ",
    }.get(purpose or "", "And ")
    where = f"where {label} was recorded{_MASKED * is_masked}"
    contents = ["weights", "gradients"] * (role == "lead") + [*_VALUES] * with_values
    mind = f" The new file will hold {listed(contents, 'and')}." if contents else ""
    if role == "follow":
        return f"Copy {leader} to {where}, and run there.{mind}"
    return f"{why}run this {where}.{mind}"


def _may_begin(is_all: bool) -> str:
    if is_all:
        return "The model is given so few values at a time that the recordings withhold all its tensors."
    return "The recordings withhold small tensors, such as labels and biases, and it may begin in one of those."


def _until_cut(steps: int, killed: bool) -> str:
    why = "a run was interrupted there" if killed else "--steps stopped only one of them there"
    return f"The runs agree over the first {counted(steps, 'step')}, but {why}. Nothing is known of the rest."


def _left_out(file: str, rank: int) -> str:
    what = (
        f"holds only rank {rank} of a run"
        if rank
        else "is a detailed recording of a few steps, made with --watch or --follow"
    )
    return f"{file} was left out, since it {what}."


def _one_length(steps: int, killed: bool) -> str:
    why = "a run was killed there, or was still running" if killed else "--steps stopped a run there"
    return f"Only the first {counted(steps, 'step')} are compared, since {why}."


def _same(labels: Sequence[str], steps: int, gap: float) -> str:
    closeness = f"up to rounding, with relative gaps of at most {gap:.0e}" if gap else "with no gap at all"
    return (
        f"{labels[0]} and {labels[1]} agree over {counted(steps, 'step')}, {closeness}. What they save isn't recorded."
    )


def _no_recording_helps(alike: Sequence[str], files: Sequence[str]) -> str:
    names = {"files": "files that they were seen to read", "environment": "packages, variables and hardware"}
    same = f" Ruled out, as equal on both sides: {'; '.join(f'the {names.get(each, each)}' for each in alike)}."
    left = f" What differs is {listed(files)}: compare the two versions."
    return f"Another recording wouldn't show the line.{same * bool(alike)}{left * bool(files)}"


def _at(commit: str, dirty: bool) -> str:
    return f"at commit {commit[:10]}{' with uncommitted changes' * dirty}"


SENTENCES: Catalogue = {
    "record-closer": _record_in_detail,
    "record-more-seeds": lambda label, is_masked: f"Run this where {label} was recorded{_MASKED * is_masked}.",
    "then-with-new-recordings": "Then bring the new files here, and compare them.",
    "look-where-exported": "{label} is an exported sweep. For more detail, run `orch explain` where it was made.",
    "bisect-recorded-packages": "If a package is to blame, this finds it and its release. Run it beside the script.",
    "export-with-values": (
        "Run `orch explain` where {label} was made. Or export it again with --with-values, which adds "
        f"{listed(_VALUES, 'and')}."
    ),
    "may-begin-in-withheld": _may_begin,
    "evaluation-withheld": "The model's evaluations aren't compared, since the recordings withhold such small results.",
    "inputs-withheld": "The recordings withhold some of its inputs.",
    "line-needs-values": (
        "orch traced the difference back to {file}:{line}, but the recordings withhold small values that went into it."
    ),
    "agree-until-cut": _until_cut,
    "not-recorded": "The recordings don't have enough detail for that.",
    "line-needs-closer-look": "These recordings don't show the line. A detailed recording should.",
    "no-closer-look-helps": _no_recording_helps,
    "no-source-recorded": "The recordings hold no source text. To see it, run orch in a folder that has {file}.",
    "reproducer-not-run": "orch can't run a script on those machines, so run it on both to confirm it.",
    "recording-left-out": _left_out,
    "recordings-ran-other-code": (
        "The recordings ran different code, in {files:and}. That alone may be why they differ."
    ),
    "recordings-read-other-files": "The runs read different content in {files:and}. That alone may be why they differ.",
    "first-seen-after-other-files": (
        "The difference is first seen here, but this line may only pass it on: the runs read different content in "
        "{files:and}."
    ),
    "recordings-at-other-commits": lambda commits: (
        f"The commits differ: {listed([f'{label} ran {_at(*commit)}' for label, *commit in commits])}."
    ),
    "recordings-ran-other-commands": lambda labels, commands: (
        f"The commands differ: {labels[0]} ran `{shlex.join(commands[0])}`, and {labels[1]} ran "
        f"`{shlex.join(commands[1])}`."
    ),
    "judged-to-one-length": _one_length,
    "recordings-caveat": lambda what, remedy: f"Note that {what}. {remedy}",
    "loads-earlier-run": "later runs of {label} loaded {path}, which an earlier one left in their folder",
    "start-each-run-afresh": "Have each run start afresh, for instance with {{seed}} in the name of its output folder.",
    "runs-were-killed": "{cells:and} didn't run to the end",
    "record-to-the-end": "Record again, with --steps if the job can't finish.",
    "only-first-steps-judged": "only the first {steps:#step} could be judged, as some runs go no further",
    "record-equally-far": "Record all sides with the same --steps.",
    "agree-in-lockstep": "In lockstep they agree over {steps:#step}, up to rounding.",
    "needs-lockstep": (
        "The runs differ as rounding or another seed could make them. To tell, one has to be replayed with the other's "
        "weights and random numbers, in lockstep."
    ),
    "recordings-same": _same,
}


def describe(recording: RecordingSummary) -> str:
    device = recording.device or "no device that orch saw"
    hardware = f" ({recording.hardware})" if recording.hardware else ""
    versions = [
        f"{name} {version}" for name, version in (("torch", recording.torch), ("Python", recording.python)) if version
    ]
    ran = f"{counted(recording.runs, 'run')} of {counted(recording.steps, 'step')} on {device}{hardware}"
    ran += f", with {listed(versions)}" if versions else ""
    return f"{ran}, {_at(recording.commit, recording.dirty)}" if recording.commit else ran


def suspect_row(suspect: SideValues) -> list[str]:
    return [suspect.name, *(" | ".join(side) or "not set" for side in (suspect.good, suspect.bad))]
