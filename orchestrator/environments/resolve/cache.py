"""Remembers resolutions, so that a sweep that is run again needs neither uv nor a network, and keeps its versions."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.environments.resolve.lock_export import fingerprints
from orchestrator.files import DamagedFile, digest, read_json, write_json
from orchestrator.records.environments import Environment
from orchestrator.records.notes import stored_note
from orchestrator.records.plain import encode

ExportedLock = tuple[Environment, dict[str, str]]  # with the fingerprints of its local files


class ResolutionCache:
    """Keys are those of recipes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, keys: Iterable[str]) -> dict[str, Environment] | None:
        """The answer for just this set of recipes, unless a local wheel of it has been rebuilt."""
        with suppress(OSError, DamagedFile, KeyError, TypeError):
            stored = read_json(self._set_file(keys))
            if fingerprints(stored["files"]).items() <= stored["files"].items():
                return {key: _environment(values) for key, values in stored["environments"].items()}
        return None

    def last(self, key: str) -> Environment | None:
        """What a recipe resolved to last, whichever others were with it."""
        with suppress(OSError, DamagedFile, KeyError, TypeError):
            return _environment(read_json(self.folder / f"one-{key}.json")["environment"])
        return None

    def save(self, exported: Mapping[str, ExportedLock], *, whole: bool) -> None:
        """A set with a failure isn't `whole`: it is resolved again next time, when the index may have recovered."""
        for key, (environment, _) in exported.items():
            write_json(self.folder / f"one-{key}.json", {"environment": encode(environment)})
        if whole:
            environments = {key: encode(environment) for key, (environment, _) in exported.items()}
            files = {path: checksum for _, found in exported.values() for path, checksum in found.items()}
            write_json(self._set_file(exported), {"environments": environments, "files": files})

    def _set_file(self, keys: Iterable[str]) -> Path:
        return self.folder / f"set-{digest(sorted(keys), 24)}.json"


def _environment(stored: dict[str, Any]) -> Environment:
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    values["notes"] = tuple(map(stored_note, values.get("notes", ())))
    return Environment(**values)
