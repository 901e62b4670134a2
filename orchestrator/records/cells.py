"""One cell of a matrix, and as much of the matrix as each stage below the workflows uses."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Resources:
    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None  # bytes


@dataclass(frozen=True, kw_only=True)
class SlurmSettings:
    options: tuple[str, ...] = ()  # of sbatch, for every job
    accelerators: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the options that ask for each
    jobs: int | None = None  # the most at once
    host: str | None = None  # the address by which jobs reach the driver


@dataclass(frozen=True)
class PlacementRequest:
    runtime: Literal["process", "container", "auto"]
    image: str | None  # the base of the images that are built
    ready_made: tuple[str, ...]  # the images that cells run as they are
    resources: Resources
    names_packages: bool


@dataclass(frozen=True)
class SnapshotRequest:
    workdir: Path
    command: tuple[str, ...]
    inputs: dict[str, str]
    workdir_limit: int  # bytes
    matrix_file: Path | None
    matrix_keys: tuple[str, ...]  # by which other matrix files are known
    other_commands: tuple[tuple[str, ...], ...] = ()
    notebooks: tuple[str, ...] = ()  # to be packed as scripts


@dataclass(frozen=True)
class Cell:
    axes: dict[str, str]  # a cell that `include` added may lack some axes
    seed: int = 0
    repeat: int = 0

    @property
    def label(self) -> str:
        parts = [f"{axis}={value}" for axis, value in self.axes.items()]
        return " ".join([*parts, f"seed={self.seed}", *([f"repeat={self.repeat}"] if self.repeat else [])])


@dataclass(frozen=True, kw_only=True)
class Interruption:
    """The run is killed after its first checkpoint at or after `step`, and `resume` then runs in its folder."""

    step: int
    resume: tuple[str, ...]  # with its placeholders unfilled
    values: dict[str, str] = field(default_factory=dict)  # those that axes give them, for the cell's identity
    steps_after: int | None = None  # stops the resumed run so many steps past the kill, whatever `steps` says
    put_back: tuple[str, ...] = ()  # for a replay: the kinds of state that the probe restores
    put_back_at: int | None = None  # the step from which the run is known to go on


@dataclass(frozen=True, kw_only=True)
class JobStart:
    """The cell starts from the user's checkpoint, which is its input named `checkpoint`."""

    step: int | None = None  # how many steps the job had made; None: the probe finds out


@dataclass(frozen=True, kw_only=True)
class CellSettings:
    """What one cell's axes mean. None is "not asked": orch leaves that setting alone."""

    python: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # canonical package name -> version or "latest"
    environment: Path | None = None
    image: str | None = None
    revision: str | None = None
    backend: str | None = None
    accelerator: str | None = None
    precision: str | None = None
    deterministic: bool | None = None
    threads: int | None = None
    world_size: int | None = None
    env: dict[str, str] = field(default_factory=dict)  # the matrix's `env`, then the env.NAME axes
    values: dict[str, str] = field(default_factory=dict)  # for placeholders: every axis, and `seed`
    script_applies: tuple[str, ...] = ()  # those of seed, precision, deterministic and threads that the command holds
    nonsense: str | None = None  # why no node could run this cell, as with tf32 on cpu
    compile: str | None = None  # the backend with which the probe compiles the outermost modules
    compile_only: tuple[str, ...] = ()  # for a replay: the modules that it compiles instead
    interruption: Interruption | None = None
    start: JobStart | None = None

    @property
    def resume(self) -> tuple[str, ...]:
        return self.interruption.resume if self.interruption else ()
