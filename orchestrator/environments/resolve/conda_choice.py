"""Decides which recipes get conda's packages, and finds those. The answer is remembered, a fallback's too."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, astuple, replace
from functools import partial
from pathlib import Path

from orchestrator.environments.conda.channels import Channels, CondaFailure
from orchestrator.environments.conda.locks import CondaLock
from orchestrator.environments.conda.settings import settings_files
from orchestrator.environments.conda.solving import change, solve_file
from orchestrator.environments.formats.conda import index_name, is_native
from orchestrator.environments.resolve.cache import ResolutionCache
from orchestrator.environments.resolve.recipes import Recipe
from orchestrator.files import DamagedFile, digest, read_json, write_json
from orchestrator.records.environments import CondaSpec, Description
from orchestrator.records.notes import Note, stored_note
from orchestrator.records.plain import encode

_FOR_THE_INDEX = ("native-packages-left-out", "conda-version-not-for-pip")


def choose_conda(recipes: Sequence[Recipe], cache: ResolutionCache, *, refresh: bool) -> None:
    """Gives each recipe that has channels its `conda`, its `fallback` or its `error`.

    A file's cells are decided together, so that the source of their packages can't move with an axis.
    """
    by_file: dict[object, list[Recipe]] = {}
    for recipe in recipes:
        request = recipe.request
        by_file.setdefault((request.environment or request.base, request.platform, request.conda), []).append(recipe)
    for family in by_file.values():
        _Family(family, cache, refresh).decide()


class _Family:
    def __init__(self, recipes: Sequence[Recipe], cache: ResolutionCache, refresh: bool) -> None:
        first = recipes[0]
        assert first.description
        self._recipes, self._cache, self._refresh = recipes, cache, refresh
        self._description: Description = first.description
        self._is_trial = first.request.conda is not None  # of a search, for which nothing may stand in
        self._channels = Channels(self._description.channels, first.origins, first.request.platform)
        stated = [*map(astuple, self._description.conda_specs), self._description.channels]
        self._key = digest([stated, asdict(first.request.platform), self._is_trial], 24)

    def decide(self) -> None:
        base = self._remembered(self._key, self._solve_file)
        if isinstance(base, CondaLock):
            served = self._axes_on_channels(base)
            for recipe in self._recipes:
                self._take(recipe, base, served)
            return
        for recipe in self._recipes:
            if self._is_trial:
                recipe.error = str(base.fields.get("error") or "The channels have changed since the search began.")
                recipe.key = digest([recipe.key, self._key, recipe.request.conda], 24)
            else:
                recipe.fallback = base

    def _solve_file(self) -> CondaLock | Note:
        obstacles = list(self._channels.obstacles.values())
        if obstacles and (self._is_trial or not self._channels.usable):
            return obstacles[0]
        try:
            lock = solve_file(self._description.conda_specs, self._channels)
        except CondaFailure as failure:
            return Note("conda-unsolvable", error=str(failure))
        if self._is_trial and {*lock.absent, *lock.rebuilt} - {"python"}:
            return Note("conda-unsolvable", error=f"The channels no longer have {[*lock.absent, *lock.rebuilt][0]}.")
        return replace(lock, obstacles=tuple(obstacles))

    def _axes_on_channels(self, base: CondaLock) -> dict[str, bool]:
        """For each axis over one of conda's packages, whether the channels have all of its versions."""
        from_pip = self._description.requirements.keys() - set(self._description.conda)
        served: dict[str, bool] = {}
        for name, version in {pair for recipe in self._recipes for pair in recipe.request.versions}:
            if name not in from_pip and (holders := base.holders(name)):
                wish = CondaSpec(holders[0], version)
                is_offered = (
                    version.lower() == "latest" or holders[0] not in base.provides or self._is_offered(wish, base)
                )
                served[name] = served.get(name, True) and is_offered
        return served

    def _is_offered(self, wish: CondaSpec, base: CondaLock) -> bool:
        file = self._file(digest([self._key, astuple(wish)], 24))
        if not self._refresh:
            with suppress(OSError, DamagedFile, KeyError):
                return bool(read_json(file)["offered"])
        if self._lost(base):
            return True  # its cells fail for now, which is better than moving all others to the index
        offered = bool(self._channels.records(wish))
        write_json(file, {"offered": offered})
        return offered

    def _take(self, recipe: Recipe, base: CondaLock, served: dict[str, bool]) -> None:
        request, source = recipe.request, str(self._description.source)
        axes = {name: version for name, version in request.versions if served.get(name)}
        wishes = [CondaSpec(base.holders(name)[0], version.lower()) for name, version in axes.items()]
        wishes += request.conda or ()
        if request.python and request.python != base.python:
            wishes.append(CondaSpec("python", request.python.lower()))
        without = sorted({holder for name in (*axes, *request.without) for holder in base.holders(name)})
        question = [base.addresses, [*map(astuple, wishes)], without, request.conda_donors, request.exact]
        lock: CondaLock | Note = base
        if wishes or without:
            lock = self._remembered(
                digest([self._key, question], 24), partial(self._change, recipe, base, wishes, without)
            )
        if isinstance(lock, Note):
            recipe.key, recipe.error = digest([recipe.key, question], 24), str(lock.fields["error"])
            return
        recipe.key, recipe.conda = digest([recipe.key, lock.addresses, sorted(axes)], 24), lock
        # The index is asked for the file's pip section, and for Python packages that no channel has.
        absent = {index_name(name) for name in lock.absent if not is_native(name)}
        on_channels = set(self._description.conda) - absent
        recipe.based = {name: lines for name, lines in recipe.based.items() if name not in (*on_channels, *axes)}
        recipe.asked = {name: lines for name, lines in recipe.asked.items() if name not in axes}
        recipe.latest = tuple(name for name in recipe.latest if name not in axes)
        recipe.origins += map(str, settings_files(os.environ))
        recipe.notes = [note for note in recipe.notes if note.code not in _FOR_THE_INDEX]
        recipe.notes += _notes(source, base, lock, sorted(name for name in served if not served[name]))

    def _change(self, recipe: Recipe, base: CondaLock, wishes: list[CondaSpec], without: list[str]) -> CondaLock | Note:
        specs, request = self._description.conda_specs, recipe.request
        try:
            if lost := self._lost(base):
                raise CondaFailure(f"The channel {lost[0]} can't be used now.")
            return change(
                base, specs, wishes, self._channels, without=without, donors=request.conda_donors, exact=request.exact
            )
        except CondaFailure as failure:
            return Note("conda-unsolvable", error=str(failure))

    def _lost(self, base: CondaLock) -> list[str]:
        """The channels that it was solved on, and that can't be used now."""
        return [name for name in base.channels if name in self._channels.obstacles]

    def _file(self, key: str) -> Path:
        return self._cache.folder / f"conda-{key}.json"

    def _remembered(self, key: str, solve: Callable[[], CondaLock | Note]) -> CondaLock | Note:
        """A fallback is remembered too, so that a sweep keeps its cells. An error isn't: the channel may recover."""
        if not self._refresh:
            with suppress(OSError, DamagedFile, KeyError, TypeError, ValueError):
                stored = read_json(self._file(key))
                return _stored_lock(stored["lock"]) if "lock" in stored else stored_note(stored["fallback"])
        answer = solve()
        if isinstance(answer, CondaLock):
            write_json(self._file(key), {"lock": encode(answer)})
        elif key == self._key and not self._is_trial:
            write_json(self._file(key), {"fallback": encode(answer)})
        return answer


def _stored_lock(stored: dict) -> CondaLock:
    values: dict = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    values["moves"] = tuple(map(tuple, stored["moves"]))
    values["obstacles"] = tuple(map(stored_note, stored["obstacles"]))
    return CondaLock(**values)


def _notes(source: str, base: CondaLock, lock: CondaLock, unserved: Sequence[str]) -> list[Note]:
    lists = {
        "conda-builds-replaced": base.rebuilt,
        "conda-packages-from-index": [name for name in base.absent if not is_native(name)],
        "conda-libraries-missing": [name for name in base.absent if is_native(name)],
        "conda-axes-from-index": unserved,
    }
    notes = [Note("channel-skipped", source=source, obstacle=obstacle) for obstacle in base.obstacles]
    notes += [Note(code, source=source, packages=tuple(names)) for code, names in lists.items() if names]
    return notes + ([Note("packages-moved", base=source, moves=lock.moves)] if lock.moves else [])
