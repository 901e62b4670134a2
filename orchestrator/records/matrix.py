"""What the user asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.records.cells import JobStart, PlacementRequest, Resources, SlurmSettings, SnapshotRequest
from orchestrator.records.notes import Note


@dataclass(frozen=True)
class Folders:
    """Where the commands that an answer offers are to be run. None where that wasn't stored."""

    commands: str | None = None  # orch's
    code: str | None = None  # git's


@dataclass(frozen=True, kw_only=True)
class Matrix:
    """A validated matrix. Paths are absolute, and axis values keep their spelling."""

    name: str
    workdir: Path
    command: tuple[str, ...]  # split, with its placeholders unfilled; see `command_for`
    source: Path | None = None  # None for the form with no file
    invocation: tuple[str, ...] = ()  # the words after `orch run` or `orch verify` that give this matrix
    invoked_in: Path | None = None  # the folder in which those words give it
    cluster_flags: tuple[str, ...] = ()  # without them, an offered command would train on the login node
    inputs: dict[str, str] = field(default_factory=dict)  # a path, URL#sha256=..., or "" where left empty
    packages: tuple[str, ...] = ()
    base: Path | None = None
    runtime: Literal["process", "container", "auto"] = "process"
    image: str | None = None
    axes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    include: tuple[dict[str, str], ...] = ()
    exclude: tuple[dict[str, str], ...] = ()
    design: Literal["full", "one-at-a-time", "sample", "auto"] = "full"
    sample: int | None = None
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)  # under `auto_seeds`, all that may be used, up to the cap
    auto_seeds: bool = False
    repeats: int = 1
    metrics: dict[str, str | None] = field(default_factory=dict)  # name -> regular expression, or None for the usual
    metric: str | None = None  # the one that decides the verdict; None for all
    env: dict[str, str] = field(default_factory=dict)
    steps: int | None = None
    timeout: float | None = None
    resources: Resources = field(default_factory=Resources)
    tolerance: dict[str, float] = field(default_factory=dict)  # by metric, in its unit; "*" stands for every metric
    better: dict[str, str] = field(default_factory=dict)  # metric -> "higher" or "lower", where its name misleads
    gate: tuple[str, ...] = ()  # cost metrics that may fail a nightly sweep
    workdir_limit: int = 200 * 2**20  # bytes
    slurm: SlurmSettings = field(default_factory=SlurmSettings)  # used only under --slurm
    environment_paths: dict[str, Path] = field(default_factory=dict)  # where each value of that axis leads
    warnings: tuple[Note, ...] = ()  # for the user: what is allowed, but probably not what was meant
    groups: dict[str, dict[str, dict[str, str]]] = field(default_factory=dict)  # axis -> value -> all that it sets
    resume: tuple[str, ...] = ()  # what goes on after an interruption; empty for `command` itself
    checkpoint: JobStart | None = None  # with one, `command` is the `resume` command
    commands: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the words for each value of that axis
    notebooks: tuple[str, ...] = ()  # those that commands run, as they name them

    def command_for(self, axes: dict[str, str]) -> tuple[str, ...]:
        return self.commands.get(self.spelled_out(axes).get("command", ""), self.command)

    @property
    def every_command(self) -> tuple[tuple[str, ...], ...]:
        return tuple(dict.fromkeys([*self.commands.values(), self.command]))

    @property
    def command_words(self) -> tuple[str, ...]:
        return tuple(word for command in (*self.every_command, self.resume) for word in command)

    def spelled_out(self, axes: dict[str, str]) -> dict[str, str]:
        """A cell's axes, with all that their values set."""
        grouped = (self.groups.get(axis, {}).get(value, {}) for axis, value in axes.items())
        return {name: value for settings in grouped for name, value in settings.items()} | axes

    @property
    def folders(self) -> Folders:
        return Folders(str(self.invoked_in) if self.invoked_in else None, str(self.workdir))

    @property
    def placement_request(self) -> PlacementRequest:
        rules = (*self.include, *(settings for group in self.groups.values() for settings in group.values()))
        ready_made = (*self.axes.get("image", ()), *(rule["image"] for rule in rules if "image" in rule))
        return PlacementRequest(self.runtime, self.image, ready_made, self.resources, bool(self.packages or self.base))

    @property
    def snapshot_request(self) -> SnapshotRequest:
        keys = (*self.__dataclass_fields__, "design")
        others = tuple(self.commands.values())
        return SnapshotRequest(
            self.workdir, self.command, self.inputs, self.workdir_limit, self.source, keys, others, self.notebooks
        )
