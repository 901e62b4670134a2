"""The probe's close records of one run, and how they pair up with another run's."""

import base64
import math
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from orchestrator.records.differences import Stage, TensorSummary
from orchestrator.records.locations import Identity, Location

Window = tuple[int, int]  # first and last step
Key = tuple[int, str, Identity, int]  # step, group, place and occurrence
_SUMMING = 1e-13  # how far the order of a sum in float64 moves a sketch
_MAY_REPEAT = ("inner", "target", "loss")


@dataclass(frozen=True)
class Fingerprint:
    dtype: str
    shape: tuple[int, ...]
    crc: int
    norm: float
    packed_sketch: str
    minimum: float | None = None
    maximum: float | None = None
    mean: float | None = None
    nans: int = 0
    infinities: int = 0
    near_zero_share: float = 0.0
    is_withheld: bool = False  # by a recording: only its type, its shape and what isn't finite are known

    @cached_property
    def sketch(self) -> tuple[float, ...]:
        return unpacked(self.packed_sketch)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rms(self) -> float:
        return self.norm / math.sqrt(self.size or 1)

    @property
    def is_finite(self) -> bool:
        return not (self.nans or self.infinities)

    @property
    def is_exact(self) -> bool:
        return "float" not in self.dtype and "complex" not in self.dtype

    def equals(self, other: "Fingerprint") -> bool:
        """A negative checksum is of sums, which another device or other shards take in another order."""
        if (self.shape, self.dtype, self.nans, self.infinities) != (
            other.shape,
            other.dtype,
            other.nans,
            other.infinities,
        ):
            return False
        if self.crc == other.crc or min(self.crc, other.crc) >= 0 or self.is_withheld or other.is_withheld:
            return self.crc == other.crc
        return self.dtype != "float64" and math.dist(self.sketch, other.sketch) <= _SUMMING * self.norm

    def summary(self) -> TensorSummary:
        norm = None if self.is_withheld else self.norm
        statistics = {"minimum": self.minimum, "maximum": self.maximum, "mean": self.mean, "norm": norm}
        return TensorSummary(dtype=self.dtype, shape=self.shape, non_finite=self.nans + self.infinities, **statistics)


def packed(sketch: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(sketch)}d", *sketch)).decode()


def unpacked(sketch: str) -> tuple[float, ...]:
    raw = base64.b64decode(sketch)
    return struct.unpack(f"<{len(raw) // 8}d", raw)


def read_fingerprint(found: Mapping[str, Any]) -> Fingerprint:
    is_withheld = bool(found.get("withheld"))
    sums = (found.get("crc", 0), 0.0, "") if is_withheld else (found["crc"], found["norm"], found["sketch"])
    statistics = [found.get(name) for name in ("min", "max", "mean")]
    counts = [found.get(name, 0) for name in ("nans", "infinities", "faint")]
    return Fingerprint(found["dtype"], tuple(found["shape"]), *sums, *statistics, *counts, is_withheld)  # type: ignore[call-arg]


@dataclass(frozen=True)
class TensorRecord:
    """A tensor, or with `facts`, a note on its step: the graph, an optimizer's settings or the RNG states."""

    step: int
    stage: Stage
    role: str
    location: Location
    tensor: Fingerprint | None = None
    facts: Mapping[str, Any] | None = None
    moved: float | None = None  # the norm of its update
    used_rng: bool = False  # random numbers were generated since the tensor before it
    is_data: bool = False  # an inner module's input that is the model's own, untouched
    packed_rows: str = ""
    counts: tuple[int, ...] = ()  # of whole numbers: those that aren't negative, and those that aren't zero
    per_batch: bool = False  # it was normalised by its batch's own statistics
    tied: tuple[str, ...] = ()  # a parameter's other names
    optimizer_group: int | None = None  # of a gradient's parameter; format 2 has none
    part: str = ""  # which one, of a tensor that is spread over ranks; shards.py adds them up
    count: int | None = None  # of the values in that part, or in the sum of too few parts
    repeats_a_part: bool = False  # two ranks hold the same values as their parts of it

    @cached_property
    def rows(self) -> tuple[int, ...]:
        """A checksum for each, in a batch."""
        raw = base64.b64decode(self.packed_rows)
        return struct.unpack(f"<{len(raw) // 4}I", raw)

    @property
    def is_buffer(self) -> bool:
        return self.location.role == "buffer"

    @property
    def group(self) -> str:
        return "pass" if self.stage in ("data", "forward") else self.stage


