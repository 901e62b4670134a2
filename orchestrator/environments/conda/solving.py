"""Solves a conda file, and changes some of its packages while the rest stay as they are where they can."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from rattler import RepoDataRecord

from orchestrator.environments.conda.channels import Channels, CondaFailure, address_of
from orchestrator.environments.conda.locks import CondaLock
from orchestrator.environments.conda.packages import CondaPackage, listed_name, python_of
from orchestrator.environments.formats.conda import index_name
from orchestrator.environments.interpreters import OLDEST_PYTHON, minor, numbers
from orchestrator.records.environments import CondaSpec

_ANY_PYTHON = CondaSpec("python", ">=" + ".".join(map(str, OLDEST_PYTHON)))
_PARTS = {"numpy-base": "numpy", "libtorch": "torch"}


def solve_file(specs: Sequence[CondaSpec], channels: Channels) -> CondaLock:
    """Raises CondaFailure. What the channels lack is replaced by its nearest build, or else left to the caller."""
    channels.fetch(spec.name for spec in specs)
    offered = {spec: _nearest_offered(spec, channels) for spec in specs}
    records = channels.solve([*filter(None, offered.values()), _ANY_PYTHON])
    unmet = {spec.name: found for spec, found in offered.items() if not (found and _meets(spec, records, channels))}
    return replace(
        _lock(records, channels),
        absent=tuple(name for name, found in unmet.items() if not found),
        rebuilt=tuple(name for name, found in unmet.items() if found),
    )


def change(
    base: CondaLock,
    specs: Sequence[CondaSpec],
    wishes: Sequence[CondaSpec],
    channels: Channels,
    *,
    without: Collection[str] = (),
    donors: Iterable[str] = (),
    exact: bool = False,
) -> CondaLock:
    """`specs` are the file's, which give way to `wishes` unless `exact`. What is new is preferably one of `donors`."""
    own = base.packages
    theirs = {package.name: package for package in map(CondaPackage.at, donors)}
    channels.fetch([*own, *theirs, *(wish.name for wish in wishes)])
    wanted = {wish.name: _wanted(wish, own, wishes, channels) for wish in wishes}
    python = minor(wanted["python"].version) if "python" in wanted else minor(base.python)
    ladders = [
        _ladder(spec, own[spec.name], python, channels, exact=exact)
        for spec in specs
        if spec.name in own and spec.name not in (*wanted, *without, *base.absent, "python")
    ]
    if "python" not in wanted:
        stated = next((spec for spec in specs if spec.name == "python"), _ANY_PYTHON)
        ladders.append([own["python"].spec, stated])
    preferred: dict[str, RepoDataRecord] = {}
    for package in (*theirs.values(), *own.values()):
        fitting = channels.records(wanted.get(package.name, package.spec))
        same = next((one for one in fitting if CondaPackage.at(one.url) == package), None)
        if same is not None and python_of(package.build) in (None, python):
            preferred[package.name] = same
    while True:
        try:
            records = channels.solve([*wanted.values(), *(rungs[0] for rungs in ladders)], preferred.values())
            break
        except CondaFailure as failure:
            blamed = [rungs for rungs in ladders if rungs[1:] and rungs[0].name in failure.blamed]
            if not blamed:
                raise
            # Python takes every compiled package along, so it gives way last.
            for rungs in [rungs for rungs in blamed if rungs[0].name != "python"] or blamed:
                rungs.pop(0)
    lock = replace(_lock(records, channels), absent=base.absent, rebuilt=base.rebuilt)
    held = (spec for spec in specs if spec.name in own and spec.name not in (*wanted, *base.absent, *base.rebuilt))
    moved = [spec.name for spec in held if spec.name in lock.addresses and not _meets(spec, records, channels)]
    moves = tuple((listed_name(name), _shown(own[name]), _shown(lock.packages[name])) for name in moved)
    return replace(lock, moves=moves)


def _shown(package: CondaPackage) -> str:
    return f"{package.version}={package.build}"


def _nearest_offered(spec: CondaSpec, channels: Channels) -> CondaSpec | None:
    # To conda, `openssl=1.1.1` is also 1.1.1w. A Python of another patch level is better than none.
    versions = [spec.version, *([f"{spec.version}.*"] if re.fullmatch(r"[\w.]+", spec.version) else [])]
    versions += [f"{minor(spec.version)}.*"] if spec.name == "python" and numbers(spec.version) else []
    for version in versions:
        near = channels.like(spec.name, version, spec.build) if spec.build else CondaSpec(spec.name, version)
        for candidate in (replace(spec, version=version), replace(spec, version=version, channel=""), near):
            if channels.records(candidate):
                return candidate
    return None


def _meets(spec: CondaSpec, records: Sequence[RepoDataRecord], channels: Channels) -> bool:
    loose = re.fullmatch(r"[\w.]+", spec.version) and not spec.build
    fitting = channels.records(replace(spec, version=f"{spec.version}.*") if loose else spec)
    return bool({record.url for record in fitting} & {record.url for record in records})


def _wanted(
    wish: CondaSpec, own: dict[str, CondaPackage], wishes: Sequence[CondaSpec], channels: Channels
) -> CondaSpec:
    """A wish's build is one build or a variant. Without one, the package keeps the variant that it has."""
    if wish.name == "python":
        if wish.version == "latest":
            return CondaSpec("python", _newest("python", None, channels))
        exists = len(numbers(wish.version)) > 2 and channels.records(wish)
        return channels.like("python", wish.version if exists else f"{minor(wish.version)}.*", own["python"].build)
    if wish.version == "latest":
        python = next((other.version for other in wishes if other.name == "python"), own["python"].version)
        wish = replace(wish, version=_newest(wish.name, minor(python) or None, channels))
    if wish.build and channels.records(wish):
        return wish
    build = wish.build or (own[wish.name].build if wish.name in own else "")
    return channels.like(wish.name, wish.version, build) if build else wish


def _newest(name: str, python: str | None, channels: Channels) -> str:
    records = channels.records(CondaSpec(name))
    fitting = [one.version for one in records if not python or python_of(str(one.build)) in (None, python)]
    with suppress(ValueError):
        return str(max(version for version in fitting if not is_prerelease(str(version))))
    raise CondaFailure(f"The channels have no release of {name} for Python {python}.")


def is_prerelease(version: str) -> bool:
    return bool(re.search(r"(a|b|rc|dev)\d", version))


def _ladder(spec: CondaSpec, has: CondaPackage, python: str, channels: Channels, *, exact: bool) -> list[CondaSpec]:
    """What a package is asked to be as it gives way: as stated, then another build, version, and variant."""
    stated = channels.like(has.name, has.version, has.build)
    rungs = [stated, channels.like(has.name, "", has.build)] if spec.build else []
    rungs = [*rungs, CondaSpec(has.name)][: 1 if exact else None]
    is_for_this_python = not spec.build or python_of(has.build) in (None, python)
    first = _nearest_offered(spec, channels) or stated
    return ([first] if exact else [first, *rungs]) if is_for_this_python else rungs


def _lock(records: Sequence[RepoDataRecord], channels: Channels) -> CondaLock:
    by_name = dict(sorted((record.name.normalized, record) for record in records))
    provides = {
        name: _PARTS.get(name) or index_name(name)
        for name, record in by_name.items()
        if name in _PARTS or any(re.match(r"python(?![\w-])", need) for need in record.depends)
    }
    addresses = {name: address_of(record) for name, record in by_name.items()}
    return CondaLock(addresses=addresses, provides=provides, channels=channels.usable)
