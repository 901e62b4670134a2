"""What orch says of a matrix, of the environments that it reads and resolves, and of what differs between them."""

from collections.abc import Sequence

from orchestrator.report.text.notes import Catalogue

_MOST_MOVES_NAMED = 12
_LONGEST_TITLE = 80
_NO_COUNTERPART = "have no counterpart on the package index, and are left out: {packages:all}."
_AGAIN = "--fresh tries again."
_NO_GPU = "so it can't use the GPU. Give pip an index with a build that can."
_DRIFT = "No one version of {package} fits every cell ({versions:all}), so it is confounded with the axes"
_OTHER_PYTHON = "{base} has Python {stated}. Its cells run {python}, "
_DEFAULT_CHANGES = {
    ("torch", "1.7"): "TF32 is on by default for matmul and cuDNN, on GPUs that have it",
    ("torch", "1.12"): "TF32 is off by default for matmul; for cuDNN it stays on",
    ("torch", "2.0"): "zero_grad sets gradients to None, so idle parameters get no momentum or weight decay",
    ("torch", "2.9"): "TF32 is also set through fp32_precision, and mixing that with allow_tf32 raises",
    ("numpy", "2.0"): "arithmetic with a Python scalar keeps a small dtype such as uint8, and may wrap",
    ("imageio", "2.28"): "a 1-bit PNG is read as bool, where it was uint8 from 0 to 255",
    ("pillow", "10.3"): "a 16-bit grey PNG opens as uint16, where it was int32",
}


def _title(source: str, title: str) -> str:
    shown = title if len(title) <= _LONGEST_TITLE else f"{title[: _LONGEST_TITLE - 3]}..."
    return f"{source}: {shown!r} is taken for a title."


def _moved(base: str, moves: Sequence[Sequence[str]]) -> str:
    named = [f"{package} ({stated} to {resolved})" for package, stated, resolved in moves[:_MOST_MOVES_NAMED]]
    rest = f", and {len(moves) - len(named)} more" if len(moves) > len(named) else ""
    return f"{base}: these packages have another version or build in cells: {', '.join(named)}{rest}."


def _default_changed(package: str, since: str, side: str) -> str:
    return f"From {package} {since}, {_DEFAULT_CHANGES[package, since]}. The {side} side has this."


def _tf32(side: str, having: Sequence[str], lacking: Sequence[str], also_having: Sequence[str]) -> str:
    return (
        f"The {side} side's {' and '.join(having)} has TF32, and {' and '.join(lacking)} has not. "
        "torch uses it by default for cuDNN, and from 1.7 to 1.11 for matmul too."
    ) + (f" But {' and '.join(also_having)} has it too, on the other side." if also_having else "")


SENTENCES: Catalogue = {
    "shell-operator-as-argument": "'{operator}' goes to {program} as an argument. "
    "No shell sees the command: put such steps in a script, and run that.",
    "resume-unused": "`resume` isn't used. Add an `interrupt` axis, or a `checkpoint` to start from.",
    "image-unused": "`image` isn't used, since cells run as processes. Add `runtime: container`.",
    "sample-misses-values": "A sample of {sample} leaves out values of {axis}. One of {needed} covers them.",
    "line-taken-for-title": _title,
    "line-names-no-package": "{place} names no package and version, so it was ignored.",
    "package-installed-twice": "{place}: {package} {version} is installed beside {taken}, which orch takes.",
    "conda-version-not-for-pip": "{place}: pip has no way to say {package} {version}, so any version may be taken.",
    "native-packages-left-out": "{source}: these conda packages " + _NO_COUNTERPART,
    "conda-not-used": "{source} is installed from the package index, not with conda's packages: {reason}",
    "no-channel-named": "it names no channel. Name one, as with `channels: [conda-forge]` in an environment.yml.",
    "conda-not-in-containers": "its cells run in containers. Set `runtime: process`.",
    "channel-not-allowed": "conda's settings don't allow the channel {channel}. " + _AGAIN,
    "channel-unreadable": "the channel {channel} can't be read ({error}). " + _AGAIN,
    "conda-unsolvable": "they have no solution for this machine ({error}). " + _AGAIN,
    "channel-skipped": "{source} is solved on its other channels: {obstacle}",
    "conda-builds-replaced": "{source}: the channels lack the stated builds of these packages, "
    "so the nearest are taken: {packages:all}.",
    "conda-packages-from-index": "{source}: the channels lack the stated versions of these packages, "
    "so the package index is asked for them: {packages:all}.",
    "conda-libraries-missing": "{source}: the channels lack the stated versions of these packages, "
    "which are left out unless another needs them: {packages:all}.",
    "conda-axes-from-index": "{source}: the channels lack some of the versions on the axes of {packages:and}, "
    "so all cells take theirs from the package index.",
    "conda-packages-replaced": "{source}: pip's packages need other versions of these than conda chose, "
    "so they come from the package index: {packages:all}.",
    "conda-difference-lost": "{source} differs from another environment in what wasn't installed as it states, "
    "so that difference isn't tested: {packages:all}.",
    "optional-packages-left-out": "{source}: these belong to extras or optional groups, and are left out: "
    "{packages:and}. To have them, export the lock as a requirements file with that extra.",
    "uv-sources-ignored": "{source}: [tool.uv.sources] isn't followed, for {packages:and}. Give uv.lock instead.",
    "project-folder-missing": "{source}: {path} isn't on this machine, and is left out.",
    "package-folder-missing": "{source}: {package} came from {path}, which isn't on this machine, and is left out.",
    "package-versions-unstated": "{source} gives no version of {packages:all}, so the newest that fit are taken. "
    "`pip list --format freeze` would give them.",
    "packages-not-on-index": "{base}: these packages " + _NO_COUNTERPART,
    "packages-do-not-fit": "{base}: these packages have no version that fits, and are left out: {packages:all}.",
    "packages-moved": _moved,
    "packages-kept-in-place": "{base}: these packages are kept in place, "
    "though they ask for other versions of their dependencies: {packages:all}.",
    "packages-forced": "{base}: these packages are installed as listed, "
    "though their declared needs conflict: {packages:all}.",
    "python-nearest-installed": _OTHER_PYTHON + "the nearest that is installed.",
    "python-lacks-wheel": "{package} has no wheel for Python {python}, so it is compiled, which may fail. conda-forge "
    "can't supply a better Python: run `{command}`, and then this again with --fresh.",
    "python-changed-for-packages": _OTHER_PYTHON + "which suits what they need.",
    "torch-is-cpu-build": "torch {version} is a CPU build, " + _NO_GPU,
    "torch-needs-newer-driver": "torch {version} needs a newer NVIDIA driver than {driver}, " + _NO_GPU,
    "package-drifts": _DRIFT + ".",
    "torch-companion-drifts": _DRIFT + " if the script imports it.",
    "command-bypasses-environment": "The command runs {program}, not the Python of the cell's environment. "
    "Start it with `python`.",
    "default-changed": _default_changed,
    "tf32-on-one-side": _tf32,
}
