"""Says whether all that a stored cell read is as it was, and if not, what has changed."""

import os
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Mapping
from functools import cached_property
from pathlib import Path
from string import Template

from orchestrator.execution.ray.cluster import Cluster
from orchestrator.execution.worker.reads.states import ABSENT, States, hashing_key
from orchestrator.files import DamagedFile
from orchestrator.records.reads import READS_FILE, UNSETTLED, Reads
from orchestrator.store import cells

_MOST_NAMED = 3


class Freshness:
    """Looks at each thing once, however many cells read it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._today: dict[str, dict[str, str]] = defaultdict(dict)  # by node
        self._answers: dict[Hashable, str | None] = {}

    @cached_property
    def _key(self) -> bytes:
        return hashing_key()

    def doubt(self, folder: Path, given: Mapping[str, str]) -> str | None:
        """Why the cell in `folder` must run again, if it has finished. `given` is the matrix's `env`."""
        try:
            recorded = (folder / READS_FILE).read_bytes()
        except OSError:
            return self._doubt(folder, given)
        if (question := (recorded, tuple(given.items()))) not in self._answers:  # most cells of a sweep read the same
            self._answers[question] = self._doubt(folder, given)
        return self._answers[question]

    def _doubt(self, folder: Path, given: Mapping[str, str]) -> str | None:
        try:
            reads = cells.load_reads(folder)
            if reads is None:
                stored = cells.load(folder)
                ran = stored and stored.result.exit_code is not None
                return "the release that stored them didn't record what they read" if ran else None
        except DamagedFile:
            return f"their {READS_FILE} is damaged"
        secrets = States(self._key, given)
        if reads.key != secrets.key_name:
            return "what they read was recorded by another user, or before orch's cache was emptied"
        if reads.unknown:
            return f"orch can't know all that a cell read, since {reads.unknown}"
        today = self._states_today(reads, given)
        changes = [
            _change(entry, then, now)
            for entry, then in reads.states.items()
            if (now := secrets.of(entry)[0] if entry.startswith("secret ") else today.get(entry)) != then
        ]
        changes = list(dict.fromkeys(changes))
        more = f", and {len(changes) - _MOST_NAMED} more" if len(changes) > _MOST_NAMED else ""
        return ", ".join(changes[:_MOST_NAMED]) + more or None

    def _states_today(self, reads: Reads, given: Mapping[str, str]) -> dict[str, str]:
        known, values = self._today[reads.node], ChainMap(dict(given), os.environ)
        real = {entry: Template(entry).safe_substitute(values) if "${" in entry else entry for entry in reads.states}
        if unknown := list(set(real.values()) - known.keys()):
            known |= self._cluster.states(reads.node, unknown, self._key)
        return {entry: known[name] for entry, name in real.items() if name in known}


def _change(entry: str, then: str, now: str | None) -> str:
    kind, _, name = entry.partition(" ")
    if now is None:
        return "their node doesn't say what it has now"
    if kind in ("variables", "modules"):
        first = min(set(then.split()) ^ set(now.split()))
        then, now = (first if first in names.split() else ABSENT for names in (then, now))
        name = first if kind == "variables" else f"the module {first} in {name.rpartition('/')[0]}"
    name = f"the variable {name}" if kind in ("variable", "variables", "secret") else name
    if then == UNSETTLED:
        return f"{name} changed while they ran"
    if kind in ("folder", "tree") and ABSENT not in (then, now):
        return f"something in {name} has changed"
    return f"{name} {'is new' if then == ABSENT else 'is gone' if now == ABSENT else 'has changed'}"
