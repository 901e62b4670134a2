"""What the search for an explanation starts from, and how it asks for replays."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from orchestrator.analysis.differences.tensors.pairs import Window
from orchestrator.analysis.programs.deciding import AnyReplayer
from orchestrator.records.differences import Difference
from orchestrator.records.explanations import Explanation
from orchestrator.records.lockstep import LockstepResult, Sharing
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

# On an explanation that is only a guess, since it takes for equal what a recording withholds.
INPUTS_WITHHELD = Note("inputs-withheld")
OTHER_RANKS = Note("over-other-ranks")  # no value of one side can then be handed to the other


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """Two stored runs, and the tensor to account for."""

    cells: tuple[StoredCell, StoredCell]
    labels: tuple[str, str]
    difference: Difference
    are_repeats: bool = False  # the same work, which didn't match itself
    stepped_over: tuple[Note, ...] = ()
    sharing: Sharing | None = None  # the difference shows only in lockstep, with this shared
    is_of_programs: bool = False
    first_seen: Explanation | None = None  # where the values of two programs first differ

    def as_shown_by(self, result: LockstepResult) -> "Suspect":
        return replace(self, sharing=result.sharing, is_of_programs=result.is_of_programs, first_seen=result.first_seen)


@dataclass(frozen=True)
class Answer:
    """With no explanation, the notes say why."""

    explanation: Explanation | None = None
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class ReplayRequest:
    cell: StoredCell
    windows: Sequence[Window]  # the replay stops after the last one
    orders: Mapping[str, Any] = field(default_factory=dict)  # further keys of `CellTask.watch`


@dataclass(frozen=True)
class Reproducer:
    """repro.py finds its inputs beside itself. It exits with 0 if it gets what the first side got, else with 1."""

    script: str
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    first_arguments: tuple[str, ...] = ()  # for the first side's run, where the script itself holds the fault


class Investigator(AnyReplayer, Protocol):
    """Where a method gives None, `problem` says why."""

    def replay(self, requests: Sequence[ReplayRequest], why: str) -> list[StoredCell] | None: ...

    def follow(
        self,
        stored: StoredCell,
        windows: Sequence[Window],
        sharing: Sharing,
        leader: StoredCell,
        orders: Mapping[str, Any] | None = None,
    ) -> StoredCell | None: ...

    def files(self, stored: StoredCell, pattern: str) -> list[str]:
        """The names of what the probe wrote that match a glob, in order."""

    def read(self, stored: StoredCell, name: str) -> bytes | None: ...

    def records(self, stored: StoredCell, name: str) -> Iterator[dict[str, Any]]:
        """Those of a JSON Lines file, less its header."""

    def offer(self, cells: Sequence[StoredCell], reproducer: Reproducer) -> str | None:
        """Runs it on both sides. If it passes on the first and fails on the second, keeps it and gives its path."""
