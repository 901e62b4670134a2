"""Says from which of the user's lines a call comes."""

from __future__ import annotations

import linecache
import os
import sys
from typing import Any

from ..process.installed import is_installed

_PROBE = os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + os.sep
_MEASURING = (f"{_PROBE}recording", f"{_PROBE}inspection")
# In the caller's own process, the probe is a part of orch's package.
_ORCH = os.path.dirname(os.path.dirname(_PROBE[:-1])) + os.sep if __name__.startswith("orchestrator.") else _PROBE
_MOST_CALLERS = 5
_FUNCTIONS_OF_TORCH = ("torch.nn.functional", "torch.functional", "torch._", "torch.utils._", "torch.overrides")


class Places:
    def __init__(self, workdir: str) -> None:
        self._root = os.path.realpath(workdir)
        self._files: dict[str, tuple[str, str]] = {}
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._sites: list[tuple[Any, ...]] = []

    def here(self) -> int | None:
        """The number of a site. None for the probe's own measuring."""
        frame: Any = sys._getframe(1)
        lines: list[tuple[str, int, str]] = []
        is_direct, library = True, ""
        while frame is not None and len(lines) < _MOST_CALLERS:
            code = frame.f_code
            kind = (self._files.get(code.co_filename) or self._learn(code.co_filename))[0]
            if kind == "own":
                lines.append((code.co_filename, frame.f_lineno, code.co_name))
            elif kind == "measuring" and not lines:
                return None
            elif kind == "library" and not lines:
                module = frame.f_globals.get("__name__") or ""
                is_direct = is_direct and module.startswith(_FUNCTIONS_OF_TORCH)
                if not (library or module.startswith("torch.")):
                    library = f"{module}.{getattr(code, 'co_qualname', code.co_name)}"
            frame = frame.f_back
        site = (is_direct, library, *lines)
        if site not in self._numbers:
            self._numbers[site] = len(self._sites)
            self._sites.append(site)
        return self._numbers[site]

    def _learn(self, file: str) -> tuple[str, str]:
        real = os.path.realpath(file)
        if real.startswith(_ORCH):
            kind = "measuring" if real.startswith(_MEASURING) else "probe"
        else:
            is_code = os.path.isfile(real) or file in linecache.cache  # a notebook's cell is only there
            kind = "own" if is_code and file[:5] != "<eval" and not is_installed(real, self._root) else "library"
        is_within = real.startswith(self._root + os.sep) and os.path.isfile(real)
        self._files[file] = kind, os.path.relpath(real, self._root) if is_within else file
        return self._files[file]

    def function(self, number: int) -> tuple[Any, ...]:
        """What is the same for all sites in one function, be it the user's or a library's."""
        _, library, *lines = self._sites[number]
        return (library,) if library else tuple((file, name) for file, _, name in lines[:1])

    def record(self, number: int) -> dict[str, Any]:
        """With the lines in the workdir, if there are any."""

        def shown(file: str, line: int, function: str) -> dict[str, Any]:
            code = linecache.getline(file, line or 0).strip()[:300]
            return {"file": self._files[file][1], "line": line or 0, "function": function, "code": code}

        is_direct, library, *lines = self._sites[number]
        every = [shown(*each) for each in lines]
        own = [each for each in every if not os.path.isabs(each["file"])] or every
        return {"type": "site", "is_direct": is_direct, "library": library, "lines": own}

    def records(self) -> list[dict[str, Any]]:
        return [self.record(number) for number in range(len(self._sites))]
