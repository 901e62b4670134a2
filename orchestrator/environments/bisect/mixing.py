"""Points as environments: which versions a point stands for, and what has to move along with a change."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from orchestrator.environments.bisect.candidate_releases import Releases
from orchestrator.environments.bisect.conda_values import CondaValues, conda_packages
from orchestrator.environments.bisect.end_environment import EndEnvironment
from orchestrator.environments.interpreters import minor
from orchestrator.environments.torch_builds import is_torch_library
from orchestrator.records.bisection import ORIGIN, Point, Unbuildable
from orchestrator.records.environments import Environment
from orchestrator.records.package_axes import axis_of, package_of

ENDS = ("good", "bad")
_REBUILT = ", rebuilt"

Values = dict[str, str | None]


def is_version_axis(axis: str) -> bool:
    return axis == "python" or package_of(axis) is not None


class Mixer:
    """A point's ORIGIN is an end for that end's own environment, and "<end>, rebuilt" for one made from it."""

    def __init__(
        self, good: EndEnvironment | None, bad: EndEnvironment | None, releases: Releases, memory: Path
    ) -> None:
        """An end that runs a ready-made image has no environment, and then no package can be moved."""
        self.by_end = {"good": good, "bad": bad} if good and bad else {}
        self._releases, self._memory = releases, memory
        self._conda = CondaValues(*(resolved.environment for resolved in self.by_end.values()))
        self._made: dict[Point, EndEnvironment] = {}
        self._moves: dict[tuple[Point, Point, Point, frozenset[str]], Point | str] = {}
        # torch's CUDA libraries follow torch by themselves, so they are suspects only where torch is the same.
        self._torch_moves = len({resolved.environment.packages.get("torch") for resolved in self.by_end.values()}) > 1
        self._alike = len({resolved.environment.key for resolved in self.by_end.values()}) < 2
        # Files that differ in what couldn't be installed aren't one end, though they were built alike.
        notes = (note for resolved in self.by_end.values() for note in resolved.environment.notes)
        self._alike &= not any(note.code == "conda-difference-lost" for note in notes)
        for end, resolved in self.by_end.items():
            self._made.setdefault(Point.of(self.values_of(end)), resolved)

    def values_of(self, end: str) -> Values:
        return {**self._values(self.by_end[end]), ORIGIN: "good" if self._alike else end} if self.by_end else {}

    def end_of(self, point: Point) -> str:
        return (point.get(ORIGIN) or "good").removesuffix(_REBUILT)

    def resolved(self, point: Point) -> EndEnvironment:
        """Of a point that `move` didn't give, the versions are taken exactly, whatever the packages declare."""
        part = _environment_part(point)
        if part not in self._made:
            self._made[part] = self._changed(part, part, frozenset(), exact=True)
        return self._made[part]

    def environment(self, point: Point) -> Environment | None:
        return self.resolved(point).environment if self.by_end else None

    def conda_pin(self, point: Point, axis: str) -> str | None:
        """As a conda file would ask for the point's package, if it is one of conda's."""
        package = conda_packages(self.resolved(point).environment).get(package_of(axis) or "") if self.by_end else None
        return str(package) if package else None

    def move(self, base: Point, moves: Mapping[str, str | None], toward: Point) -> Point | Unbuildable:
        asked = base.with_values(moves)
        if self._alike and not any(map(is_version_axis, moves)):
            return asked
        named = frozenset(filter(is_version_axis, moves))
        question = (_environment_part(base), _environment_part(asked), _environment_part(toward), named)
        if question not in self._moves:
            self._moves[question] = self._settled(*question)
        if isinstance(answer := self._moves[question], str):
            return Unbuildable(asked, answer)
        return Point.of({name: value for name, value in asked.items if not is_version_axis(name)} | answer.values)

    def _settled(self, base: Point, asked: Point, toward: Point, named: frozenset[str]) -> Point | str:
        reasons = []
        for attempt in self._with_each_python(base, asked, toward, named):
            resolved = self._changed(base, attempt, named)
            if not resolved.environment.error:
                return self._without_strays(resolved, base, attempt, toward, named)
            reasons.append(resolved.environment.error)
        return reasons[0]

    def _with_each_python(self, base: Point, asked: Point, toward: Point, named: frozenset[str]) -> Iterator[Point]:
        """The Python that was asked for, then the other end's, unless only that one has wheels for what was named."""
        own, theirs = asked.get("python") or "", toward.get("python") or ""
        pythons = [own] if "python" in named or minor(own) == minor(theirs) else [own, theirs]
        if pythons[1:] and any(self._fits_only(name, asked, theirs, asked, own) for name in named):
            pythons.reverse()
        for python in pythons:
            is_new = minor(python) != minor(base.get("python") or "")
            free = [change.name for change in asked.changes_to(toward) if is_new and change.name not in named]
            following = {
                name: toward.get(name) for name in free if self._fits_only(name, toward, python, asked, python)
            }
            yield asked.with_values({**following, "python": python or None})

    def _fits_only(self, name: str, one: Point, its_python: str, other: Point, other_python: str) -> bool:
        """Whether `one` has a wheel of a package and `other` would have to compile it, which often fails."""
        version, other_version = one.get(name), other.get(name)
        if not (package_of(name) and version and other_version) or package_of(name) in self._conda.known:
            return False
        has_wheel = self._releases.has_wheel
        return not has_wheel(name, other_version, other_python) and has_wheel(name, version, its_python)

    def _without_strays(
        self, resolved: EndEnvironment, base: Point, asked: Point, toward: Point, named: frozenset[str]
    ) -> Point:
        """What gave way takes the other end's version if that fits, so that no third version enters the search."""
        while strays := self._strays(resolved, asked, toward):
            asked, named = asked.with_values(strays), named | strays.keys()
            closer = self._changed(base, asked, named)
            if closer.environment.error:
                break
            resolved = closer
        return self._registered(resolved, self.end_of(base))

    def _strays(self, resolved: EndEnvironment, asked: Point, toward: Point) -> Values:
        return {
            name: theirs
            for name, value in self._values(resolved).items()
            if (theirs := toward.get(name)) and asked.get(name) not in (value, theirs) and value != theirs
        }

    def _changed(self, base: Point, asked: Point, named: frozenset[str], *, exact: bool = False) -> EndEnvironment:
        """`named` versions are pinned even where they are the end's own."""
        end = self.end_of(base)
        own, other = (self.by_end[name] for name in sorted(ENDS, key=lambda name: name != end))
        changed = {change.name for change in Point.of(self._values(own)).changes_to(asked)} | named
        versions = {package: asked.get(axis) for axis in changed if (package := package_of(axis))}
        python = asked.get("python") or ""
        made = own.changed(versions, python, other=other, exact=exact, memory=self._memory, conda=self._conda)
        self._conda.learn(made.environment)
        return made

    def _registered(self, resolved: EndEnvironment, end: str) -> Point:
        same = (name for name, its in self.by_end.items() if its.environment.key == resolved.environment.key)
        itself = next(same, None)
        point = Point.of(self.values_of(itself) if itself else {**self._values(resolved), ORIGIN: end + _REBUILT})
        self._made.setdefault(point, resolved)
        return point

    def _values(self, resolved: EndEnvironment) -> Values:
        versions = resolved.values(self._conda).items()
        shown = {axis_of(name): v for name, v in versions if not (self._torch_moves and is_torch_library(name))}
        return {**shown, "python": resolved.environment.python or None}


def _environment_part(point: Point) -> Point:
    return Point(tuple(item for item in point.items if item[0] == ORIGIN or is_version_axis(item[0])))
