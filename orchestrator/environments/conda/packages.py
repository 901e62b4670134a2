"""A conda package as its address describes it, and what its build string says."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from orchestrator.environments.installed import canonical
from orchestrator.records.environments import CondaSpec

PLAIN_VARIANT = "conda"
FOLLOW_PYTHON = ("python", "python-abi", "python-gil", "cpython")

_PYTHON_TAG = re.compile(r"(?:py|cp)3\.?(\d+)")
_NO_VARIANT = re.compile(r"h[0-9a-f]{7,8}|(?:py|cp|np)[\d.]*(?=$|_|h|py)|(?:linux|osx)(?:64|aarch64|arm64|ppc64le)")


@dataclass(frozen=True)
class CondaPackage:
    name: str
    version: str
    build: str

    @classmethod
    def at(cls, address: str) -> "CondaPackage":
        file = unquote(address.partition("#")[0].rpartition("/")[2])
        return cls(*re.sub(r"\.(conda|tar\.bz2)$", "", file).rsplit("-", 2))

    @property
    def spec(self) -> CondaSpec:
        return CondaSpec(self.name, self.version, self.build)

    def __str__(self) -> str:
        return f"{self.name}={self.version}={self.build}"


def listed_name(name: str) -> str:
    """As orch lists a conda package among an environment's others."""
    # conda's tzdata and brotli are C libraries, and one environment may hold the index's packages of those names too.
    own = {"pytorch": "torch", "tzdata": "conda-tzdata", "brotli": "conda-brotli"}
    return own.get(name) or canonical(name).strip("-")


def variant_of(build: str) -> str:
    """What a build string says besides its hash, number and Python: `cpu_mkl` for `cpu_mkl_py311_h3d01f1a_100`."""
    words = re.split(r"[_*]+", _NO_VARIANT.sub("_", build))
    return "_".join(word for word in words if word and not word.isdigit()) or PLAIN_VARIANT


def distance(build: str, other: str) -> int:
    """In how many words their variants differ."""
    return len({*variant_of(build).split("_")} ^ {*variant_of(other).split("_")})


def python_of(build: str) -> str | None:
    """The minor version that it was compiled for, if it says."""
    tag = _PYTHON_TAG.search(build)
    return f"3.{tag[1]}" if tag else None
