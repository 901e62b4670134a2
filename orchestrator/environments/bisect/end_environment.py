"""An end's environment, and the environments that are made from it by changing a few packages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.environments.installed import canonical, interpreter_of, is_existing
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.files import digest, write_atomically
from orchestrator.records.environments import Environment, EnvironmentRequest


@dataclass(frozen=True)
class EndEnvironment:
    request: EnvironmentRequest
    environment: Environment

    @property
    def lines(self) -> dict[str, str]:
        """Each package's exact requirement."""
        pins = {name: f"{name}=={version}" for name, version in self.environment.packages.items()}
        return pins | {
            canonical(line.split("@")[0].split("==")[0].strip()): line for line in self.environment.requirements
        }

    @property
    def versions(self) -> dict[str, str]:
        """A package from an address is known by that too, since two commits often share a version."""
        addresses = {name: line.partition(" @ ")[2] for name, line in self.lines.items()}
        packages = self.environment.packages
        return {name: " @ ".join(filter(None, (version, addresses[name]))) for name, version in packages.items()}

    @property
    def homes(self) -> tuple[Path, ...]:
        """The existing environments that hold its packages, hand-compiled ones too."""
        request = self.request
        if base := request.environment or request.base:
            return (*([base] if is_existing(base) else []), *request.donors)
        active = None if request.packages else interpreter_of(request.program, request.workdir)
        return (active,) if active else ()

    def changed(
        self, versions: Mapping[str, str | None], python: str, *, other: "EndEnvironment", exact: bool, memory: Path
    ) -> "EndEnvironment":
        """None removes a package. Unless `exact`, other packages move where they must; `other` lends what it has."""
        theirs, their_lines = other.versions, other.lines
        lines = [
            their_lines[name] if theirs.get(name) == version else f"{name}=={version}"
            for name, version in sorted(versions.items())
            if version
        ]
        their_sources = [source for source in other.environment.sources if source not in self.environment.sources]
        request = replace(
            self.request,
            environment=None,
            base=self._as_base(memory),
            packages=(*their_sources, *lines),
            versions=(),
            without=tuple(sorted(name for name, version in versions.items() if version is None)),
            python=python or None,
            exact=exact,
            origins=tuple(dict.fromkeys([*self.environment.origins, *other.environment.origins])),
            donors=tuple(dict.fromkeys([*self.homes, *other.homes])),
        )
        made = resolve([request], memory=memory).environments[request]
        own = self.environment
        return EndEnvironment(request, made).with_fields(
            editable=own.editable, aliases=own.aliases, variables=own.variables
        )

    def with_fields(self, **fields: Any) -> "EndEnvironment":
        """With what a list of versions doesn't hold. The key changes too, so that no other cell is reused."""
        if all(getattr(self.environment, name) == value for name, value in fields.items()):
            return self
        return EndEnvironment(
            self.request, replace(self.environment, key=digest([self.environment.key, fields]), **fields)
        )

    def as_requirements(self) -> str:
        return "".join(f"{line}\n" for line in (*self.environment.sources, *self.lines.values()))

    def _as_base(self, memory: Path) -> Path:
        if self.environment.kind != "built" and self.homes:
            return self.homes[0]
        path = memory / f"lock-{self.environment.key}.txt"
        if not path.exists():
            write_atomically(path, self.as_requirements())
        return path
