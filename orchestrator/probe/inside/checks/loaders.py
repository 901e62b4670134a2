"""`data`: follows each pass over a `DataLoader`, in the script and in its workers."""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import sys
import weakref
import zlib
from typing import Any, Callable, Iterator

import torch
from torch.utils import data

from .. import private
from ..inspection.tensors import tensors_in
from ..process.imports import is_a
from ..process.trace import guarded
from ..wrapping import around
from .findings import Findings
from .samples import hash_of

_PASS = "ORCH_PROBE_PASS"  # tells a worker, forked or spawned, for which pass it was started
_FIRST = 64  # indices and batches of a pass
_MOST_PASSES = 64
_LEAST_SHUFFLED = 12  # fewer may come in the same order by chance


class Pass:
    def __init__(self, loader: Any, number: int, made: int | None, site: int | None, optimizers: int) -> None:
        self.loader, self.number, self.made, self.site = weakref.ref(loader), number, made, site
        self.key = made, id(loader.dataset), optimizers  # another model may rightly get the same order
        self.workers, self.is_stream = loader.num_workers, isinstance(loader.dataset, data.IterableDataset)
        sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
        kinds = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
        self.is_distributed = isinstance(sampler, data.DistributedSampler)
        self.shuffles = isinstance(sampler, kinds) or (self.is_distributed and sampler.shuffle)
        self.indices: list[Any] = []
        self.batches: list[int] = []
        self.trained = 0


class Loaders:
    def __init__(self, findings: Findings, optimizers: Callable[[], int], unwatched: Callable[[], Any]) -> None:
        self._findings, self._optimizers, self._unwatched = findings, optimizers, unwatched
        self._made: Any = weakref.WeakKeyDictionary()
        self._current: Any = weakref.WeakKeyDictionary()  # by iterator
        self._passes: list[Pass] = []
        self._count, self._fetches = 0, 0
        self._untrained: set[Pass] = set()  # those that gave a batch since the last backward pass
        self._starting: Pass | None = None  # whose iterator is being made
        self.last: Pass | None = None
        self.batch: list[Any] = []  # the tensors of the last one
        self.is_fetching = False
        around(data.DataLoader, "__init__", self._make)
        around(data.DataLoader, "__iter__", self._begin)
        around(private.LoaderIterator, "__next__", self._next)
        around(private.LoaderIterator, private.NEXT_INDEX, self._index)
        around(private.MapFetcher, "fetch", self._fetch)

    @property
    def size(self) -> int | None:
        sizes = {len(each) for each in self.batch if each.dim()}
        return sizes.pop() if len(sizes) == 1 else None

    def _make(self, original: Callable[..., Any], loader: Any, /, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        self._made[loader] = self._findings.places.here()

    def _begin(self, original: Callable[..., Any], loader: Any, /) -> Any:
        self._count += 1
        new = Pass(loader, self._count, self._made.get(loader), self._findings.places.here(), self._optimizers())
        os.environ[_PASS], self.last = str(new.number), new
        self._starting = new
        try:
            with self._unwatched():
                iterator = original(loader)
        finally:
            self._starting = None
        self._current[iterator] = new
        if sum(each.key == new.key for each in self._passes) < 3 and len(self._passes) < _MOST_PASSES:
            self._passes.append(new)
        return iterator

    def _index(self, original: Callable[..., Any], iterator: Any, /) -> Any:
        index = original(iterator)
        own = self._starting or self._current.get(iterator)
        if own and len(own.indices) < _FIRST:
            own.indices.extend(map(repr, index if isinstance(index, list) else [index]))
        return index

    def _next(self, original: Callable[..., Any], iterator: Any, /) -> Any:
        was_fetching, self.is_fetching = self.is_fetching, True
        try:
            with self._unwatched():
                batch = original(iterator)
                self._note_batch(self._current.get(iterator), batch)
        finally:
            self.is_fetching = was_fetching
        return batch

    @guarded
    def _note_batch(self, own: Pass | None, batch: Any) -> None:
        self.last, self.batch = own, [tensor for _, tensor in tensors_in(batch)]
        if own:
            self._untrained.add(own)
            if own.workers > 1 and own.is_stream and len(own.batches) < _FIRST and self.batch:
                own.batches.append(hash_of(self.batch))

    def note_backward(self) -> None:
        for own in self._untrained:
            own.trained += 1
        self._untrained.clear()

    def _fetch(self, original: Callable[..., Any], fetcher: Any, /, *args: Any) -> Any:
        """In a worker's first batch: which generators it used, and their states."""
        worker = data.get_worker_info()
        if worker is None or self._fetches:
            return original(fetcher, *args)
        self._fetches += 1
        before = guarded(_positions)(fetcher.dataset) or {}
        batch = original(fetcher, *args)
        after = guarded(_positions)(fetcher.dataset) or {}
        advanced = {name: [before[name], now] for name, now in after.items() if before.get(name, now) != now}
        self._findings.write("worker", number=int(os.environ.get(_PASS, 0)), worker=worker.id, drawn=advanced)
        return batch

    def finish(self) -> None:
        findings, trained = self._findings, [each for each in self._passes if each.trained > 1]
        groups: dict[Any, list[Pass]] = {}
        for each in trained:
            groups.setdefault(each.key, []).append(each)
        for first, *later in groups.values():
            if first.workers:
                numbers = [each.number for each in (first, *later)]
                findings.write("loader", numbers=numbers, place=findings.place(first.made))
            if first.batches and len(first.batches) >= 2 * first.workers:
                rounds = [first.batches[at : at + first.workers] for at in range(0, len(first.batches), first.workers)]
                if len(set(first.batches)) > 1 and all(len(set(each)) == 1 for each in rounds):
                    findings.failed("data", "workers-repeat-batches", first.made, workers=first.workers)
            count = min(len(each.indices) for each in (first, *later))
            if later and first.shuffles and count >= _LEAST_SHUFFLED:
                if all(each.indices[:count] == later[-1].indices[:count] for each in (first, *later)[-2:]):
                    findings.failed("data", "epochs-repeat-order", first.site, is_distributed=first.is_distributed)
                else:
                    findings.passed("data", "epochs-differ")


def _positions(dataset: Any) -> dict[str, int]:
    numpy = sys.modules.get("numpy.random")
    found = {"torch's generator": torch.default_generator, "Python's `random`": random}
    found.update({"`numpy.random`": numpy} if numpy else {})
    found.update(_generators(dataset, "", 4))
    own = getattr(getattr(type(dataset), "__getitem__", None), "__globals__", {})
    found.update((f"`{name}`", value) for name, value in list(own.items()) if _is_generator(value))
    return {name: _position(each) for name, each in found.items()}


def _is_generator(value: Any) -> bool:
    is_numpys = is_a(value, "numpy.random", "Generator") or is_a(value, "numpy.random", "RandomState")
    return is_numpys or isinstance(value, torch.Generator) or type(value) is random.Random


def _generators(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if _is_generator(value):
        yield f"`dataset{path}`", value
    elif depth and isinstance(value, (list, tuple)):
        for index, item in enumerate(value[:16]):
            yield from _generators(item, f"{path}[{index}]", depth - 1)
    elif depth and not isinstance(value, (type, type(sys))):
        with contextlib.suppress(TypeError):
            for name, item in list(vars(value).items()):
                yield from _generators(item, f"{path}.{name}", depth - 1)


def _position(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return zlib.crc32(bytes(generator.get_state().tolist()))
    read = getattr(generator, "getstate", None) or getattr(generator, "get_state", None)
    return zlib.crc32(pickle.dumps(read() if read else generator.bit_generator.state))
