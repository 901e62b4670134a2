"""Notes the names of what a cell reads, so that its result is reused only while all of that is unchanged.

A note is a kind, a time and a name. The cell's supervisor turns the names into hashes: no value is written here.
"""

from __future__ import annotations

import os
import sys
import time

from .file_access import note_opened
from .frames import STANDARD_LIBRARY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

NOTES_SUFFIX = "-reads"  # the notes lie beside the trace folder, if the supervisor wants any
_MOST_FILES_A_FOLDER = 64  # a folder of more is known as a whole

_NOTES = os.environ.get("ORCH_PROBE_FOLDER", "") + NOTES_SUFFIX
_PYTHONS_FOLDERS = os.path.join(os.path.dirname(os.path.dirname(os.__file__)), "python3")  # also its zip file
_OWN_CODE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_IGNORED = ("/proc/", "/sys/", _OWN_CODE, os.path.dirname(_NOTES) + "/traces")
_EVENTS = {
    *("open", "exec", "import", "os.listdir", "os.scandir", "os.mkdir", "os.rename", "sqlite3.connect"),
    *("ctypes.dlopen", "socket.connect", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"),
}
# These list all variables, but use only those that start with their own name. Any other code may use them all.
_SELECTIVE = {"tqdm", "fsspec", "accelerate", "torch", "wandb", "mlflow", "ray", "deepspeed", "triton", "joblib"}
_HTTP_CLIENTS = {"requests", "urllib3", "httpx", "httpcore"}
_PACKAGE_FINDERS = ("importlib", "_frozen_importlib", "pkg_resources", "pkgutil", "setuptools")

_open, _write, _close, _stat = os.open, os.write, os.close, os.stat
_noted: set[tuple[str, str]] = set()
_files_in: dict[tuple[str, str], int] = {}
_scanners: set[Any] = set()


def watch() -> None:
    if not os.path.exists(_NOTES):
        return
    _note("python", str(os.getpid()))
    sys.addaudithook(_hear)
    sys.meta_path.insert(0, _Imports())
    _watch_variables()
    os.stat = _Stat()
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if _stat in abilities:
            abilities.add(os.stat)


def note_read(name: Any) -> None:
    """For a file that a library opens outside Python."""
    if _noted:
        _note_path("read", name)
    note_opened(name)


def _note(kind: str, name: str) -> None:
    if (kind, name) in _noted:
        return
    _noted.add((kind, name))
    try:
        file = _open(_NOTES, os.O_WRONLY | os.O_APPEND)
        try:
            _write(file, os.fsencode(f"{kind} {time.time()} {name}").replace(b"\0", b"") + b"\0")
        finally:
            _close(file)
    except (OSError, ValueError):
        _noted.discard((kind, name))


def _note_path(kind: str, name: Any) -> None:
    if not isinstance(name, (str, bytes, os.PathLike)):
        return
    path = os.fsdecode(name)
    try:
        path = path if path.startswith("/") else os.path.join(os.getcwd(), path)
    except OSError:
        return  # the current folder is gone, and the script's own call is about to fail
    if (kind, path) in _noted or path.startswith(_IGNORED) or "__pycache__" in path:
        return
    folder = path.rpartition("/")[0]
    if "-packages/" in path:
        if kind == "read":
            _note("installed", folder)
    elif not path.startswith(_PYTHONS_FOLDERS):
        count = _files_in[kind, folder] = _files_in.get((kind, folder), 0) + 1
        if count > _MOST_FILES_A_FOLDER and kind in ("read", "sought"):
            kind, path = "listed", folder
        _note(kind, path)


def _note_write(name: Any) -> None:
    if isinstance(name, (str, bytes, os.PathLike)) and name != _NOTES:
        _note_path("replaced" if os.path.lexists(name) else "made", name)


def _caller(skipped: Any = ()) -> Any:
    """The innermost frame outside the standard library, the probe and the `skipped` packages."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        is_standard = file.startswith((STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file
        if not (is_standard or file.startswith(_OWN_CODE) or _library(frame) in skipped):
            break
        frame = frame.f_back
    return frame


def _library(frame: Any) -> str:
    """Empty for the user's own code."""
    if frame is None:
        return "python"
    return frame.f_code.co_filename.partition("-packages/")[2].partition("/")[0]


def _hear(event: str, args: Any) -> None:
    if event not in _EVENTS:
        return
    try:
        _heard(event, args)
    except Exception as error:
        if not sys.is_finalizing():
            _note("unknown", f"orch failed to watch it ({type(error).__name__})")


def _heard(event: str, args: Any) -> None:
    if event == "open":
        if args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            _note_write(args[0])
        else:
            _note_path("read", args[0])
    elif event == "exec":
        if not (file := getattr(args[0], "co_filename", "<")).startswith("<"):
            _note_path("read", file)
    elif event in ("import", "sqlite3.connect", "ctypes.dlopen"):
        _note_path("read", args[1] if event == "import" else args[0])
    elif event in ("os.mkdir", "os.rename"):
        _note_write(args[1] if event == "os.rename" else args[0])
    elif event in ("os.listdir", "os.scandir"):
        if not _module_behind(sys._getframe()).startswith(_PACKAGE_FINDERS):
            _note_path("listed", "." if args[0] is None else args[0])
    elif event == "socket.connect":
        if isinstance(args[1], tuple) and not _library(_caller(_HTTP_CLIENTS)):
            _note("unknown", "it asked a server")
    elif not _library(_caller()) and not _started_by_the_standard_library():
        words = args[0] if event == "os.system" else args[1]
        words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
        _note("started", " ".join(map(os.fsdecode, words)))


def _started_by_the_standard_library() -> bool:
    """As `platform` starts `uname`."""
    return _module_behind(sys._getframe(), ("subprocess", "os")) in ("platform", "ctypes.util", "uuid")


def _module_behind(frame: Any, passing_on: tuple[str, ...] = ()) -> str:
    """The module whose call this is, of those that only pass a call on."""
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_OWN_CODE) or frame.f_globals.get("__name__") in passing_on
    ):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


