"""Whether a release has a ready-made file for a node and a Python."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.environments.interpreters import numbers
from orchestrator.environments.platforms import architecture
from orchestrator.records.environments import Platform, ReleaseFile


def has_wheel(files: Iterable[ReleaseFile], platform: Platform, python: str) -> bool:
    wheels = (file for file in files if file.filename.endswith(".whl") and supports(file.requires_python, python))
    return any(_tags_fit(file.filename, platform, python) for file in wheels)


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


def _tags_fit(filename: str, platform: Platform, python: str) -> bool:
    interpreters, abi, systems = filename.removesuffix(".whl").split("-")[-3:]
    return any(_interpreter_fits(tag, abi, python) for tag in interpreters.split(".")) and any(
        _system_fits(tag, platform) for tag in systems.split(".")
    )


def _interpreter_fits(tag: str, abi: str, python: str) -> bool:
    if not tag.startswith(("py3", "cp3")) or abi.endswith("t"):
        return False
    built, wanted = numbers(tag[3:]), numbers(python)[1:2]
    return built <= wanted if tag.startswith("py") or abi == "abi3" else built == wanted


def _system_fits(tag: str, platform: Platform) -> bool:
    if platform.system == "darwin" and tag.startswith("macosx"):
        return tag.endswith(("universal2", "arm64" if architecture(platform) == "aarch64" else "x86_64"))
    if platform.system == "linux" and tag.startswith(("manylinux", "linux")):
        needed = numbers(tag.removeprefix("manylinux_").replace("_", ".", 1)) if tag.startswith("manylinux_") else ()
        return tag.endswith(architecture(platform)) and needed <= numbers(platform.libc or "2.99")
    return tag == "any"
