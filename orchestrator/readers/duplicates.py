"""A run that is listed twice counts once."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from orchestrator.records.notes import Note
from orchestrator.records.runs import Run


def without_duplicates(runs: Sequence[Run], names: Sequence[str]) -> tuple[list[Run], list[Note]]:
    """`names` holds each run's name, or "". Runs with a seed stay: they are repeats, which add no evidence."""
    results = [(run.failure, *((name, curve.values.tobytes()) for name, curve in run.curves.items())) for run in runs]
    listings = [(*run.axes.items(), result) for run, result in zip(runs, results, strict=True)]
    counts = Counter(listing for listing, run in zip(listings, runs, strict=True) if run.curves)
    doubled = sum(count for count in counts.values() if count > 1)
    # Rounded numbers tie by chance, but then they do so between configurations too.
    ties_by_chance = len({listing[-1] for listing in counts}) < len(counts) or _are_whole(runs)
    configurations = len({listing[:-1] for listing in counts})
    in_bulk = len(counts) > 2 * configurations and doubled >= (1.0 if ties_by_chance else 0.4) * counts.total()
    in_bulk = in_bulk and (not ties_by_chance or len(set(counts.values())) == 1)
    kept: dict[Hashable, Run] = {}
    for index, (run, listing, name) in enumerate(zip(runs, listings, names, strict=True)):
        is_known = run.seed is None and (name or (in_bulk and run.curves))
        kept.setdefault((listing, "" if in_bulk and run.curves else name) if is_known else index, run)
    dropped = len(runs) - len(kept)
    return list(kept.values()), [Note("runs-listed-twice", count=dropped)] * bool(dropped)


def _are_whole(runs: Sequence[Run]) -> bool:
    return all(np.array_equal(curve.values, curve.values.round()) for run in runs for curve in run.curves.values())
