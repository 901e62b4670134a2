"""Package versions, which a listing may spell in ways that pip no longer accepts."""

from packaging.requirements import Requirement
from packaging.version import Version


def pinned_version(requirement: Requirement) -> str | None:
    exact = (rule.version for rule in requirement.specifier if rule.operator in ("==", "==="))
    return next((version for version in exact if "*" not in version), None)


def is_version(text: str) -> bool:
    try:
        Version(text)
    except ValueError:
        return False
    return True


def same_version(one: str, other: str) -> bool:
    return one == other or (is_version(one) and is_version(other) and Version(one) == Version(other))
