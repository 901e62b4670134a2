"""The workdir as cells get it, and the digest by which its code is known."""

import contextlib
import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.execution.commands import script_position
from orchestrator.execution.workdir.archives import Packer
from orchestrator.execution.workdir.git import export_revision
from orchestrator.execution.workdir.inputs import place_inside
from orchestrator.execution.workdir.listing import Listing, list_files
from orchestrator.execution.workdir.notebook_scripts import read_notebook, script_of
from orchestrator.files import cache_folder, home_folder
from orchestrator.notebooks import script_name
from orchestrator.owned_folders import OwnedFolder
from orchestrator.phrases import inputs_line
from orchestrator.records.cells import SnapshotRequest
from orchestrator.records.tasks import Snapshot

_TOP_LEVEL_KEY = re.compile(rb"^(?:\xef\xbb\xbf)?([A-Za-z_][\w.-]*)[ \t]*:", re.MULTILINE)
_COMMAND_KEY = re.compile(rb"\bcommand[ \t]*:", re.IGNORECASE)
_OWN_RESULT = re.compile(rb'\{\s*"format": \d+,\s*"(sweep|verdict|results|cells|suspects)"')
# The line with which a sweep starts on stderr, and the one with which it ends on stdout.
_OWN_LINE = re.compile(
    rb"^\S+-[0-9a-f]{8}\S*: (?:(?:up to )?[\d,]+ cells?\b|checking that the two ends)|^Report: .*report\.html$",
    re.MULTILINE,
)
_LOG_ENDINGS = ("", ".txt", ".log", ".out", ".err")


def take_snapshot(request: SnapshotRequest, *, revision: str | None = None, leave_out: Sequence[Path] = ()) -> Snapshot:
    """Packs the workdir, as it is or as it was at a git revision. `leave_out` names further paths, such as reports."""
    workdir = request.workdir.resolve()
    if not workdir.is_dir():
        raise InputError(f"The workdir {workdir} isn't there any more. Put it back, or run the sweep where it is now.")
    inputs = [inside for location in request.inputs.values() if (inside := place_inside(location, request.workdir))]
    if revision is None:
        without = [home_folder(), cache_folder(), *(path.resolve() for path in leave_out)]
        listing = list_files(
            workdir, without=without + [workdir / name for name in inputs], limit=request.workdir_limit
        )
        _drop_own_output(listing)
        _add_ignored_scripts(request, workdir, listing)
        return _pack(request, workdir, listing)
    with OwnedFolder("orch-revision-") as scratch:
        (root := scratch.resolve() / "files").mkdir()
        export_revision(workdir, revision, root)
        without = [root / name for name in inputs]
        listing = list_files(root, without=without, limit=request.workdir_limit, use_ignores=False)
        return _pack(request, root, listing, revision)


def _drop_own_output(listing: Listing) -> None:
    """`orch run > result.txt` and `orch run | tee run.log` must not change the code that they run."""
    outputs = []
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            outputs.append(os.fstat(descriptor))
    if any(stat.S_ISFIFO(output.st_mode) for output in outputs):
        outputs += _files_of_tee()
    for output in outputs:
        listing.files = {name: file for name, file in listing.files.items() if not os.path.samestat(file, output)}


def _files_of_tee() -> list[os.stat_result]:
    import psutil

    files = []
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == os.getpgrp() and psutil.Process(pid).name() == "tee":
                files += [os.stat(opened.path) for opened in psutil.Process(pid).open_files()]
    return files


def _scripts(request: SnapshotRequest) -> Iterator[Path]:
    for command in dict.fromkeys([request.command, *request.other_commands]):
        if (position := script_position(command, request.workdir)) is not None:
            yield (request.workdir / command[position]).resolve()


def _add_ignored_scripts(request: SnapshotRequest, workdir: Path, listing: Listing) -> None:
    for script in _scripts(request):
        if script.is_relative_to(workdir):
            listing.files.setdefault(script.relative_to(workdir).as_posix(), script.stat())