class _Stat:
    """Code that isn't Python opens files unseen, but its caller most often checks first that they are there.

    It is no function, since old versions of pathlib would take one for a method.
    """

    __name__ = "stat"

    def __call__(self, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
        if dir_fd is None:
            _note_path("sought", path)
        return _stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)


class _Imports:
    """Notes where each module is sought: one that turns up there later would be imported instead."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        for folder in sys.path if path is None else path:
            if isinstance(folder, str) and "-packages" not in folder and not folder.startswith(_PYTHONS_FOLDERS):
                _note("imported", os.path.join(os.path.abspath(folder), name.rpartition(".")[2]))


def _watch_variables() -> None:
    kind: Any = type(os.environ)
    value_of, names_in = kind.__getitem__, kind.__iter__

    def __getitem__(self: Any, name: Any) -> Any:
        text = os.fsdecode(name) if isinstance(name, (str, bytes)) else ""
        if text and not text.startswith("ORCH_PROBE") and ("setting", text) not in _noted:
            frame = _caller()
            if getattr(frame, "f_code", None) not in _scanners:
                asker = _module_behind(sys._getframe(), ("os", "collections.abc", "_collections_abc"))
                is_scripts = not _library(frame) and asker == frame.f_globals.get("__name__")
                _note("setting" if is_scripts else "variable", text)
        return value_of(self, name)

    def __iter__(self: Any) -> Iterator[Any]:
        frame = _caller()
        library = _library(frame)
        above = sys._getframe(1).f_back
        is_passed_on = library and above and above.f_code.co_name == "copy"  # to a process that it starts
        _note("variables", f"{library.upper()}_" if library in _SELECTIVE or is_passed_on else "")
        _scanners.add(getattr(frame, "f_code", None))
        return iter(names_in(self))

    kind.__getitem__, kind.__iter__ = __getitem__, __iter__
