"""From the words after `--good` and `--bad` to a matrix and two sides."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from orchestrator.environments.formats.descriptions import read_description
from orchestrator.errors import InputError
from orchestrator.matrix.axes import canonical_axis
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.bisection import Side
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note

_ASSIGNMENT = re.compile(r"(?P<name>[^\W\d][\w.-]*)\s*(?P<sign>==?)(?P<value>.*)", re.DOTALL)


@dataclass(frozen=True)
class BisectRequest:
    matrix: Matrix
    good: Side
    bad: Side
    notes: tuple[Note, ...] = ()


def read_question(
    path: Path | None,
    good: Sequence[str],
    bad: Sequence[str],
    *,
    settings: Sequence[str] = (),
    axes: Sequence[str] = (),
    seeds: str | None = None,
    command: Sequence[str] = (),
) -> BisectRequest:
    (good_files, good_axes), (bad_files, bad_axes) = _split("--good", good), _split("--bad", bad)

    def load(values: dict[str, list[str]]) -> Matrix:
        more = [f"axes.{axis}={json.dumps(listed, ensure_ascii=False)}" for axis, listed in values.items()]
        return load_matrix(path, settings=[*settings, *more], axes=axes, seeds=seeds, command=command)

    on_both = {axis: [good_axes[axis], bad_axes[axis]] for axis in good_axes if axis in bad_axes}
    on_one = {axis: [value] for axis, value in (good_axes | bad_axes).items() if axis not in on_both}
    try:
        matrix = load(on_both)
        if on_one:
            load(on_both | on_one)  # only to check them: the other end takes the matrix's own value
    except InputError as error:
        raise InputError(_as_the_user_wrote_it(str(error), [*on_both, *on_one])) from error
    good_file, bad_file = _closest(good_files, bad_files)
    notes = []
    if max(len(good_files), len(bad_files)) > 1:
        notes.append(Note("closest-ends", files=tuple(str(file) for file in (good_file, bad_file) if file)))
    return BisectRequest(matrix, _side(good_axes, good_file), _side(bad_axes, bad_file), tuple(notes))


def _side(axes: dict[str, str], file: Path | None) -> Side:
    settings = {axis: value for axis, value in axes.items() if axis != "revision"}
    return Side(axes=settings, environment=file and file.absolute(), revision=axes.get("revision"))


def _split(flag: str, words: Sequence[str]) -> tuple[list[Path], dict[str, str]]:
    if not words:
        raise InputError(f"Give {flag}: an environment file or folder, or AXIS=VALUE, as in {flag} torch=2.0.1.")
    files: list[Path] = []
    axes: dict[str, str] = {}
    for word in words:
        match = None if _exists(word) else _ASSIGNMENT.fullmatch(word)
        axis = match and canonical_axis(_axis_name(match["name"], match["sign"]))
        if not match or not axis or axis == "environment":
            files.append(_environment(flag, match["value"] if match else word))
        elif axes.setdefault(axis, match["value"]) != match["value"]:
            raise InputError(f"{flag} gives {axis} twice, as {axes[axis]} and {match['value']}. An end has one value.")
    return files, axes


def _axis_name(name: str, sign: str) -> str:
    """`numpy==2.0.0`, as pip writes it, is a package."""
    is_bare_package = sign == "==" and name.lower() != "python" and not name.lower().startswith(("pkg.", "env."))
    return f"pkg.{name}" if is_bare_package else name


def _exists(word: str) -> bool:
    try:
        return bool(word) and Path(word).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _environment(flag: str, word: str) -> Path:
    if not _exists(word):
        raise InputError(
            f"{flag} {word}: there is no such file or folder. Give an environment, or AXIS=VALUE, "
            f"as in torch=2.0.1, pkg.numpy=1.26.4 or revision={word if re.fullmatch(r'[^ /]+', word) else 'v1.0'}."
        )
    return Path(word).expanduser()


def _closest(good: list[Path], bad: list[Path]) -> tuple[Path | None, Path | None]:
    """The pair that differs least leaves the fewest suspects."""
    described = {file: read_description(file) for file in [*good, *bad]}
    if not good or not bad:
        return next(iter(good), None), next(iter(bad), None)
    contents = {file: {*found.packages.items(), ("python", found.python)} for file, found in described.items()}
    return min(product(good, bad), key=lambda pair: len(contents[pair[0]] ^ contents[pair[1]]))


def _as_the_user_wrote_it(message: str, axes: Sequence[str]) -> str:
    for axis in axes:
        message = re.sub(rf"^--set axes\.{re.escape(axis)}\b(=\[.*?\])?", f"--good/--bad {axis}", message)
    return message
