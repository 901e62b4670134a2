"""Gives functions back the code that they would have had without the probe."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from types import CodeType, FunctionType
from typing import Any

from .rewriting import HOOKS

# These compile a function's bytecode, or send it to a process that knows nothing of the hooks.
_READERS = ("numba", "cloudpickle", "dill")
_originals: dict[int, tuple[CodeType, CodeType]] = {}  # by the id of the rewritten code, which is thus kept alive


def pair_up(rewritten: CodeType, original: CodeType) -> None:
    mine, theirs = _inner(rewritten), _inner(original)
    for place, codes in mine.items():
        hooked = [code for code in codes if _has_hooks(code)]  # a lambda is there twice, once as it was
        for code, plain in zip(hooked, theirs[place]) if len(hooked) == len(theirs[place]) else ():
            if code.co_freevars == plain.co_freevars:
                _originals[id(code)] = code, plain
                pair_up(code, plain)


def _has_hooks(code: CodeType) -> bool:
    """A class's body, or the scope of a generic's parameters, may only hold code that has them."""
    return HOOKS in code.co_names or any(_has_hooks(each) for each in code.co_consts if isinstance(each, CodeType))


def _inner(code: CodeType) -> dict[tuple[str, int], list[CodeType]]:
    found = defaultdict(list)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            found[each.co_name, each.co_firstlineno].append(each)
    return found


def restore_if_read(function: Any) -> None:
    """For the audit event that comes just before `function.__code__` is read."""
    reader = sys._getframe(1).f_back
    module = str(reader.f_globals.get("__name__")) if reader else ""
    if type(function) is FunctionType and any(name in module for name in _READERS):
        _restore(function)


def restore_all(files: Any) -> None:
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__globals__.get("__file__") in files:
            _restore(each)


def _restore(function: Any) -> None:
    if pair := _originals.get(id(function.__code__)):
        function.__code__ = pair[1]
