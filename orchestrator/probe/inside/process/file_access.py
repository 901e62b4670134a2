"""Notes the files through which one cell could reach another. An audit hook sees every `open` that Python makes."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EVENTS = frozenset({"open", "os.rename", "http.client.connect", "urllib.Request"})
_CODE = (".py", ".pyc", ".pyi", ".so", ".dylib", ".lock")
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_DATA = (".npy", ".npz", ".pkl", ".pickle", ".joblib")
# Their files are logs, settings, or caches that they key and check themselves.
_HOUSEKEEPERS = (
    *("torch._inductor", "torch._dynamo", "torch._functorch", "torch.utils.cpp_extension", "triton", "numba", "jax"),
    *("matplotlib", "wandb", "mlflow", "tensorboard", "logging", "linecache", "multiprocessing.util", "filelock"),
    *("datasets", "evaluate", "tiktoken", "importlib", "_frozen_importlib"),
)
_DOWNLOADERS = ("urllib", "requests", "huggingface_hub", "torch.hub", "gdown", "pooch", "kagglehub", "boto3")
_DOWNLOADING = ("download", "fetch", "extract", "copyfile")  # in the name of a library's function
_MOST_FILES_A_LINE = 16
_MOST_FORKS = 8  # a DataLoader starts new workers in every epoch, to read the same files

_busy: set[int] = set()
_seen: dict[tuple[Any, int, bool], set[str]] = {}
_written: dict[str, str] = {}  # path -> "write" or "download"
_requested: set[Any] = set()  # the script's functions that asked a server for something, and haven't saved it yet
_last_written: dict[Any, str] = {}  # by function
_forks = 0
_muted = False


def watch() -> None:
    sys.addaudithook(_hear)
    os.register_at_fork(before=_count_fork, after_in_child=_mute_late_forks)


def saved(path: str) -> None:
    """For a file that is opened outside Python, as by `torch.save`."""
    _hear("open", (path, "w", os.O_WRONLY))


def _count_fork() -> None:
    global _forks
    _forks += 1


def _mute_late_forks() -> None:
    global _muted
    _muted = _forks > _MOST_FORKS


def _hear(event: str, args: Any) -> None:
    if event not in _EVENTS or _muted or get_ident() in _busy:
        return
    _busy.add(get_ident())
    try:
        if event == "open":
            writes = args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT)
            _opened(args[0], bool(writes))
        elif event == "os.rename":
            _opened(args[1], True, renamed_from=args[0])
        else:
            _asked_a_server()
    except OSError:
        pass  # the script's own call is about to meet the same
    except Exception as error:
        if not sys.is_finalizing():
            from . import trace

            trace.report_fault("watching files", error)
    finally:
        _busy.discard(get_ident())


def _script_frame() -> tuple[Any, bool]:
    """The script's innermost frame, or None if a library acts for itself; and whether this is a download."""
    frame: Any = sys._getframe(2)
    downloads = False
    while frame is not None:
        file, function = frame.f_code.co_filename, frame.f_code.co_name.lower()
        module = f"{frame.f_globals.get('__name__')}."
        is_library = "-packages" in file or file.startswith((_STANDARD_LIBRARY, "<frozen"))
        if not is_library and not module.startswith("_orch_probe."):
            return frame, downloads or "download" in function
        if is_library and any(module.startswith(f"{name}.") for name in _HOUSEKEEPERS):
            break
        downloads = downloads or module.startswith(_DOWNLOADERS) or any(word in function for word in _DOWNLOADING)
        frame = frame.f_back
    return None, False


def _opened(name: Any, writes: bool, renamed_from: Any = None) -> None:
    if not isinstance(name, (str, bytes, os.PathLike)):
        return
    path = os.fsdecode(name)
    if path.endswith(_CODE) or path.startswith(_SYSTEM) or "-packages" in path or "__pycache__" in path:
        return
    if os.path.dirname(path) == os.environ["ORCH_PROBE_FOLDER"] or path == os.devnull:
        return
    frame, downloads = _script_frame()
    if frame is None:
        return
    seen = _seen.setdefault((frame.f_code, frame.f_lineno, writes), set())
    if path in seen or len(seen) >= _MOST_FILES_A_LINE:
        return
    seen.add(path)
    path = os.path.realpath(path)
    if writes:
        moved = renamed_from is not None and _written.get(os.path.realpath(os.fsdecode(renamed_from))) == "download"
        access = "download" if downloads or moved or frame.f_code in _requested else "write"
        _requested.discard(frame.f_code)
        _written[path], _last_written[frame.f_code] = access, path
        _record(path, access, frame)
    elif not downloads and os.path.isfile(path):
        _record(path, "read", frame)


def _asked_a_server() -> None:
    """The answer goes to the file that this function has just opened, or else to the next that it opens."""
    frame, _ = _script_frame()
    if frame is None:
        return
    path = _last_written.get(frame.f_code)
    if path and os.path.exists(path) and not os.path.getsize(path):
        if _written[path] != "download":
            _written[path] = "download"
            _record(path, "download", frame)
    else:
        _requested.add(frame.f_code)


def _record(path: str, access: str, frame: Any) -> None:
    import json

    from . import trace
    from .cache_idiom import reads_own_cache

    orders = json.loads(os.environ["ORCH_PROBE"])
    if lies_in(path, orders["inputs"]):
        return
    is_own = lies_in(path, orders["own_folders"])
    is_old = access == "read" and path not in _written and os.path.getmtime(path) < trace.cell_start()
    cached = access == "read" and (is_old or not is_own) and reads_own_cache(frame)
    if is_own and not cached:
        return
    workdir = os.path.realpath(orders["own_folders"][0])
    shown, script = (
        os.path.relpath(each, workdir) if lies_in(each, [workdir]) else each
        for each in (path, os.path.realpath(frame.f_code.co_filename))
    )
    line = {"type": "file", "path": shown, "access": access, "script": script, "line": frame.f_lineno}
    trace.append(trace.path_of("trace"), {**line, "cached": cached})
    if access == "write" and path.endswith(_DATA):
        trace.warn("saved-outside", "data", folder=os.path.dirname(path), is_checkpoint=False)


def lies_in(path: str, folders: list[str]) -> bool:
    return any(os.path.commonpath([path, folder]) == folder for folder in map(os.path.realpath, folders))
