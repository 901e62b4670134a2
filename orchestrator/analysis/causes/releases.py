"""The two releases of the libraries that two sides ran."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from orchestrator.analysis.causes.library_modules import Definition, LibraryModule

UserLine = tuple[str, int]
Place = tuple[str, str]  # a module's path, and the key of a definition in it


@dataclass(frozen=True)
class Census:
    """What one side ran of its libraries."""

    sources: Mapping[str, bytes]  # of every module that it imported, by its path in site-packages
    calls: Sequence[Mapping[str, Any]]  # in the order of each function's first call
    packages: Mapping[str, Mapping[str, Any]]  # by the name under which each is imported

    def path_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in self.sources), None)


class Releases:
    def __init__(self) -> None:
        self.sides = (Census({}, (), {}), Census({}, (), {}))
        self.changed: dict[str, tuple[LibraryModule, LibraryModule]] = {}  # by path
        self.ran: tuple[dict[Place, Definition], ...] = ({}, {})  # in changed modules, once they were imported
        self.callers: dict[Place, list[UserLine]] = {}
        self._parsed = cache(LibraryModule)

    def learn(self, good: Census, bad: Census) -> None:
        """From replays that went at least as far as any before."""
        self.sides = (good, bad)
        for path, source in bad.sources.items():
            if (
                good.sources.get(path, source) != source
                and (old := self.module(0, path))
                and (new := self.module(1, path))
            ):
                self.changed[path] = (old, new)
        for side in (1, 0):
            for call in (each for each in self.sides[side].calls if not each["at_import"]):
                path = self.sides[side].path_of(call["module"] or "") or ""
                if path in self.changed and (key := self.changed[path][side].function_at(call["line"])):
                    self.ran[side][path, key] = self.changed[path][side].definitions[key]
                    self.callers.setdefault((path, key), []).extend([tuple(call["caller"])] if "caller" in call else [])

    def module(self, side: int, path: str) -> LibraryModule | None:
        with suppress(KeyError, ValueError):
            return self._parsed(path, self.sides[side].sources[path])
        return None

    def definitions(self, path: str, key: str | None) -> tuple[Definition | None, Definition | None]:
        good, bad = (module.definitions.get(key or "") for module in self.changed[path])
        return good, bad

    @property
    def compiled(self) -> list[str]:
        """The packages with compiled code whose releases differ."""
        good, bad = (side.packages for side in self.sides)
        return [top for top, facts in bad.items() if facts["has_compiled_code"] and good.get(top, facts) != facts]

    def versions(self) -> dict[str, tuple[str, str]]:
        """Of Python, torch and the packages that differ."""
        good, bad = ({each["name"]: each.get("version", "") for each in side.packages.values()} for side in self.sides)
        names = [name for name in bad if name in ("python", "torch") or good.get(name, bad[name]) != bad[name]]
        return {name: (good.get(name, ""), bad[name]) for name in sorted(names)}

    def origin(self, top: str) -> tuple[str, str, str] | None:
        """The repository and the two commits of a package that both sides have from git."""
        good, bad = (side.packages.get(top, {}) for side in self.sides)
        return (bad["repository"], good["commit"], bad["commit"]) if "commit" in good and "commit" in bad else None

    def unchanged_among(self, imported: Sequence[str]) -> list[str]:
        """Those modules that can't have imported a changed one, given the order in which each was complete."""
        changed = {path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in self.changed}
        earlier = set(imported[: next((at for at, name in enumerate(imported) if name in changed), None)])
        if "torch" in earlier and not any(name.startswith("torch.") for name in changed):
            earlier.update(name for name in imported if name.startswith("torch."))  # it loads much on first use
        return [name for name in imported if name in earlier and name.partition(".")[0] in earlier]
