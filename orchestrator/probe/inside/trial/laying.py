"""Has Python load some installed modules from other source, as if they had been edited in place."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import linecache
import os
import sys
from typing import Any

from ..process import trace


def lay_over(folder: str) -> None:
    """Its files are named after their modules: `a.b.py`, or `a.b.__init__.py` for a package."""
    paths = {name[:-3]: os.path.join(folder, name) for name in os.listdir(folder)}
    loader: Any = importlib.machinery.SourceFileLoader
    get_code = loader.get_code

    def laid_code(self: Any, name: str) -> Any:
        path = paths.get(name) or paths.get(f"{name}.__init__")
        if path is None:
            return get_code(self, name)
        with open(path, "rb") as file:
            source = importlib.util.decode_source(file.read())
        linecache.cache[self.path] = (len(source), None, source.splitlines(True), self.path)  # for `inspect`
        trace.append(trace.path_of("laid"), {"type": "laid", "module": name})
        return compile(source, self.path, "exec", dont_inherit=True)

    loader.get_code = laid_code
    sys.meta_path.append(_Lacking(paths))


class _Lacking:
    """Comes last, so it finds only what this release doesn't have."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if package := self._paths.get(f"{name}.__init__"):
            return importlib.util.spec_from_file_location(name, package, submodule_search_locations=[])
        return importlib.util.spec_from_file_location(name, self._paths[name]) if name in self._paths else None
