"""Python environments: asked for, and resolved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from orchestrator.records.notes import Note
from orchestrator.records.plain import strict_json

NOT_INSTALLED = "not installed"  # a package's value in a Contrast
TORCH_BUILD = "torch-build"  # stands among the drifting packages where one release has several CUDA builds
# Each release of these needs its own torch. Each is imported by its name, and does nothing until it is.
TORCH_COMPANIONS = ("torchvision", "torchaudio", "torchtext", "torchcodec", "torchdata", "xformers")


@dataclass(frozen=True, kw_only=True)
class Platform:
    """As much of a node as decides which wheels suit it."""

    system: str  # "linux" or "darwin"
    machine: str  # "x86_64", "aarch64" or "arm64"
    pythons: tuple[str, ...] = ()  # the versions that the node has; empty means "look on this machine"
    driver: str | None = None  # NVIDIA's
    libc: str | None = None  # glibc's version


@dataclass(frozen=True, order=True)
class GpuTarget:
    """As much of an NVIDIA GPU as decides which torch builds run on it. Either may be empty, for unknown."""

    capability: str
    driver: str


@dataclass(frozen=True)
class CondaSpec:
    """One of conda's packages as it is asked for. What is empty is left open."""

    name: str  # conda's own, such as "pytorch"
    version: str = ""  # one version, or a rule such as "1.26.*" or ">=2"
    build: str = ""
    channel: str = ""


@dataclass(frozen=True, kw_only=True)
class EnvironmentRequest:
    platform: Platform
    workdir: Path
    program: str = "python"  # the command's first word, whose interpreter runs when nothing is built
    packages: tuple[str, ...] = ()
    base: Path | None = None
    environment: Path | None = None  # the value of the `environment` axis
    python: str | None = None
    versions: tuple[tuple[str, str], ...] = ()  # from version axes: (canonical name, version or "latest")
    backend: str | None = None
    gpus: frozenset[GpuTarget] = frozenset()  # those that a cuda cell may get
    portable: bool = False  # it must be built from its lock even if nothing is named, as in a container
    without: tuple[str, ...] = ()  # packages of the base to leave out, unless another package needs them
    exact: bool = False  # no pin moves to make room for another, whatever the packages declare
    donors: tuple[Path, ...] = ()  # existing environments that may lend a package, such as a hand-compiled one
    origins: tuple[str, ...] = ()  # further files that hold the credentials of masked addresses
    needs_image: bool = False  # its cells can't run as processes instead, as those with conda's packages do
    conda: tuple[CondaSpec, ...] | None = None  # a search's changes to a conda file; such a request has no fallback
    conda_donors: tuple[str, ...] = ()  # addresses of the conda packages that are preferred for what is new


@dataclass(frozen=True, kw_only=True)
class Environment:
    """A resolved environment, which any node of its platform can provide. It holds no secret."""

    kind: Literal["inherited", "existing", "built", "image", "recorded"]
    key: str  # a hash of what is in it
    python: str = ""
    packages: dict[str, str] = field(default_factory=dict)  # canonical name -> version, indirect ones too
    requirements: tuple[str, ...] = ()  # the lock: one exact requirement a line
    location: str | None = None  # of an inherited or existing one
    editable: tuple[str, ...] = ()  # folders, relative to the workdir, that load from the cell's copy
    torch_backend: str | None = None
    error: str | None = None  # the resolver's reason; such an environment fails its cells
    notes: tuple[Note, ...] = ()  # for the user, such as packages with no counterpart on the index
    kept: dict[str, str] = field(default_factory=dict)  # name -> metadata folder of a package that is used in place
    interpreter: str | None = None  # the Python that those packages were installed for
    aliases: dict[str, str] = field(default_factory=dict)  # editable module -> its differently named workdir folder
    variables: dict[str, str] = field(default_factory=dict)  # that a conda file sets
    sources: tuple[str, ...] = ()  # index options from the user's files, such as "--extra-index-url=URL"
    origins: tuple[str, ...] = ()  # those files, where a node finds the credentials that are masked here
    conda: dict[str, str] = field(default_factory=dict)  # python, and those of `packages` from conda -> URL#checksum
    channels: tuple[str, ...] = ()  # those that they were chosen from


@dataclass(frozen=True)
class Resolution:
    environments: dict[EnvironmentRequest, Environment]
    drifting: tuple[str, ...] = ()  # packages that no axis names and that no one version could serve
    warnings: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ReleaseFile:
    filename: str
    requires_python: str | None = None
    uploaded: str | None = None  # an ISO date, where the index gives one


@dataclass(frozen=True, kw_only=True)
class Release:
    version: str
    yanked: bool = False
    prerelease: bool = False
    files: tuple[ReleaseFile, ...] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a file or a folder says about an environment. Credentials in its addresses are masked."""

    source: Path
    kind: Literal["requirements", "pip-list", "conda-list", "conda-file", "collect-env", "lock-file", "existing"]
    python: str | None = None
    packages: dict[str, str] = field(default_factory=dict)  # canonical name -> version, where it states just one
    requirements: dict[str, tuple[str, ...]] = field(default_factory=dict)  # every package -> its lines for pip
    constraints: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()  # local folders, with any extras, and addresses that name no package
    conda: tuple[str, ...] = ()  # those of `requirements` that came from conda, and may not be on a package index
    native: dict[str, str] = field(default_factory=dict)  # conda's packages that aren't Python's, such as mkl
    builds: dict[str, str] = field(default_factory=dict)  # conda's build strings, where it states them
    conda_specs: tuple[CondaSpec, ...] = ()  # all of conda's packages, under conda's names
    channels: tuple[str, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)  # "gpu", "cuda", "driver", "os" and so on
    variables: dict[str, str] = field(default_factory=dict)
    sources: tuple[str, ...] = ()  # index options
    files: tuple[Path, ...] = ()  # `source` and the files that it includes
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SideValues:
    """One thing's values on the good and the bad side, each value once."""

    name: str
    good: tuple[str, ...]
    bad: tuple[str, ...]
    numerics: bool = False  # of a kind that is likely to touch a run's numbers


@dataclass(frozen=True, kw_only=True)
class NextSweep:
    """The matrix that would test a diff's suspects."""

    path: Path
    axes: dict[str, tuple[str, ...]]
    configurations: int
    has_command: bool
    untested: tuple[str, ...]  # suspects that it has no axis for


@dataclass(frozen=True, kw_only=True)
class EnvironmentDiff:
    suspects: tuple[SideValues, ...]
    cleared: tuple[SideValues, ...]
    unknown: tuple[SideValues, ...] = ()  # one side's files don't say enough to compare
    hints: tuple[Note, ...] = ()
    notes: tuple[Note, ...] = ()
    next_sweep: NextSweep | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its notes must have been worded."""
        plain = strict_json(self)
        return {
            "format": 1,
            **{key: plain[key] for key in ("suspects", "cleared", "unknown", "hints", "hint_codes")},
            "warnings": plain["notes"],
            "warning_codes": plain["note_codes"],
            "matrix": str(self.next_sweep.path.absolute()) if self.next_sweep else None,
        }
