"""One rank's end of the line from the leading replay to the following one."""

from __future__ import annotations

import os
from typing import Any

import torch

from ..inspection.fingerprints import size_of
from ..process import trace
from . import exchange
from .tensor_files import TensorFile, write_tensors

_STREAM_BYTES = 512 * 2**20  # for each kind of thing that is saved at every step


class Channel:
    def __init__(self, orders: dict[str, Any]) -> None:
        self.leads = orders["role"] == "lead"
        self._leader_ranks = orders.get("ranks", 1)
        self._streamed: dict[str, int] = {}

    @property
    def has_twin(self) -> bool:
        """Whether the leader had as many ranks, so that one of them did just what this one does."""
        return self.leads or _world_size() == self._leader_ranks

    def send(self, name: str, tensors: dict[str, Any], facts: Any = None, stream: str = "") -> bool:
        size = sum(map(size_of, tensors.values()))
        if stream:
            self._streamed[stream] = self._streamed.get(stream, 0) + size
            if self._streamed[stream] > _STREAM_BYTES:
                return False
        path = exchange.outgoing(_file(trace.rank(), name), size)
        if path is not None:
            write_tensors(path, tensors, facts)
        return path is not None

    def receive(self, name: str) -> TensorFile | None:
        path = exchange.handed(_file(trace.rank() if self.has_twin else 0, name))
        return None if path is None else TensorFile(path)


def overwrite(tensor: Any, values: Any) -> None:
    """Past autograd's version counter, so that a graph that holds the tensor stays valid."""
    with torch.no_grad():
        tensor.data.copy_(values)


def _file(rank: int, name: str) -> str:
    return f"lockstep/rank{rank}/{name}.safetensors"


def _world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    named = os.environ.get("WORLD_SIZE", "")
    return int(named) if named.isdigit() else 1
