"""Stage 1, in a process for each program: draws its mutants, and learns from bare runs what each case changes."""

import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.mutants.bare import BareRuns, CrashError, Precision
from benchmarks.mutants.cases import Case, Edit, Program, all_programs
from benchmarks.mutants.launcher import LIBRARIES, PROGRAM
from benchmarks.mutants.mutator import mutations
from benchmarks.mutants.outcomes import Outcome, distances, first_step

CHANGE, ROUNDING = 1e-3, 1e-5
POOLS = ("program", "tensors", "loop", "late", "nudge")
TRIES = 10  # of a pool for each changing mutant that it owes, before the others make up for it


class Judge:
    def __init__(self, program: Program) -> None:
        self.runs = BareRuns(program)
        self.originals: dict[Precision, Outcome] = {}
        if any((apart := distances(self.runs.traced, self.original("as written"))).values()):
            sys.exit(f"{program.name} doesn't repeat itself: {apart}")

    def original(self, precision: Precision) -> Outcome:
        if precision not in self.originals:
            self.originals[precision] = self.runs.run(None, precision)
        return self.originals[precision]

    def switch(self, edit: Edit) -> dict[str, Any]:
        original = self.original("float64")
        try:
            self.runs.run(edit, "as written")
            apart = distances(original, self.runs.run(edit, "float64"))
        except CrashError:
            return {"truth": "crashes"}
        return {"truth": "harmless" if max(apart.values()) <= ROUNDING else "slight", "distances": apart}

    def mutant(self, edit: Edit) -> dict[str, Any]:
        """The change must show as the program is written too, where a mutant may crash or be rounded away."""
        original = self.original("float64, pinned draws")
        try:
            outcome = self.runs.run(edit, "float64, pinned draws")
            apart = distances(original, outcome)
            if max(apart.values()) <= ROUNDING:
                return {"truth": "no effect"}
            changes = max(apart.values()) > CHANGE and self._shows_as_written(edit)
        except CrashError:
            return {"truth": "crashes"}
        step = first_step(original, outcome, ROUNDING)
        return {"truth": "changes" if changes else "slight", "distances": apart, "first_step": step}

    def _shows_as_written(self, edit: Edit) -> bool:
        return max(distances(self.original("as written"), self.runs.run(edit, "as written")).values()) > CHANGE


def drawn(program: Program, pool: str, lines: dict[str, set[int]]) -> Iterator[tuple[str, Edit]]:
    """A pool's mutants in a seeded order, one of a kind to a line. No kind and no long file crowds out the others."""
    found = []
    for file in sorted(lines):
        path = program.path if file == PROGRAM else LIBRARIES / file
        found += mutations(file, path.read_text(encoding="utf-8"), lines[file])
    found = [(kind, edit) for kind, edit in found if (kind == "nudge") == (pool == "nudge")]
    alike = Counter((kind, edit["file"]) for kind, edit in found)
    chance = random.Random(f"{program.name} {pool}")
    found.sort(key=lambda one: chance.expovariate(alike[one[0], one[1]["file"]] ** -0.7))
    seen = set()
    for kind, edit in found:
        if (place := (edit["file"], edit["line"], kind)) not in seen:
            seen.add(place)
            yield kind, edit


def establish(program: Program, results: Path, wanted: int) -> None:
    """Goes on from what the log holds, until `wanted` mutants change a result."""
    log, judge = program.log(results, "truth"), Judge(program)
    known = log.read()
    for name, edit in program.switches().items():
        if name not in known:
            log.add(Case(name=name, kind="switch", **edit, **judge.switch(edit)))
    queues = {pool: drawn(program, pool, judge.runs.pools.get(pool, {})) for pool in POOLS}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    share = wanted / len(POOLS)
    for pool in cycle(POOLS):
        if not queues or sum(count["changes"] for count in counts.values()) >= wanted:
            return
        owing = [one for one in queues if counts[one]["changes"] < share and counts[one].total() < TRIES * share]
        if pool not in (owing or queues):
            continue
        if not (mutant := next(queues[pool], None)):
            del queues[pool]
            continue
        name, (kind, edit) = f"{pool}{counts[pool].total()}", mutant
        if name not in known:
            known[name] = Case(name=name, kind=kind, pool=pool, **edit, **judge.mutant(edit))
            log.add(known[name])
        counts[pool][known[name]["truth"]] += 1


if __name__ == "__main__":
    establish(all_programs()[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
