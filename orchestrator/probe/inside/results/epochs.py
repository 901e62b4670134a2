"""Notes each pass over a data set, and shortens it so that a replay of a long job reaches the job's later phases."""

from __future__ import annotations

import copy
import functools
from typing import Any, Callable

from torch.utils.data import BatchSampler

_MOST_PADDING = 7  # samples that fill the ranks up


def follow(note: Callable[[int], None], cut: list[int] | None) -> None:
    """`note` gets the samples of each pass that begins, over all ranks and before it is shortened.

    `cut` has the samples of the training set, by which it is known, and about how many of them to keep.
    """
    iterate, count = BatchSampler.__iter__, BatchSampler.__len__

    def shortened(batches: Any, is_iterated: bool) -> Any:
        """Whole blocks of samples are left out after the first, so a last batch that is short stays short."""
        length, ranks = _length(batches.sampler), _ranks(batches.sampler)
        if not cut or abs(length * ranks - cut[0]) > _MOST_PADDING:
            return batches
        block = max(cut[1] // ranks, 1)
        short, tail = copy.copy(batches), length - length % block
        short.sampler = range(block + length - tail)
        if is_iterated:
            short.sampler = (sample for place, sample in enumerate(batches.sampler) if not block <= place < tail)
        return short

    @functools.wraps(iterate)
    def watched_iterate(batches: Any) -> Any:
        note(_length(batches.sampler) * _ranks(batches.sampler))
        return iterate(shortened(batches, is_iterated=True))

    BatchSampler.__iter__ = watched_iterate
    BatchSampler.__len__ = lambda batches: count(shortened(batches, is_iterated=False))


def _length(sampler: Any) -> int:
    return len(sampler) if hasattr(sampler, "__len__") else 0


def _ranks(sampler: Any) -> int:
    return int(getattr(sampler, "num_replicas", 1))
