"""Whether a release has a ready-made file for a node and a Python."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.environments.interpreters import numbers
from orchestrator.environments.platforms import architecture
from orchestrator.records.environments import Platform, ReleaseFile

_NEWEST_MACOS = (40, 0)  # a node's version isn't recorded, so any is taken to suit


def has_wheel(files: Iterable[ReleaseFile], platform: Platform, python: str) -> bool:
    usable = _supported_tags(platform, numbers(python)[:2])
    wheels = (file for file in files if file.filename.endswith(".whl") and supports(file.requires_python, python))
    return any(usable & tags.parse_tag("-".join(file.filename[:-4].split("-")[-3:])) for file in wheels)


def newest_known_python(files: Sequence[ReleaseFile]) -> int | None:
    """The minor version of the newest Python 3 that a release can have been tried on, if anything tells."""
    tagged = [int(tag) for file in files for tag in re.findall(r"-cp3(\d+)-cp3", file.filename)]
    dates = [date for file in files if (date := re.match(r"(\d{4})-(\d\d)", file.uploaded or ""))]
    # Since 3.8 in 2019, a new Python has come out every October.
    by_date = [int(date[1]) - 2011 - (int(date[2]) <= 10) for date in dates]
    return max(tagged or by_date, default=None)


@lru_cache(maxsize=4096)
def supports(requires_python: str | None, python: str) -> bool:
    with suppress(InvalidSpecifier):
        return SpecifierSet(requires_python or "").contains(python)
    return True


@cache
def _supported_tags(platform: Platform, python: tuple[int, ...]) -> frozenset[tags.Tag]:
    """packaging knows the Linux tags of this machine only, and the node may be another."""
    machine = architecture(platform)
    if platform.system == "darwin":
        systems = list(tags.mac_platforms(_NEWEST_MACOS, machine.replace("aarch64", "arm64")))
    else:
        glibcs = (f"manylinux_2_{minor}" for minor in range(numbers(platform.libc or "2.99")[1] + 1))
        systems = [f"{name}_{machine}" for name in ("linux", "manylinux1", "manylinux2010", "manylinux2014", *glibcs)]
    cpython = f"cp{''.join(map(str, python))}"
    return frozenset([*tags.cpython_tags(python, [cpython], systems), *tags.compatible_tags(python, cpython, systems)])
