"""One rank's end of the line from the leading replay to the following one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Iterator

import torch

from ..inspection.fingerprints import size_of
from ..inspection.parts import Part, like, local_of
from ..inspection.shards import world_size
from ..process import trace
from . import exchange
from .tensor_files import TensorFile, write_tensors

QUOTA_BYTES = 512 * 2**20  # for each kind of thing that is saved at every step


class Channel:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.leads = orders["role"] == "lead"
        self._leader_ranks = orders.get("ranks", 1)
        self._sent: dict[str, int] = {}
        self.room: dict[str, int] = {}  # in bytes, for the quotas that have other than the usual

    @property
    def has_twin(self) -> bool:
        """Whether the leader had as many ranks, so that one of them did just what this one does."""
        return self.leads or world_size() == self._leader_ranks

    def send(self, name: str, tensors: dict[str, Any], facts: Any = None, quota: str = "") -> bool:
        size = sum(map(size_of, tensors.values()))
        if quota:
            self._sent[quota] = self._sent.get(quota, 0) + size
            if self._sent[quota] > self.room.get(quota, QUOTA_BYTES):
                return False
        path = exchange.outgoing(_file(trace.rank(), name), size, is_needed="-init-" in name)
        if path is not None:
            write_tensors(path, tensors, facts)
        return path is not None

    def receive(self, name: str) -> TensorFile | None:
        path = exchange.handed(_file(trace.rank() if self.has_twin else 0, name))
        return None if path is None else TensorFile(path)

    def gather(self, name: str) -> Offer | None:
        own = trace.rank() if self.has_twin else 0
        paths = {rank: exchange.handed(_file(rank, name)) for rank in (own, *range(self._leader_ranks))}
        files = {rank: TensorFile(path) for rank, path in paths.items() if path}
        return Offer(files, own) if own in files or any(file.layouts for file in files.values()) else None


class Offer(Mapping):
    """What the leader's ranks sent under one name. A sharded tensor is put together when it is read."""

    def __init__(self, files: dict[int, TensorFile], own: int) -> None:
        self.files = list(files.values())
        self.facts = self.files[0].facts
        self.shapes = {name: files[own].shape(name) for name in files[own].names} if own in files else {}
        self._holders: dict[str, dict[str, TensorFile]] = {}  # of each part of a tensor
        for file in self.files:
            for name, layout in file.layouts.items():
                self._holders.setdefault(name, {}).setdefault(layout.slot, file)
                self.shapes[name] = tuple(layout.shape)

    def is_whole(self) -> bool:
        """A rank may have run out of room before the others."""
        return all(
            sum(math.prod(file.shape(name)) for file in holders.values()) == math.prod(self.shapes[name])
            for name, holders in self._holders.items()
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __getitem__(self, name: str) -> Any:
        if name not in self.shapes:
            raise KeyError(name)
        if name not in self._holders:
            return self.files[0].read(name)
        parts = [Part(file.read(name), file.layouts[name]) for file in self._holders[name].values()]
        whole = parts[0].values.new_zeros(self.shapes[name])
        for part in parts:
            part.put_into(whole)
        return whole


def overwrite(value: Any, whole: Any) -> None:
    """Past autograd's version counter, so that a graph that holds the tensor stays valid."""
    with torch.no_grad():
        local_of(value).data.copy_(like(value, whole))


def _file(rank: int, name: str) -> str:
    return f"lockstep/rank{rank}/{name}.safetensors"
