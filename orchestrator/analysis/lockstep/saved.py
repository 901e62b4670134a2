"""Pairs up the tensors that two replays save, whatever their keys and files are called."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from orchestrator.analysis.differences.tensors.pairs import Key, Pair, TensorRecord
from orchestrator.analysis.differences.tensors.whole_steps import TensorTraces


def saved_pairs(tensor_traces: TensorTraces, agrees: Callable[[Pair], bool]) -> Iterator[Pair]:
    """By key where a file has the same keys on both sides, and otherwise by value. Each tensor is used once."""
    mine, theirs = (
        {key: entry for key, entry in trace.keyed.items() if entry.stage == "reported"} for trace in tensor_traces
    )
    rekeyed = {_file(entry) for entry in map({**mine, **theirs}.__getitem__, mine.keys() ^ theirs.keys())}
    pairs = {key: Pair(key, entry, theirs[key]) for key, entry in mine.items() if key in theirs}
    pairs = {key: pair for key, pair in pairs.items() if _file(pair.one) not in rekeyed or agrees(pair)}
    free: dict[int, dict[Key, TensorRecord]] = defaultdict(dict)
    for key, entry in theirs.items():
        if key not in pairs:
            free[_size(entry)][key] = entry
    for key, entry in mine.items():
        offered = () if key in pairs else (Pair(at, entry, other) for at, other in free[_size(entry)].items())
        if twin := next(filter(agrees, offered), None):
            pairs[key] = Pair(key, entry, free[_size(entry)].pop(twin.key))
    left = {key: entry for same_size in free.values() for key, entry in same_size.items()}
    pairs |= {key: Pair(key, entry, left.pop(key)) for key, entry in mine.items() if key not in pairs and key in left}
    yield from (pairs[key] for key in mine if key in pairs)
    lone = ({key: entry for key, entry in mine.items() if key not in pairs}, left)
    for side, tensor_trace in enumerate(tensor_traces[::-1]):
        matched = {_content(own) for pair in pairs.values() if (own := (pair.one, pair.other)[side])}
        state = {
            entry.location.identity: entry for entry in tensor_trace.records if lone[side] and entry.role == "update"
        }
        for key, entry in lone[side].items():
            is_tied = _content(entry) in matched and entry.tensor and entry.tensor.minimum != entry.tensor.maximum
            is_a_module = entry.location.role == "copy" and any(
                agrees(Pair(key, entry, each)) for each in state.values()
            )
            if not (is_tied or is_a_module):
                yield Pair(key, entry, None, swapped=bool(side))


def _file(entry: TensorRecord) -> tuple[int, str | None]:
    return entry.step, entry.location.file


def _size(entry: TensorRecord) -> int:
    return entry.tensor.size if entry.tensor else 0


def _content(entry: TensorRecord) -> tuple[object, ...]:
    return *_file(entry), entry.tensor and entry.tensor.crc
