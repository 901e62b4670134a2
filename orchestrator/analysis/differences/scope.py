"""Says which cells something applies to."""

import itertools
from collections.abc import Sequence

from orchestrator.records.cells import Cell
from orchestrator.records.notes import Note


def when(affected: Sequence[Cell], everyone: Sequence[Cell]) -> Note:
    """Such as "every cell", "precision=bf16", or "2 of 5 cells with torch=2.0.1"."""
    if len(affected) == len(everyone):
        return Note("every-cell")
    common = [item for item in affected[0].axes.items() if all(item in cell.axes.items() for cell in affected)]

    def matching(items: Sequence[tuple[str, str]]) -> int:
        return sum(all(item in cell.axes.items() for item in items) for cell in everyone)

    narrowest = matching(common)
    subsets = (subset for size in range(min(len(common), 3) + 1) for subset in itertools.combinations(common, size))
    fewest = next((subset for subset in subsets if matching(subset) == narrowest), tuple(common))
    if narrowest == len(affected):
        return Note("axis-values", axes=dict(fewest))
    return Note("some-cells", count=len(affected), among=narrowest, axes=dict(fewest))
