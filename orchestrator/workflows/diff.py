"""`orch diff`: the suspects among environment descriptions, and the matrix that would test them."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.recordings.likeness import unlike_in
from orchestrator.environments.diffing import diff_descriptions, values_of
from orchestrator.environments.formats.descriptions import read_description
from orchestrator.environments.formats.recordings import read_recording
from orchestrator.environments.interpreters import OLDEST_PYTHON, minor, numbers
from orchestrator.environments.known_changes import has_tf32
from orchestrator.environments.torch_builds import is_torch_library, public_version
from orchestrator.environments.versions import is_version
from orchestrator.errors import InputError
from orchestrator.execution.hardware import accelerator_family
from orchestrator.files import write_atomically
from orchestrator.matrix.cells import configurations
from orchestrator.matrix.writing import to_yaml
from orchestrator.recording_file import RecordingFile, is_recording
from orchestrator.records.environments import TORCH_COMPANIONS, Description, EnvironmentDiff, NextSweep, SideValues
from orchestrator.records.matrix import Matrix
from orchestrator.records.package_axes import axis_of
from orchestrator.redaction import MASK
from orchestrator.report.text.notes import worded

_MOST_CROSSED = 4  # axes whose every combination is still worth running
_MOST_AXES = 12
_NO_COMMAND = ("python", "-c", 'raise SystemExit("Put your training command in the matrix file.")')

Axes = dict[str, tuple[str, ...]]


def diff(
    good: Sequence[Path], bad: Sequence[Path], *, command: Sequence[str] = (), output: Path | None = None
) -> EnvironmentDiff:
    """Writes the matrix to `output`, or else to a file in the current folder that replaces nothing."""
    if not good or not bad:
        raise InputError("Give at least one file of each side: orch diff --good works.txt --bad fails.txt")
    if output and output.resolve() in {path.resolve() for path in (*good, *bad)}:
        raise InputError(f"--output {output} would replace a file that is being compared. Give another name.")
    on_good, on_bad = ([read_description(path) for path in side] for side in (good, bad))
    found = diff_descriptions(on_good, on_bad)
    recordings = {path.stem: read_recording(RecordingFile(path)) for path in (*good, *bad) if is_recording(path)}
    found = worded(replace(found, notes=(*unlike_in(recordings), *found.notes)))
    axes = {suspect.name: axis for suspect in found.suspects if (axis := _axis(suspect, on_good, on_bad))}
    axes = dict(itertools.islice(axes.items(), _MOST_AXES))
    if not axes and all(one.channels for one in (*on_good, *on_bad)):  # no axis names conda's libraries or builds
        files = tuple(dict.fromkeys(str(one.source.absolute()) for one in (*on_good, *on_bad)))
        axes = {suspect.name: ("environment", files) for suspect in found.suspects}
    if not axes:
        return found
    matrix = _matrix(dict(axes.values()), found, on_good, on_bad, tuple(command) or _NO_COMMAND)
    sweep = NextSweep(
        path=_write(matrix, output),
        axes=matrix.axes,
        configurations=len(configurations(matrix)),
        has_command=bool(command),
        untested=tuple(suspect.name for suspect in found.suspects if suspect.name not in axes),
    )
    return replace(found, next_sweep=sweep)


def _axis(
    suspect: SideValues, good: Sequence[Description], bad: Sequence[Description]
) -> tuple[str, tuple[str, ...]] | None:
    """The axis that sets a suspect to a good value and then to its bad ones, if one can."""
    name = suspect.name
    if name == "gpu":
        axis = "accelerator"
    elif name == "python" or (name.startswith("env.") and name[4:].isidentifier()):
        axis = name
    elif any(name in one.packages for one in bad) and name not in TORCH_COMPANIONS and not is_torch_library(name):
        axis = axis_of(name)
    else:
        return None
    # The good values start with that of the environment most like the bad ones.
    stated = (values_of(one).get(name) for one in sorted(good, key=lambda one: _distance(one, bad)))
    on_good = [level for value in stated if value and (level := _level(axis, value))]
    on_bad = [level for value in suspect.bad if (level := _level(axis, value)) and level not in on_good]
    return (axis, tuple(dict.fromkeys([on_good[0], *on_bad]))) if on_good and on_bad else None


def _level(axis: str, value: str) -> str | None:
    if axis == "accelerator":
        return None if value == "none" else accelerator_family(value.split(", ")[0])
    if axis == "python":
        return minor(value) if numbers(value) >= OLDEST_PYTHON else None
    if axis.startswith("env."):
        return None if MASK in value else value
    return public_version(value).removesuffix("a0") if is_version(value) else None


def _distance(one: Description, others: Sequence[Description]) -> int:
    """How unlike the others an environment is. Another torch counts most, since much else follows from it."""
    own = values_of(one).items()
    return min(sum(10 if name == "torch" else 1 for name, _ in own - values_of(other).items()) for other in others)


def _matrix(
    axes: Axes,
    found: EnvironmentDiff,
    good: Sequence[Description],
    bad: Sequence[Description],
    command: tuple[str, ...],
) -> Matrix:
    crossed = len(axes) <= _MOST_CROSSED
    base = min(good, key=lambda one: _distance(one, bad))
    if not crossed:  # start from the environment that fails, and put one thing back at a time
        axes, base = {axis: (*values[1:], values[0]) for axis, values in axes.items()}, bad[0]
    if "accelerator" in axes:
        axes |= {"backend": ("cuda",)}
        gpus = (gpu for suspect in found.suspects if suspect.name == "gpu" for gpu in (*suspect.good, *suspect.bad))
        if crossed and {True, False} <= set(map(has_tf32, gpus)):
            axes |= {"precision": ("fp32", "tf32")}
    base_path = base.source.resolve() if base.source.is_dir() else base.source.absolute()
    return Matrix(
        name="suspects",
        workdir=Path.cwd(),
        command=command,
        base=None if "environment" in axes else base_path,
        axes=axes,
        design="full" if crossed else "one-at-a-time",
    )


def _write(matrix: Matrix, output: Path | None) -> Path:
    names = (Path(f"suspects{f'-{number}' if number > 1 else ''}.yaml") for number in itertools.count(1))
    text = to_yaml(matrix, (output or Path("suspects.yaml")).absolute().parent)
    path = output or next(path for path in names if not path.exists() or path.read_bytes() == text.encode())
    write_atomically(path, text)
    return path
