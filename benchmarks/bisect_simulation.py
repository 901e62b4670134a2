"""How often the search names the exact release when outcomes are noisy, and how many runs it takes.

40 packages differ, by 20 releases each, and one release shifts the loss. Every change of any version gives another
random stream, and there is no first difference to go by: the hardest case for the search.
"""

import random
from dataclasses import dataclass

from benchmarks.simulated_lab import SimulatedLab, all_at, package
from orchestrator.analysis.bisect.ends import Criteria
from orchestrator.analysis.bisect.search import search

PACKAGES, RELEASES = 40, 20


@dataclass(frozen=True)
class Rates:
    exact: float
    wrong: float  # a culprit or a range that isn't the planted one
    missed: float  # no-difference
    runs: float


def simulate(gap: float, searches: int, *, slots: int = 1) -> Rates:
    """`gap` is in seed deviations. With none, any culprit is wrong."""
    exact = wrong = missed = runs = 0
    for salt in range(searches):
        chance = random.Random(salt)
        name, release = package(chance.randrange(PACKAGES)), chance.randint(1, RELEASES)
        lab = SimulatedLab(shift=lambda v, _, n=name, r=release: gap * (v[n] >= r), salt=salt, slots=slots)  # type: ignore[misc]
        result, _ = search(lab, all_at(0, PACKAGES), all_at(RELEASES, PACKAGES), Criteria())
        claims = [(c.name, int(c.last_good or 0), int(c.first_bad or 0)) for c in result.culprits]
        exact += bool(gap) and claims == [(name, release - 1, release)]
        wrong += any(not gap or claimed != name or not low < release <= high for claimed, low, high in claims)
        missed += result.verdict == "no-difference"
        runs += lab.full_runs
    return Rates(exact / searches, wrong / searches, missed / searches, runs / searches)


def main() -> None:
    print("| Gap, in seed deviations | Searches | Exact release | Wrong claim | `no-difference` | Mean full runs |")
    print("|---|---|---|---|---|---|")
    for gap, searches in ((0, 1000), (2, 500), (3, 500), (5, 1000), (10, 500)):
        rates = simulate(gap, searches)
        print(f"| {gap} | {searches} | {rates.exact:.1%} | {rates.wrong:.1%} | {rates.missed:.1%} | {rates.runs:.0f} |")


if __name__ == "__main__":
    main()
