"""An end's environment, and the environments that are made from it by changing a few packages."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from orchestrator.environments.bisect.conda_values import CondaValues, conda_packages
from orchestrator.environments.conda.packages import CondaPackage
from orchestrator.environments.formats.conda import is_native
from orchestrator.environments.installed import canonical, interpreter_of, is_existing
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.files import digest, write_atomically
from orchestrator.records.environments import CondaSpec, Environment, EnvironmentRequest


@dataclass(frozen=True)
class EndEnvironment:
    request: EnvironmentRequest
    environment: Environment

    @property
    def lines(self) -> dict[str, str]:
        """The exact requirement of each package that isn't conda's."""
        packages = self.environment.packages.items()
        pins = {name: f"{name}=={version}" for name, version in packages if name not in self.environment.conda}
        return pins | {
            canonical(line.split("@")[0].split("==")[0].strip()): line for line in self.environment.requirements
        }

    def values(self, conda: CondaValues) -> dict[str, str]:
        """A package from an address is known by that too, since two commits often share a version."""
        addresses = {name: line.partition(" @ ")[2] for name, line in self.lines.items()}
        packages = self.environment.packages
        return {name: " @ ".join(filter(None, (packages[name], url))) for name, url in addresses.items()} | {
            name: conda.value(name, package) for name, package in conda_packages(self.environment).items()
        }

    @property
    def homes(self) -> tuple[Path, ...]:
        """The existing environments that hold its packages, hand-compiled ones too."""
        request = self.request
        if base := request.environment or request.base:
            return (*([base] if is_existing(base) else []), *request.donors)
        active = None if request.packages else interpreter_of(request.program, request.workdir)
        return (active,) if active else ()

    def changed(
        self,
        versions: Mapping[str, str | None],
        python: str,
        *,
        other: "EndEnvironment",
        exact: bool,
        memory: Path,
        conda: CondaValues | None = None,
    ) -> "EndEnvironment":
        """None removes a package. Unless `exact`, other packages move where they must; `other` lends what it has."""
        conda = conda or CondaValues(self.environment, other.environment)
        theirs, their_lines = other.values(conda), other.lines
        wishes = conda.wishes(versions)
        if self.environment.conda:  # a library that neither end has is never looked for on a package index
            libraries = (name for name in versions if name not in {*theirs, *self.lines, *wishes} and is_native(name))
            wishes |= {name: CondaSpec(name, version) for name in libraries if (version := versions[name])}
        their_python = python == other.environment.python != self.environment.python
        with_conda = bool(self.environment.conda or wishes or (their_python and other.environment.conda))
        lines = [
            their_lines[name] if theirs.get(name) == version else f"{name}=={version}"
            for name, version in sorted(versions.items())
            if version and name not in wishes
        ]
        their_sources = [source for source in other.environment.sources if source not in self.environment.sources]
        request = replace(
            self.request,
            environment=None,
            base=self._as_conda_base(other, memory) if with_conda else self._as_base(memory),
            packages=(*their_sources, *lines),
            versions=(),
            without=tuple(sorted(name for name, version in versions.items() if version is None or name in wishes)),
            conda=tuple(wishes[name] for name in sorted(wishes)) if with_conda else None,
            conda_donors=tuple(other.environment.conda.values()),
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

    def as_conda_file(self, channels: tuple[str, ...] = ()) -> str:
        """`channels` come after its own."""
        environment = self.environment
        python = CondaPackage.at(url) if (url := environment.conda.get("python")) else f"python={environment.python}"
        packages: list[object] = [str(python), *map(str, conda_packages(environment).values())]
        packages += [{"pip": lines}] if (lines := self.as_requirements().splitlines()) else []
        content = {"channels": list(dict.fromkeys([*environment.channels, *channels])), "dependencies": packages}
        return yaml.safe_dump(content, width=math.inf)

    def _as_conda_base(self, other: "EndEnvironment", memory: Path) -> Path:
        content = self.as_conda_file(other.environment.channels)
        path = memory / f"lock-{digest(content)}.yml"
        if not path.exists():
            write_atomically(path, content)
        return path

    def _as_base(self, memory: Path) -> Path:
        if self.environment.kind != "built" and self.homes:
            return self.homes[0]
        path = memory / f"lock-{self.environment.key}.txt"
        if not path.exists():
            write_atomically(path, self.as_requirements())
        return path
