"""Notes the caches that a run reads, and for a recording all its inputs. An audit hook sees Python's every `open`."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from .. import private
from .frames import is_script, module_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CODE = (".py", ".pyc", ".pyi", ".so", ".dylib", ".lock")
_SYSTEM = ("/proc/", "/sys/", "/etc/", "/usr/share/", "/usr/lib/")
# Their files are logs, settings, or caches that they key and check themselves.
_HOUSEKEEPERS = (
    *(*private.COMPILERS, "torch.utils.cpp_extension", "triton", "numba", "jax"),
    *("matplotlib", "wandb", "mlflow", "tensorboard", "logging", "linecache", "multiprocessing.util", "filelock"),
    *("datasets", "evaluate", "tiktoken", "importlib", "_frozen_importlib", "huggingface_hub", "torch.hub"),
    *("_orch_probe.overlay.changes", "_orch_probe.lines.values"),
)
SETTINGS_FILES = (".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin")
MOST_FILES_A_LINE = 16
_MOST_SETTINGS_A_LINE = 128  # Hydra reads them all on one
_MOST_FORKS = 8  # a DataLoader starts new workers in every epoch, to read the same files

_busy: set[int] = set()
_seen: dict[tuple[Any, int], set[str]] = {}
_forks = 0
_muted = False


def watch() -> None:
    sys.addaudithook(_hear)
    os.register_at_fork(before=_count_fork, after_in_child=_mute_late_forks)


def note_opened(name: Any) -> None:
    """For a file that a library opens outside Python."""
    if '"portable": true' in os.environ.get("ORCH_PROBE", ""):
        _hear("open", (name, "r", os.O_RDONLY))


def _count_fork() -> None:
    global _forks
    _forks += 1


def _mute_late_forks() -> None:
    global _muted
    _muted = _forks > _MOST_FORKS


def _hear(event: str, args: Any) -> None:
    if event != "open" or _muted or get_ident() in _busy or args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
        return
    _busy.add(get_ident())
    try:
        _opened(args[0])
    except OSError:
        pass  # the script's own call is about to meet the same
    except Exception as error:
        if not sys.is_finalizing():
            from . import trace

            trace.report_fault("watching files", error)
    finally:
        _busy.discard(get_ident())


def _script_frame() -> Any:
    """The script's innermost frame, or None if a library acts for itself."""
    frame: Any = sys._getframe(2)
    while frame is not None and not is_script(frame):
        if any(module_of(frame).startswith(f"{name}.") for name in _HOUSEKEEPERS):
            return None
        frame = frame.f_back
    return frame


def _opened(name: Any) -> None:
    if not isinstance(name, (str, bytes, os.PathLike)):
        return
    path = os.fsdecode(name)
    if path.endswith(_CODE) or path.startswith(_SYSTEM) or "-packages" in path or "__pycache__" in path:
        return
    if path.startswith(os.environ["ORCH_PROBE_FOLDER"] + os.sep) or (frame := _script_frame()) is None:
        return
    seen = _seen.setdefault((frame.f_code, frame.f_lineno), set())
    if path not in seen and len(seen) < (_MOST_SETTINGS_A_LINE if path.endswith(SETTINGS_FILES) else MOST_FILES_A_LINE):
        seen.add(path)
        if os.path.isfile(path):
            _note_input(os.path.realpath(path), os.path.basename(path), frame)


def _note_input(path: str, name: str, frame: Any) -> None:
    import json

    from . import trace
    from .cache_idiom import reads_own_cache

    orders = json.loads(os.environ["ORCH_PROBE"])
    if os.path.getmtime(path) >= trace.cell_start():
        return
    workdir = os.path.realpath(orders["own_folders"][0])
    shown, script = (
        os.path.relpath(each, workdir) if lies_in(each, [workdir]) else each
        for each in (path, os.path.realpath(frame.f_code.co_filename))
    )
    if trace.IS_PORTABLE and not name.startswith("."):  # such as .env and .netrc, which each machine has its own of
        from . import portable

        reader = f"{os.path.basename(script) if os.path.isabs(script) else script}:{frame.f_lineno}"
        is_own = not os.path.isabs(shown)
        portable.note_read(path, name=shown if is_own else name, is_own=is_own, reader=reader)
    if not lies_in(path, orders["inputs"]) and reads_own_cache(frame):
        line = {"type": "file", "path": shown, "access": "read", "script": script, "line": frame.f_lineno}
        trace.append(trace.path_of("trace"), {**line, "cached": True})


def lies_in(path: str, folders: list[str]) -> bool:
    return any(os.path.commonpath([path, folder]) == folder for folder in map(os.path.realpath, folders))
