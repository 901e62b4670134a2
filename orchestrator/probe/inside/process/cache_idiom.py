"""Tells a cache from a dataset by the code that reads it: a script makes its cache where it finds none."""

from __future__ import annotations

import ast
import functools
import re
from typing import Any, Iterator

_TESTS = re.compile(r"exists|is_?file|is_?dir")
_WRITES = re.compile(r"(?i).*(save|dump|write).*|to_(csv|json|parquet|pickle|feather|hdf)|tofile|replace|rename")
_DOWNLOADS = re.compile(r"(?i)download|urlopen|urlretrieve|'request'|requests|httpx|wget|curl")
_STARTS = ("system", "run", "call", "check_call", "Popen")  # a program, which may be a downloader
_MISSING = re.compile(r"FileNotFoundError|OSError|IOError")
_FILE_KEYWORD = re.compile(r"f|fname|(file|path).*")
_PATH_METHODS = re.compile(r"(read|write)_(text|bytes)")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CALLERS = 2  # a helper such as `load(path)` may do the reading


def reads_own_cache(frame: Any) -> bool:
    for _ in range(_CALLERS + 1):
        if frame is None or "-packages" in frame.f_code.co_filename:
            break
        if _is_cache_read(frame.f_code.co_filename, frame.f_lineno):
            return True
        frame = frame.f_back
    return False


@functools.lru_cache(maxsize=None)
def _is_cache_read(file: str, line: int) -> bool:
    """Whether a path on this line is one that the same code looks for, and writes."""
    tree = _parsed(file)
    here = [node for node in ast.walk(tree) if _spans(node, line)]
    paths = {path for call in here if isinstance(call, ast.Call) for path in _operands(call)}
    function = next((node for node in reversed(here) if isinstance(node, _FUNCTIONS)), tree)
    local = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    local |= {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
    tried = any(isinstance(node, ast.Try) and node.handlers and _spans(node.body[0], line) for node in here)
    for path in paths:
        is_local = any(path == f"Name(id={name!r}, ctx=Load())" for name in local)
        scope = function if is_local else tree
        calls = [node for node in ast.walk(scope) if isinstance(node, ast.Call) and path in _operands(node)]
        writes = [call.lineno for call in calls if _writes(call) and not _downloads(scope, call.lineno)]
        looked_for = tried or any(map(_is_test, calls)) or any(_is_guarded(scope, at) for at in (line, *writes))
        if writes and looked_for:
            return True
    return False


@functools.lru_cache(maxsize=16)
def _parsed(file: str) -> ast.AST:
    try:
        with open(file, "rb") as source:
            return ast.parse(source.read())
    except (OSError, SyntaxError, ValueError):
        return ast.parse("")


def _spans(node: Any, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= node.end_lineno)


def _name_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_TESTS.fullmatch(_name_of(node)))


def _is_guarded(scope: ast.AST, line: int) -> bool:
    """By a test for any file, such as the cache's folder."""
    branches = [node for node in ast.walk(scope) if isinstance(node, ast.If) and _spans(node, line)]
    return any(_is_test(node) for branch in branches for node in ast.walk(branch.test))


def _operands(call: ast.Call) -> Iterator[str]:
    """Whatever may be the file: an argument, or the object whose method it is."""
    nodes = [*call.args, *(keyword.value for keyword in call.keywords if _FILE_KEYWORD.fullmatch(keyword.arg or ""))]
    takes_no_file = all(isinstance(node, ast.Constant) for node in call.args)
    if _PATH_METHODS.fullmatch(_name_of(call)) or (takes_no_file and (_name_of(call) == "open" or _is_test(call))):
        nodes = [getattr(call.func, "value", call), *nodes]
    for node in nodes:
        while isinstance(node, ast.Call) and _name_of(node) in ("str", "Path") and len(node.args) == 1:
            node = node.args[0]
        if not isinstance(node, ast.Constant) or len(str(node.value)) > 3:
            yield ast.dump(node)


def _writes(call: ast.Call) -> bool:
    if _name_of(call) != "open":
        return bool(_WRITES.fullmatch(_name_of(call)))
    modes = [node.value for node in ast.walk(call) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return any(re.fullmatch(r"[wx][bt+]*", mode) for mode in modes)


def _downloads(scope: ast.AST, line: int) -> bool:
    """Whether the branch that writes the file gets it from a server."""
    branches = [node for node in ast.walk(scope) if isinstance(node, (ast.If, ast.ExceptHandler, *_FUNCTIONS))]
    branch = next((node for node in reversed(branches) if _spans(node, line)), None)
    return branch is not None and _asks_a_server([branch], scope)


@functools.lru_cache(maxsize=None)
def fetches_what_is_missing(file: str, line: int) -> bool:
    """Whether this line is in a branch that downloads, and that is taken only if some file isn't there."""
    tree = _parsed(file)
    branches: list[list[Any]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ExceptHandler) and _MISSING.search(ast.dump(node.type) if node.type else ""):
            branches.append(node.body)
        body = getattr(node, "body", None)
        for number, each in enumerate(body if isinstance(body, list) else []):
            if isinstance(each, ast.If) and any(map(_is_test, ast.walk(each.test))):
                leaves = isinstance(each.body[-1], (ast.Return, ast.Continue))
                branches += [each.body, each.orelse, node.body[number + 1 :] if leaves else []]  # type: ignore[attr-defined]
    return any(any(_spans(node, line) for node in branch) and _asks_a_server(branch, tree) for branch in branches)


def _asks_a_server(nodes: list[Any], tree: ast.AST, depth: int = _CALLERS) -> bool:
    """Directly, or through one of the same file's functions."""
    calls = [call for node in nodes for call in ast.walk(node) if isinstance(call, ast.Call)]
    if any(_DOWNLOADS.search(ast.dump(call if _name_of(call) in _STARTS else call.func)) for call in calls):
        return True
    names = set(map(_name_of, calls))
    called = [node for node in ast.walk(tree) if isinstance(node, _FUNCTIONS) and node.name in names]
    return bool(depth and called) and _asks_a_server(called, tree, depth - 1)
