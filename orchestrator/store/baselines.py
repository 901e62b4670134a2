"""A matrix's baseline: one small file that can be committed, and the files that it replaced."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.files import DamagedFile, check_format, digest, safe_name, write_atomically, write_json
from orchestrator.records.nights import Baseline
from orchestrator.records.plain import encode
from orchestrator.redaction import redact_variables
from orchestrator.store.encoding import decode
from orchestrator.text import read_text

SIZE_LIMIT = 64 * 2**20
_FORMAT_1_SUMMARIES = {"step_time": "median", "host_memory": "peak", "device_memory": "peak"}
_FORMAT_1_ABSENCES = {"it was skipped": "configuration-skipped", "its environment couldn't be made": "no-environment"}


def file_stem(matrix: str) -> str:
    """Names that can't be a file's keep a hash, so that `a/b` and `a b` stay apart."""
    stem = safe_name(matrix)
    return stem if stem == matrix else f"{stem}-{digest(matrix, 8)}".lstrip("-")


def pack(record: Any) -> dict[str, Any]:
    """A Baseline or a Night as plain data. Configurations often share their packages, so each set is written once."""
    plain = encode(record)
    environments = {}
    for configuration in plain["configurations"]:
        packages = configuration.pop("packages")
        configuration["environment"] = digest(packages, 8)
        environments[configuration["environment"]] = dict(sorted(packages.items()))
    return {**plain, "environments": environments}


def read_packed(path: Path, what: str) -> dict[str, Any]:
    """Undoes `pack`. Baselines pass through git and editors, so any encoding and line ends will do."""
    try:
        plain = json.loads(read_text(path, limit=SIZE_LIMIT, what=what))
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged ({error}). Restore it from git or a copy, or delete it.") from error
    check_format(plain.get("format") if isinstance(plain, dict) else None, path)
    try:
        for configuration in plain["configurations"]:
            configuration["packages"] = plain["environments"][configuration["environment"]]
            configuration.setdefault("summaries", _FORMAT_1_SUMMARIES)
            configuration.setdefault("sums_discarded", True)
            facts = configuration.get("facts", {})  # format 1 stored private values as they were
            variables = {fact.removeprefix("env."): facts[fact] for fact in facts if fact.startswith("env.")}
            facts |= {f"env.{name}": value for name, value in redact_variables(variables).items()}
            if isinstance(text := configuration.get("absent"), str):
                opening, _, reason = text.partition(": ")
                code = _FORMAT_1_ABSENCES.get(opening, "text")
                configuration["absent"] = {"code": code, "fields": {"reason": reason}, "text": text}
    except (KeyError, TypeError, AttributeError) as error:
        raise DamagedFile(f"{path} is damaged: it lacks part of {what} ({error}). Restore it, or delete it.") from error
    return dict(plain)


def read_baseline(path: Path) -> Baseline:
    baseline = decode(Baseline, read_packed(path, "a baseline"), path)
    samples = [configuration.samples for configuration in baseline.configurations]
    if not samples or not all(any(sample.values or sample.failure for sample in each) for each in samples):
        raise DamagedFile(f"{path} is damaged: a configuration has no measurements. Restore it, or delete it.")
    return baseline


class Baselines:
    def __init__(self, store_folder: Path, matrix: str) -> None:
        self.matrix = matrix
        self.path = store_folder / "baselines" / f"{file_stem(matrix)}.json"
        self._history = store_folder / "baselines" / "history" / file_stem(matrix)

    def current(self) -> Baseline | None:
        return read_baseline(self.path) if self.path.exists() else None

    def save(self, baseline: Baseline) -> None:
        write_json(self.path, pack(baseline), indent=1)

    def earlier(self) -> Sequence[Path]:
        """Oldest first."""
        numbered = (path for path in self._history.glob("*.json") if path.stem.isdecimal())
        return sorted(numbered, key=lambda path: int(path.stem))

    def replace(self, baseline: Baseline) -> None:
        if self.path.exists():
            number = max((int(path.stem) for path in self.earlier()), default=0) + 1
            write_atomically(self._history / f"{number}.json", self.path.read_bytes())
        self.save(baseline)

    def undo(self) -> Baseline:
        if not (earlier := self.earlier()):
            raise InputError(f"{self.matrix} has no earlier baseline in {self._history}, so there is nothing to undo.")
        restored = read_baseline(earlier[-1])
        write_atomically(self.path, earlier[-1].read_bytes())
        earlier[-1].unlink()
        return restored
