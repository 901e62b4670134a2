"""How far apart two runs' gradients and updates are, layer by layer and step by step."""

from collections.abc import Sequence

from orchestrator.analysis.differences.tensors.pairs import Pair, update_gap
from orchestrator.records.differences import LayerMap

_MOST_STEPS = 60
_MOST_LAYERS = 400
_Entry = tuple[float | None, float | None, float | None]  # the distance, and each side's norm


def layer_maps(pairs: Sequence[Pair], around: int | None) -> tuple[LayerMap, ...]:
    """Of many steps, those next to step `around` are kept, with an even spread of the others."""
    gradients: dict[tuple[str, int], _Entry] = {}
    updates: dict[tuple[str, int], _Entry] = {}
    state: dict[str, Pair] = {}
    for pair in pairs:
        where, step, (one, other) = pair.one.location.name, pair.one.step, pair.tensors
        if pair.one.role == "gradient" and (one or other):
            distance = None if pair.finiteness_differs else pair.distance()
            gradients.setdefault((where, step), (distance, one.norm if one else None, other.norm if other else None))
        elif pair.one.role in ("init", "update") and not pair.one.is_buffer:
            before, state[where] = state.get(where), pair
            measured = update_gap(before, pair) if before and before.one.step >= step - 1 and pair.same_shape else None
            if measured and max(measured[1]) > 0:
                distance = None if pair.finiteness_differs else measured[0] / max(measured[1])
                updates.setdefault((where, step), (distance, *measured[1]))
    tables = {"gradients": gradients, "update": updates}
    return tuple(_laid_out(quantity, entries, list(state), around) for quantity, entries in tables.items() if entries)


def _laid_out(quantity: str, entries: dict[tuple[str, int], _Entry], order: list[str], around: int | None) -> LayerMap:
    present = dict.fromkeys(where for where, _ in entries)
    layers = [where for where in dict.fromkeys([*order, *present]) if where in present][:_MOST_LAYERS]
    steps = sorted({step for _, step in entries})
    stride = -(-len(steps) // _MOST_STEPS)
    steps = [step for at, step in enumerate(steps) if at % stride == 0 or abs(step - (around or 0)) <= 2]

    def table(part: int) -> tuple[tuple[float | None, ...], ...]:
        return tuple(tuple(entries.get((where, step), (None,) * 3)[part] for step in steps) for where in layers)

    return LayerMap(
        quantity=quantity, layers=tuple(layers), steps=tuple(steps), distances=table(0), norms=(table(1), table(2))
    )
