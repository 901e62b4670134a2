"""Finds the modules that the run wrote. Python's own finders don't go through `os`."""

from __future__ import annotations

import sys

from .places import FILES, Place, is_used, locate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MACHINERY = sys.modules["_frozen_importlib_external"]


def find_written_modules() -> None:
    finders, usual = sys.meta_path, _MACHINERY.PathFinder
    finders.insert(finders.index(usual) if usual in finders else len(finders), _Finder())


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        entries = list(sys.path if path is None else path) if is_used() else []
        for number, entry in enumerate(entries):
            place = locate(entry or ".")
            if place and place.above and (spec := _written(name, place)):
                # A folder with no __init__.py is a package only if there is no other of its name.
                other = _MACHINERY.PathFinder.find_spec(name, entries[:number] if spec.loader else entries)
                if other is None or (spec.loader and not other.loader):
                    return spec
        return None


def _written(name: str, folder: Place) -> Any:
    loaders = (_MACHINERY.ExtensionFileLoader, _MACHINERY.EXTENSION_SUFFIXES), (_MACHINERY.SourceFileLoader, [".py"])
    spec = _MACHINERY.FileFinder(FILES + folder.path, *loaders).find_spec(name)
    if spec and spec.submodule_search_locations:  # whose modules may lie on either side
        spec.submodule_search_locations = [f"{folder.path}/{name.rpartition('.')[2]}"]
    return spec