@dataclass(frozen=True)
class TensorTrace:
    records: tuple[TensorRecord, ...] = ()
    windows: tuple[Window, ...] = ()
    partial: bool = False  # the probe left something out, to stay cheap

    def covers(self, step: int) -> bool:
        return any(first <= step <= last for first, last in self.windows)

    @cached_property
    def withholds(self) -> bool:
        return any(entry.tensor and entry.tensor.is_withheld for entry in self.records)

    @cached_property
    def withholds_all(self) -> bool:
        return self.withholds and all(entry.tensor.is_withheld for entry in self.records if entry.tensor)

    @cached_property
    def keyed(self) -> dict[Key, TensorRecord]:
        counts: Counter[tuple[int, str, Identity]] = Counter()
        keyed = {}
        for entry in self.records:
            name = (entry.step, entry.group, entry.location.identity if entry.facts is None else (None, entry.role))
            keyed[(*name, counts[name])] = entry
            counts[name] += 1
        return keyed


@dataclass(frozen=True)
class Pair:
    key: Key
    one: TensorRecord
    other: TensorRecord | None  # None for a parameter that only one run has; then `swapped` says which
    swapped: bool = field(default=False, kw_only=True)

    @property
    def location(self) -> Location:
        return replace(self.one.location, call=self.key[3])

    @property
    def tensors(self) -> tuple[Fingerprint | None, Fingerprint | None]:
        sides = (self.one.tensor, self.other.tensor if self.other else None)
        return (sides[1], sides[0]) if self.swapped else sides

    @property
    def stage(self) -> Stage:
        """The model's own inputs don't pair up where only one run has a wrapper, so data may first show further in."""
        if self.one.role == "skipped":
            return "gradients"
        return "data" if self.one.is_data and self.other and self.other.is_data else self.one.stage

    @property
    def same_bits(self) -> bool:
        one, other = self.tensors
        if one is None or other is None:
            return one is other
        return one.equals(other) and not self.is_withheld

    @property
    def is_withheld(self) -> bool:
        return any(tensor and tensor.is_withheld for tensor in self.tensors)

    @property
    def same_shape(self) -> bool:
        one, other = self.tensors
        return one is not None and other is not None and (one.shape == other.shape or one.size == other.size == 1)

    @property
    def finiteness_differs(self) -> bool:
        one, other = self.tensors
        return bool(one and other and (bool(one.nans), one.is_finite) != (bool(other.nans), other.is_finite))

    @property
    def norm(self) -> float:
        return max((tensor.norm for tensor in self.tensors if tensor), default=0.0)

    @cached_property
    def gap(self) -> float:
        one, other = self.tensors
        return 0.0 if self.same_bits else gap(one, other) if one and other and self.same_shape else self.norm

    def distance(self, least_norm: float = 0.0) -> float:
        """The gap beside the larger norm: 0 for equal tensors, 1 against zeros, about 1.4 for unrelated ones."""
        return self.gap / max(self.norm, least_norm) if self.gap else 0.0


def gap(one: Fingerprint, other: Fingerprint) -> float:
    """Estimates |one - other|."""
    if one.size == 1 and one.norm and other.norm and one.mean is not None and other.mean is not None:
        return abs(one.mean - other.mean)
    return sketch_gap(one.norm, one.sketch, other.norm, other.sketch)


def sketch_gap(norm: float, sketch: Sequence[float], other_norm: float, other_sketch: Sequence[float]) -> float:
    """The norms give the part along the tensors exactly, and the sketches the angle."""
    if not (norm and other_norm):
        return max(norm, other_norm)
    angle = math.dist([value / norm for value in sketch], [value / other_norm for value in other_sketch])
    return math.hypot(norm - other_norm, math.sqrt(norm) * math.sqrt(other_norm) * min(angle, 2.0))


def update_gap(before: Pair, after: Pair) -> tuple[float, tuple[float, float]] | None:
    """The gap between two runs' updates of a tensor, and each update's norm. Sketches subtract as tensors do."""
    changes, norms = [], []
    for earlier, later in ((before.one, after.one), (before.other, after.other)):
        if not (earlier and later and earlier.tensor and later.tensor and earlier.tensor.shape == later.tensor.shape):
            return None
        if earlier.tensor.is_withheld or later.tensor.is_withheld:
            return None
        changes.append([new - old for old, new in zip(earlier.tensor.sketch, later.tensor.sketch, strict=True)])
        norms.append(math.hypot(*changes[-1]) if later.moved is None else later.moved)
    lengths = [math.hypot(*change) for change in changes]
    # The sketch's own error is much the same in the gap as in the updates, so it cancels.
    correction = max(norms) / max(lengths) if max(lengths) else 1.0
    return (0.0 if before.same_bits and after.same_bits else math.dist(*changes) * correction), (norms[0], norms[1])


