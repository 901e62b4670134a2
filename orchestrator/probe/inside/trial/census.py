"""Lists the library functions that a run calls, with the user's lines that led there, and sends their source."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
import zipfile
from typing import Any

from ..lockstep import exchange
from ..process import trace
from ..process.frames import STANDARD_LIBRARY
from ..process.imports import module_files
from ..process.installed import is_installed

_PROBE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__)))) + os.sep
_OWN, _LIBRARY, _NEITHER = range(3)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.callers: list[Any] = []  # the user's running frames, and None for each import of a library


class Census:
    def __init__(self, workdir: str) -> None:
        self._workdir, self._thread = os.path.realpath(workdir), _Thread()
        self._kinds: dict[str, int] = {}
        self._seen: set[tuple[Any, ...]] = set()

    def _kind_of(self, file: str) -> int:
        real = os.path.realpath(file)
        is_standard = file.startswith(STANDARD_LIBRARY) and "-packages/" not in file
        if is_standard or file.startswith("<") or real.startswith(_PROBE):
            return _NEITHER
        is_own = real.startswith(self._workdir + os.sep) and not is_installed(real, self._workdir)
        return _OWN if is_own else _LIBRARY

    def on_call(self, frame: Any, _event: str, _argument: Any) -> Any:
        code, callers = frame.f_code, self._thread.callers
        kind = self._kinds.get(code.co_filename)
        if kind is None:
            kind = self._kinds[code.co_filename] = self._kind_of(code.co_filename)
        if kind == _OWN or (kind == _LIBRARY and code.co_name == "<module>"):
            callers.append(frame if kind == _OWN else None)
            frame.f_trace_lines = False
            return self._on_return
        if kind == _LIBRARY:
            caller = callers[-1] if callers else frame
            key = (
                code.co_filename,
                code.co_firstlineno,
                caller and caller is not frame and (caller.f_code, caller.f_lineno),
            )
            if key not in self._seen:
                self._seen.add(key)
                self._note(frame, caller)
        return None

    def _on_return(self, _frame: Any, event: str, _argument: Any) -> Any:
        if event == "return":
            del self._thread.callers[-1:]
        return self._on_return

    @trace.guarded
    def _note(self, frame: Any, caller: Any) -> None:
        code = frame.f_code
        line = {"type": "call", "path": code.co_filename, "line": code.co_firstlineno, "at_import": caller is None}
        line["module"] = frame.f_globals.get("__name__")
        if caller is not None and caller is not frame:
            file = os.path.relpath(os.path.realpath(caller.f_code.co_filename), self._workdir)
            line["caller"] = [file, caller.f_lineno]
        trace.append(trace.path_of("census"), line)

    @trace.guarded
    def send_sources(self) -> None:
        sys.settrace(None)
        if "torch" not in sys.modules or trace.rank():
            return
        files = module_files()
        with contextlib.suppress(FileNotFoundError), open(trace.path_of("census")) as calls:  # a loader's workers too
            files.update({each["module"]: each["path"] for each in map(json.loads, calls) if each.get("module")})
        files = {
            name: file for name, file in files.items() if isinstance(file, str) and self._kind_of(file) == _LIBRARY
        }
        path = exchange.outgoing(f"census/{os.getpid()}.zip")
        with zipfile.ZipFile(str(path), "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            for name, file in files.items():
                parts = name.split(".") + ["__init__"] * file.endswith("__init__.py")
                if file.endswith(f"/{'/'.join(parts)}.py") and os.path.isfile(file):  # and not a module's other name
                    archive.write(file, "/".join(parts) + ".py")
            compiled = {name.partition(".")[0] for name, file in files.items() if file.endswith((".so", ".pyd"))}
            archive.writestr(
                "packages.json", json.dumps(_packages({name.partition(".")[0] for name in files}, compiled))
            )


def _packages(names: set[str], compiled: set[str]) -> dict[str, dict[str, Any]]:
    """By the name under which each is imported."""
    from importlib import metadata

    found: dict[str, dict[str, Any]] = {name: {"name": name, "has_compiled_code": name in compiled} for name in names}
    for each in reversed(list(metadata.distributions())):
        tops = {line.partition("/")[0].partition(".py,")[0] for line in (each.read_text("RECORD") or "").splitlines()}
        for name in tops & names:
            origin = json.loads(each.read_text("direct_url.json") or "{}")
            found[name].update(name=each.metadata["Name"], version=each.version)
            if commit := origin.get("vcs_info", {}).get("commit_id"):
                found[name].update(repository=origin["url"], commit=commit)
    return {**found, "": {"name": "python", "version": sys.version.split()[0], "has_compiled_code": False}}


def start(workdir: str) -> None:
    census = Census(workdir)
    atexit.register(census.send_sources)
    threading.settrace(census.on_call)
    sys.settrace(census.on_call)
