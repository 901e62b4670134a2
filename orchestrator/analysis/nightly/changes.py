"""What differs between two nights, other than the numbers."""

from collections.abc import Iterable

from orchestrator.records.nights import Configuration, NightChange
from orchestrator.records.package_axes import axis_of


def described(configuration: Configuration) -> dict[str, str]:
    """Packages by their axis names, then the other facts."""
    return {axis_of(name): version for name, version in sorted(configuration.packages.items())} | configuration.facts


def changes_of(before: Configuration, after: Configuration) -> list[NightChange]:
    old, new = described(before), described(after)
    names = [name for name in new | old if old.get(name) != new.get(name)]
    # A new commit already says that the code changed.
    return [
        NightChange(name, old.get(name), new.get(name)) for name in names if name != "code" or "commit" not in names
    ]


def changes_between(earlier: Iterable[Configuration], later: Iterable[Configuration]) -> tuple[NightChange, ...]:
    """Over the configurations that ran both times, each change once."""
    known = {each.key: each for each in earlier if each.samples}
    pairs = [(known[each.key], each) for each in later if each.samples and each.key in known]
    return tuple(dict.fromkeys(change for pair in pairs for change in changes_of(*pair)))