def read_tensor_trace(lines: Iterable[Mapping[str, Any]]) -> TensorTrace:
    """Raises KeyError, TypeError or ValueError for lines that the probe didn't write."""
    records: list[TensorRecord] = []
    windows: tuple[Window, ...] = ()
    partial = False
    for line in lines:
        if line["type"] == "close":
            windows = tuple((int(first), int(last)) for first, last in line["windows"])
            partial = partial or line["partial"]
            records += _tensor_records(line["records"])
    # Loose tensors are found only by the first backward pass, although they were there before it.
    records.sort(key=lambda entry: (entry.step, entry.stage) != (0, "init"))
    return TensorTrace(tuple(records), windows, partial)


def _tensor_records(records: Iterable[Mapping[str, Any]]) -> Iterator[TensorRecord]:
    """A tensor that one module hands straight to the next is written once, and then named by its checksum."""
    known: dict[int, Fingerprint] = {}
    data: set[int] = set()
    for record in records:
        entry = _tensor_record(record)
        if entry.tensor:
            known[entry.tensor.crc] = entry.tensor
            if entry.stage == "data":
                data.add(entry.tensor.crc)
        if "same_as" in record:
            is_data = entry.stage == "forward" and record["same_as"] in data
            entry = replace(entry, tensor=known[record["same_as"]], is_data=is_data)
        yield entry


def _tensor_record(record: Mapping[str, Any]) -> TensorRecord:
    tensor = read_fingerprint(record["tensor"]) if record.get("tensor") else None
    place = (int(record["step"]), record["stage"], record["role"], record["location"])
    more = (record.get("facts"), record.get("moved"), record.get("drew", False))
    return TensorRecord(
        *place,
        tensor,
        *more,
        packed_rows=record.get("rows", ""),
        counts=tuple(record.get("counts", ())),
        per_batch=record.get("per_batch", False),
        tied=tuple(record.get("tied", ())),
        optimizer_group=record.get("group"),
        part=record.get("part", ""),
        count=record.get("count"),
    )


def align(one: TensorTrace, other: TensorTrace) -> list[Pair]:
    """What both runs recorded, in the first one's order.

    Inner modules and operators may be skipped or called more often under another release, so only those that are
    called equally often pair up.
    The state just before a watched step is kept, as the ground for that step's update. A tensor that a recording
    withholds is kept only if what is known of it differs.
    """
    mine, theirs = one.keyed, with_model_names(other, one).keyed
    counts = [Counter(key[:3] for key in keyed) for keyed in (mine, theirs)]
    watched = {step: one.covers(step) and other.covers(step) for key in mine for step in (key[0], key[0] + 1)}
    pairs = []
    for key, entry in mine.items():
        if not (watched[key[0]] or (entry.role == "update" and watched[key[0] + 1])):
            continue
        if key in theirs and (entry.role not in _MAY_REPEAT or counts[0][key[:3]] == counts[1][key[:3]]):
            pairs.append(Pair(key, entry, theirs[key]))
        elif key not in theirs and entry.role in ("init", "skipped") and theirs:
            pairs.append(Pair(key, entry, None))
    extra = [Pair(key, seen, None, swapped=True) for key, seen in theirs.items() if key not in mine]
    for pair in reversed(extra):
        if pair.one.role in ("init", "skipped") and watched.get(pair.key[0]):
            pairs.insert(_place_for(pair, pairs), pair)
    return [pair for pair in pairs if not pair.is_withheld or not pair.same_shape or pair.finiteness_differs]


def _place_for(lone: Pair, pairs: Sequence[Pair]) -> int:
    """A parameter comes first in its step, and a skipped step's note before that step's update."""
    step, is_init = lone.key[0], lone.one.role == "init"
    later = (index for index, pair in enumerate(pairs) if pair.key[0] == step and (is_init or pair.key[1] == "update"))
    return next(later, len(pairs))


def _model_names(tensor_trace: TensorTrace) -> list[str]:
    return list(dict.fromkeys(entry.location.module for entry in tensor_trace.records if entry.role == "random"))


def with_model_names(tensor_trace: TensorTrace, like: TensorTrace) -> TensorTrace:
    """Where an axis swaps the model's class for another, their inputs and outputs still pair up."""
    own, names = _model_names(tensor_trace), _model_names(like)
    new = dict(zip([name for name in own if name not in names], [n for n in names if n not in own], strict=False))
    if not new:
        return tensor_trace

    def rename(entry: TensorRecord) -> TensorRecord:
        name = new.get(entry.location.module)
        return replace(entry, location=replace(entry.location, module=name)) if name else entry

    return replace(tensor_trace, records=tuple(map(rename, tensor_trace.records)))
