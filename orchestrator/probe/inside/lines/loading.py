"""Has Python run the rewritten form of the workdir's files, however it comes to load them."""

from __future__ import annotations

import atexit
import builtins
import contextlib
import importlib.machinery
import importlib.util
import os
import runpy
import sys
import warnings
from typing import Any, Callable

from ..process import portable, trace
from ..process.installed import is_installed
from . import originals
from .rewriting import HOOKS, rewritten

_PROBE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_roots: list[str] = []
_rewrite: Callable[[str, str], Any]
is_rewriting = True
hooks_are_global = False
REWRITTEN: dict[str, str] = {}  # each file's path, and the same relative to the workdir


def _with_hooks(source: str, relative: str) -> Any:
    return rewritten(source, relative, hooks_are_global)


def rewrite_files_in(workdir: str, rewrite: Callable[[str, str], Any] = _with_hooks) -> None:
    """`rewrite` gets a file's text and its path, and gives its tree, or None to leave it as it is."""
    global _rewrite
    _rewrite = rewrite
    _roots.append(os.path.realpath(workdir))
    loader: Any = importlib.machinery.SourceFileLoader
    get_code, from_file = loader.get_code, runpy._get_code_from_file  # type: ignore[attr-defined]

    def code_for_path(*arguments: Any) -> Any:
        found = from_file(*arguments)
        code = _code_of(arguments[-1], is_script=True)
        return found if code is None else (code, found[1]) if isinstance(found, tuple) else code

    def code_for_module(self: Any, name: str) -> Any:
        """Past the cached bytecode, which is neither read nor written."""
        if portable.IS_ON:
            _note_if_outside(name, self.path)
        return _code_of(self.path) or get_code(self, name)

    loader.get_code = code_for_module
    runpy._get_code_from_file = code_for_path  # type: ignore[attr-defined]
    _hear.__cantrace__ = True  # type: ignore[attr-defined]
    sys.addaudithook(_hear)
    atexit.register(_end_as_interrupted)
    if portable.IS_ON:
        portable.note_any_crash(lambda path: _own_path(path, is_script=False))


def make_hooks_global() -> None:
    """torch.compile can't read a builtin that it doesn't know. Other scripts keep their globals to themselves."""
    global hooks_are_global
    hooks_are_global = True
    spaces = [vars(module) for module in list(sys.modules.values()) if type(module) is type(sys)]
    frame: Any = sys._getframe()
    while frame is not None:
        spaces, frame = [*spaces, frame.f_globals], frame.f_back
    for variables in spaces:
        if isinstance(variables.get("__file__"), str) and variables["__file__"] in REWRITTEN:
            variables[HOOKS] = getattr(builtins, HOOKS)


def _own_path(path: str, is_script: bool) -> str | None:
    """Relative to the workdir, for a file of the user's. A script that lies elsewhere is theirs too."""
    real = os.path.realpath(path)
    if is_installed(real, _roots[0]) or (not real.endswith(".py") and not is_script):
        return None
    if real.startswith(_PROBE):
        return None
    if real.startswith(_roots[0] + os.sep):
        return os.path.relpath(real, _roots[0])
    return os.path.basename(real) if is_script and real.endswith(".py") else None


@trace.guarded
def _note_if_outside(name: str, path: str) -> None:
    """Code that is neither in the workdir nor installed, such as an editable package, has no version to go by."""
    real = os.path.realpath(path)
    is_known = real.startswith((_PROBE, _roots[0] + os.sep)) or is_installed(real, os.sep)
    if not is_known and name not in ("sitecustomize", "usercustomize"):
        with open(path, "rb") as file:
            portable.note("outside", module=name, digest=portable.code_digest(file.read().decode(errors="replace")))


def _code_of(path: str, is_script: bool = False) -> Any:
    relative = _own_path(path, is_script)
    if relative is None:
        return None
    try:
        with open(path, "rb") as file:
            source = importlib.util.decode_source(file.read())
        portable.note("code", file=relative, path=os.path.abspath(path), digest=portable.code_digest(source))
        if not (is_rewriting and (tree := _rewrite(source, relative))):
            return None
        code = compile(tree, path, "exec", dont_inherit=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the compiler has just given them
            originals.pair_up(code, compile(source, path, "exec", dont_inherit=True))
        REWRITTEN[path] = relative
        return code
    except Exception as error:
        trace.report_fault(f"following {relative}", error)
        return None


def _hear(event: str, arguments: Any) -> None:
    if event == "object.__getattr__":
        if arguments[1] == "__code__":
            originals.restore_if_read(arguments[0])
    # `python FILE` passes by every loader, so the file is run from the audit event that comes just before it.
    elif event == "cpython.run_file" and (code := _code_of(arguments[0], is_script=True)):
        variables = vars(sys.modules["__main__"])
        loader = importlib.machinery.SourceFileLoader("__main__", arguments[0])
        variables.update(__file__=arguments[0], __cached__=None, __loader__=loader)
        try:
            exec(code, variables)
        except BaseException as error:
            error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)  # less this frame
            raise
        raise SystemExit


def _end_as_interrupted() -> None:
    """Python ends by SIGINT if the last code that it ran from text raised KeyboardInterrupt, as a script may."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
