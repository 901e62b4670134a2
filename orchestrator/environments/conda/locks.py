"""The conda packages of one environment, once they are chosen."""

from dataclasses import dataclass

from orchestrator.environments.conda.packages import CondaPackage, listed_name
from orchestrator.records.notes import Note


@dataclass(frozen=True, kw_only=True)
class CondaLock:
    addresses: dict[str, str]  # by conda's names
    provides: dict[str, str]  # conda's name -> that of the Python package that it holds
    channels: tuple[str, ...]
    absent: tuple[str, ...] = ()  # the file names them, and no channel has that version
    rebuilt: tuple[str, ...] = ()  # no channel has the build that the file names, so another is taken
    moves: tuple[tuple[str, str, str], ...] = ()  # the file's packages that gave way to a change: name, from, to
    obstacles: tuple[Note, ...] = ()  # why some of the file's channels aren't among `channels`

    @property
    def packages(self) -> dict[str, CondaPackage]:
        return {name: CondaPackage.at(address) for name, address in self.addresses.items()}

    @property
    def python(self) -> str:
        return self.packages["python"].version

    def holders(self, package: str) -> list[str]:
        """conda's packages for what an axis calls `package`, the main one first."""
        found = (name for name in self.addresses if package in (self.provides.get(name), listed_name(name)))
        return sorted(found, key=lambda name: (listed_name(name) != package, name))
