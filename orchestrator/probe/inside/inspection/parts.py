"""The values of a tensor that one rank holds, and where they lie in the whole."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterator, NamedTuple, Sequence

import torch


class Layout(NamedTuple):
    shape: Sequence[int]  # of the whole
    runs: Sequence[Sequence[Sequence[int]]]  # for each dimension, or for the flattened whole: starts and stops
    slot: str  # the same on all ranks that hold these same values

    @property
    def frame(self) -> tuple[int, ...]:
        """The shape that the runs refer to."""
        return tuple(self.shape) if len(self.runs) == len(self.shape) else (math.prod(self.shape),)

    @property
    def local_shape(self) -> tuple[int, ...]:
        return tuple(sum(stop - start for start, stop in runs) for runs in self.runs)

    def blocks(self) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        """Each box of values, with its place in the frame and its place among the local values."""
        along = []
        for runs in self.runs:
            ends = itertools.accumulate(stop - start for start, stop in runs)
            along.append(
                [(slice(start, stop), slice(end - stop + start, end)) for (start, stop), end in zip(runs, ends)]
            )
        for box in itertools.product(*along):
            yield tuple(whole for whole, _ in box), tuple(local for _, local in box)


class Part:
    """It answers as the whole tensor would. `values` is a view, so writing to it changes the script's tensor."""

    layout = torch.strided

    def __init__(self, values: Any, place: Layout) -> None:
        self.values, self.place = values.detach().view(place.local_shape), place
        self.shape, self.dtype, self.device = torch.Size(place.shape), values.dtype, values.device

    def numel(self) -> int:
        return math.prod(self.shape)

    def is_floating_point(self) -> bool:
        return bool(self.values.is_floating_point())

    def taken_from(self, whole: Any) -> Any:
        values, framed = whole.new_empty(self.values.shape), whole.reshape(self.place.frame)
        for in_whole, local in self.place.blocks():
            values[local] = framed[in_whole]
        return values

    def put_into(self, whole: Any) -> Any:
        for in_whole, local in self.place.blocks():
            whole.view(self.place.frame)[in_whole] = self.values[local]
        return whole

    def spans(self, most: int) -> Iterator[tuple[int, Any]]:
        """Stretches of the flattened whole, each with its start. Other ranks' values in them are zeros."""
        frame = self.place.frame
        width = math.prod(frame[1:])
        for in_whole, local in self.place.blocks() if frame else ():
            box, rows = self.values[local], max(most // max(width, 1), 1)
            for first in range(0, len(box) if box.numel() else 0, rows):
                values = box[first : first + rows]
                if values.shape[1:] != frame[1:]:
                    own, values = values, values.new_zeros(len(values), *frame[1:])
                    values[(slice(None), *in_whole[1:])] = own
                yield (in_whole[0].start + first) * width, values.reshape(-1)
        if not frame:
            yield 0, self.values.reshape(-1)


def whole_layout(shape: Sequence[int], slot: str) -> Layout:
    return Layout(tuple(shape), [[(0, size)] for size in shape], slot)


def local_of(value: Any) -> Any:
    return value.values if isinstance(value, Part) else value


def slot_of(value: Any) -> str:
    return value.place.slot if isinstance(value, Part) else ""


def sample_of(value: Any, most: int) -> Any:
    """Values at even distances in the whole, in float64 on the host. Those that another rank holds are NaN."""
    whole = value.put_into(value.values.new_full(value.shape, math.nan)) if isinstance(value, Part) else value.detach()
    return whole.reshape(-1)[:: value.numel() // most | 1].cpu().double().clone()


def like(value: Any, whole: Any) -> Any:
    """Those values of `whole` that lie where `value` does."""
    return value.taken_from(whole) if isinstance(value, Part) else whole
