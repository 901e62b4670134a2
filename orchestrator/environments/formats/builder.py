"""Collects a description while its files are being read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from orchestrator.environments.index.pip_settings import mask
from orchestrator.environments.installed import canonical
from orchestrator.environments.versions import is_version, pinned_version, same_version
from orchestrator.errors import InputError
from orchestrator.records.environments import CondaSpec, Description
from orchestrator.records.notes import Note

PACKAGE_LIMIT = 10_000
LINE_LIMIT = 20_000  # characters, with continued lines joined


@dataclass
class DescriptionBuilder:
    source: Path
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)
    requirements: dict[str, tuple[str, ...]] = field(default_factory=dict)
    constraints: list[str] = field(default_factory=list)
    projects: list[str] = field(default_factory=list)
    conda: set[str] = field(default_factory=set)
    native: dict[str, str] = field(default_factory=dict)
    builds: dict[str, str] = field(default_factory=dict)
    conda_specs: list[CondaSpec] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    entries: int = 0

    def count(self) -> None:
        self.entries += 1
        if self.entries > PACKAGE_LIMIT:
            raise InputError(
                f"{self.source} is over the limit of {PACKAGE_LIMIT:,} entries. Check the path, or trim it."
            )

    def add(self, requirement: Requirement, place: str) -> None:
        """One of pip's packages, which replaces conda's of that name as it does in a real environment."""
        self.count()
        name, version = canonical(requirement.name), pinned_version(requirement)
        if name in self.conda:
            self.conda.remove(name)
            self.builds.pop(name, None)
            self.packages.pop(name, None)
            del self.requirements[name]
        earlier = self.requirements.get(name, ())
        conditional = requirement.marker or any(";" in line for line in earlier)
        if version and not conditional and not same_version(self.packages.setdefault(name, version), version):
            raise self.conflict(name, version, place)
        if conditional and earlier:
            self.packages.pop(name, None)
        elif version:
            self.packages.setdefault(name, version)
        requirement.name = name
        self.requirements[name] = tuple(dict.fromkeys([*earlier, mask(str(requirement))]))

    def conflict(self, name: str, version: str, place: str) -> InputError:
        return InputError(f"{place}: {name} is given as {self.packages[name]} and as {version}. Keep one of them.")

    def add_listed(self, name: str, version: str, place: str) -> None:
        """A row of a listing, whose version may be one that pip can no longer ask for."""
        self.add(Requirement(f"{name}=={version}" if is_version(version) else name), place)
        self.packages.setdefault(canonical(name), version)

    def finish(self, kind: Any) -> Description:
        return Description(
            source=self.source,
            kind=kind,
            python=self.python,
            packages=dict(sorted(self.packages.items())),
            requirements=dict(sorted(self.requirements.items())),
            constraints=tuple(self.constraints),
            projects=tuple(dict.fromkeys(self.projects)),
            conda=tuple(sorted(self.conda)),
            native=dict(sorted(self.native.items())),
            builds=self.builds,
            conda_specs=tuple(dict.fromkeys(self.conda_specs)),
            channels=tuple(dict.fromkeys(filter(None, [*self.channels, *(spec.channel for spec in self.conda_specs)]))),
            facts=self.facts,
            variables=self.variables,
            sources=tuple(dict.fromkeys(self.sources)),
            files=tuple(self.files),
            notes=tuple(self.notes),
        )


def quoted(line: str) -> str:
    """A user's line, fit for a message."""
    shown = mask(line.strip()[:LINE_LIMIT])
    return repr(shown if len(shown) <= 80 else f"{shown[:77]}...")
