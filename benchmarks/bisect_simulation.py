"""How often the search names the exact release when outcomes are noisy, and how much training it takes.

40 packages differ, by 20 releases each, and one release shifts the loss. Each kind of search is run with the shortcut
along the first difference, and without it. Most kinds are made to mislead that shortcut.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.simulated_lab import SimulatedLab, Versions, all_at, package
from orchestrator.analysis.bisect.ends import Criteria
from orchestrator.analysis.bisect.search import search

PACKAGES, RELEASES = 40, 20
_SECOND_CAUSE = 5  # seed deviations
_FAILED_TO_LEARN = 40


@dataclass(frozen=True)
class Release:
    name: str
    number: int

    def __call__(self, versions: Versions) -> bool:
        return versions[self.name] >= self.number


def _both(fault: Release, other: Release) -> Callable[[Versions], object]:
    return lambda versions: (fault(versions), other(versions))


def _harmless(other: Release) -> dict[str, Any]:
    """It shows at once, changes the random numbers, and slows learning by less than a seed does."""
    return {"first_steps": other, "stream": other, "delay": lambda versions: 1.2 * other(versions)}


# The lab's settings, from the faulty release and another one. Unless one says otherwise, every change of any version
# gives other random numbers, as rounding that grows does.
KINDS: dict[str, Callable[[Release, Release], dict[str, Any]]] = {
    "No first difference": lambda fault, other: {},
    "The fault is the first difference": lambda fault, other: {"first_steps": fault, "stream": fault, "onset": 0.2},
    "The same, and it tells late": lambda fault, other: {"first_steps": fault, "stream": fault, "onset": 0.8},
    "The same, and all else rounds otherwise": lambda fault, other: {"first_steps": fault, "onset": 0.2},
    "A harmless first difference, and a late fault": lambda fault, other: _harmless(other) | {"onset": 0.8},
    "The same, both in one package": lambda fault, other: _harmless(Release(fault.name, other.number)) | {"onset": 0.8},
    "The same, and 1 seed in 5 fails to learn": lambda fault, other: (
        _harmless(other) | {"onset": 0.2, "mishap": (0.2, _FAILED_TO_LEARN)}
    ),
    "A harmless first difference, and a fault of rounding": lambda fault, other: (
        _harmless(other) | {"stream": _both(fault, other), "onset": 0.2}
    ),
    "A second, small and late cause": lambda fault, other: {
        "first_steps": fault,
        "onset": 0.2,
        "late_shift": lambda versions: _SECOND_CAUSE * other(versions),
    },
}
ROWS = [
    *(("No first difference", gap) for gap in (0, 2, 3, 5, 10)),
    *(("The fault is the first difference", gap) for gap in (0, 5, 40)),
    ("The same, and it tells late", 40),
    ("The same, and all else rounds otherwise", 40),
    *(("A harmless first difference, and a late fault", gap) for gap in (0, 5, 40)),
    ("The same, both in one package", 40),
    ("The same, and 1 seed in 5 fails to learn", 0),
    ("A harmless first difference, and a fault of rounding", 40),
    ("A second, small and late cause", 40),
]


@dataclass(frozen=True)
class Rates:
    exact: float
    wrong: float  # a culprit or a range that isn't a planted one, or `mended` with a cause left
    missed: float  # no-difference
    runs: float  # full runs' worth


def simulate(
    gap: float, searches: int, kind: str = "No first difference", *, slots: int = 1, shortcut: bool = True
) -> Rates:
    """`gap` is in seed deviations. With none, any culprit is wrong."""
    exact = wrong = missed = 0
    runs = 0.0
    for salt in range(searches):
        chance = random.Random(salt)
        fault = Release(package(chance.randrange(PACKAGES)), chance.randint(1, RELEASES))
        others = [package(number) for number in range(PACKAGES) if package(number) != fault.name]
        other = Release(chance.choice(others), chance.randint(1, RELEASES))
        settings = KINDS[kind](fault, other)
        lab = SimulatedLab(shift=lambda v, _, fault=fault: gap * fault(v), salt=salt, slots=slots, **settings)  # type: ignore[misc]
        result, _ = search(lab, all_at(0, PACKAGES), all_at(RELEASES, PACKAGES), Criteria(shortcut=shortcut))
        causes = [fault] * bool(gap) + [other] * ("late_shift" in settings)
        claims = {c.name: (int(c.last_good or 0), int(c.first_bad or 0)) for c in result.culprits}
        planted = {cause.name: cause.number for cause in causes}
        exact += bool(causes) and claims == {name: (number - 1, number) for name, number in planted.items()}
        is_false = any(not low < planted.get(name, 0) <= high for name, (low, high) in claims.items())
        wrong += is_false or bool(result.mended and planted.keys() - claims.keys())
        missed += result.verdict == "no-difference"
        runs += lab.spent
    return Rates(exact / searches, wrong / searches, missed / searches, runs / searches)


def main(searches: int = 300) -> None:
    print("| Search | Gap | Exact release | Wrong claim | `no-difference` | Full runs' worth |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind, gap in ROWS:
        ways = (True,) if kind == "No first difference" else (True, False)
        rates = [simulate(gap, searches, kind, shortcut=shortcut) for shortcut in ways]
        cells = [
            " ".join(f"({text})" if at else text for at, text in enumerate(texts))
            for texts in zip(
                *((f"{r.exact:.1%}", f"{r.wrong:.1%}", f"{r.missed:.1%}", f"{r.runs:.1f}") for r in rates), strict=True
            )
        ]
        print(f"| {kind} | {gap} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
