"""Acts when the script imports a module, and notes the imports that orch asked about."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_actions: dict[str, list[Callable[[Any], None]]] = {}
_NOTED_IMPORTS = os.environ.get("ORCH_PROBE_IMPORTS", "").split()


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder())
    _actions.update({name: [] for name in _NOTED_IMPORTS})


def after_import(name: str, action: Callable[[Any], None]) -> None:
    if name in sys.modules:
        _act(action, sys.modules[name])
    else:
        _actions.setdefault(name, []).append(action)


def module_files() -> dict[str, Any]:
    """Of each imported module, in the order in which they were complete. None for one that has no file."""
    return {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}


def is_a(value: Any, module: str, name: str) -> bool:
    """Without importing that module."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and issubclass(type(value), kind)


def _note_import(module: Any) -> None:
    with open(os.path.join(os.environ["ORCH_PROBE_FOLDER"], "trace.jsonl"), "ab") as file:
        file.write(f'{{"type": "imported", "name": "{module.__name__}"}}\n'.encode())


def _act(action: Callable[[Any], None], module: Any) -> None:
    try:
        action(module)
    except Exception as error:
        from . import faults

        faults.setup_failed(module.__name__, error)


class _Finder:
    """Lets the usual finders find a module, and acts once it has been run."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        if name in _NOTED_IMPORTS:
            _act(_note_import, module)  # first, since an import that fails counts too
        self._loader.exec_module(module)
        for action in _actions.pop(name, []):
            _act(action, module)