def _notebooks_as_scripts(
    request: SnapshotRequest, root: Path, listing: Listing, revision: str | None
) -> dict[str, bytes]:
    """They take the notebooks' places in the listing, so that outputs are no part of the code."""
    scripts, workdir = {}, request.workdir.resolve()
    for word in request.notebooks:
        path = Path(os.path.normpath(workdir / word))
        inside = [each for each in (path.parent.resolve() / path.name, path) if each.is_relative_to(workdir)]
        if not inside:
            raise InputError(f"{word} lies outside the workdir {workdir}. Run orch in its folder, or set `workdir`.")
        name = inside[0].relative_to(workdir).as_posix()
        shown = f"{name} at {revision}" if revision else name
        try:
            script = script_of(read_notebook(root / name, shown), shown)
        except InputError as error:
            if not revision and os.path.exists(root / name):
                raise
            script = f"raise RuntimeError({str(error)!r})\n"  # it fails its own cells alone, as a script would
        listing.files.pop(name, None)
        listing.links.pop(name, None)
        listing.files[script_name(name)] = os.stat(root / name if os.path.isfile(root / name) else __file__)
        scripts[script_name(name)] = script.encode()
    return scripts


def _pack(request: SnapshotRequest, root: Path, listing: Listing, revision: str | None = None) -> Snapshot:
    if listing.size > request.workdir_limit:
        raise InputError(_too_large(request, listing))
    scripts = _notebooks_as_scripts(request, root, listing, revision)
    packer, code, not_code = Packer(), hashlib.sha256(), []
    for name in listing.folders:
        packer.add_folder(name)
    for name, status in listing.files.items():
        try:
            content = scripts.get(name) or (root / name).read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{root / name}: {error.strerror}. Make it readable, or list it in .gitignore.") from error
        packer.add_file(name, content, status)
        if _is_about_the_sweep(request, name, content):
            not_code.append(name)
        else:
            code.update(os.fsencode(f"{name}\0{status.st_mode & stat.S_IXUSR}\0{len(content)}\0") + content)
    for name, target in listing.links.items():
        packer.add_link(name, target)
        code.update(os.fsencode(f"{name}\0link\0{target}\0"))
    outside = list(_outside_code(request))
    code.update(b"".join(content for _, content in outside))
    return Snapshot(
        digest=code.hexdigest()[:16],
        workdir=request.workdir,
        archive=packer.finish(),
        left_out=tuple(listing.left_out),
        not_code=tuple(not_code),
        outside={str(path): hashlib.sha256(content).hexdigest() for path, content in outside},
    )


def _outside_code(request: SnapshotRequest) -> Iterator[tuple[Path, bytes]]:
    """A script outside the workdir runs where it is, and imports the modules beside it."""
    for script in _scripts(request):
        if not script.is_relative_to(request.workdir.resolve()):
            for path in [script, *sorted(script.parent.glob("*.py"))]:
                with contextlib.suppress(OSError):
                    yield path, path.read_bytes()


def _is_about_the_sweep(request: SnapshotRequest, name: str, content: bytes) -> bool:
    """Matrix files and orch's saved output are no code: a new seed or axis value keeps the finished cells."""
    if request.workdir / name == request.matrix_file:
        return True
    if name.endswith(".json"):
        return bool(_OWN_RESULT.match(content))
    is_named = any(name in word for command in (request.command, *request.other_commands) for word in command)
    if os.path.splitext(name)[1] in _LOG_ENDINGS and not is_named:
        return bool(_OWN_LINE.search(content[:4096]) or _OWN_LINE.search(content[-4096:]))
    if not name.endswith((".yaml", ".yml")) or is_named:
        return False
    keys = {key.decode().lower() for key in _TOP_LEVEL_KEY.findall(content)}
    has_command = "command" in keys or bool(keys & {"axes", "include"} and _COMMAND_KEY.search(content))
    return has_command and keys <= set(request.matrix_keys)


def _too_large(request: SnapshotRequest, listing: Listing) -> str:
    sizes: Counter[str] = Counter()
    for name, status in listing.files.items():
        sizes[name.split("/")[0]] += status.st_size
    largest = sizes.most_common(1)[0][0]
    return (
        f"The workdir {request.workdir} is over the limit of {request.workdir_limit / 2**20:g} MiB that each cell gets "
        f"a copy of; most of that is {largest}. If cells read it, add {inputs_line(request.workdir / largest)}. "
        "If they don't, list it in .gitignore. Or raise `workdir_limit`."
    )
