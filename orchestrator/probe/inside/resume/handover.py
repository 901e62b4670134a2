"""What the killed process leaves for the resumed one, in a folder of the cell that the script doesn't see."""

from __future__ import annotations

import itertools
import json
import os
from collections import ChainMap
from typing import Any

import torch

from ..inspection.parts import Part
from ..lockstep.channel import Offer
from ..lockstep.tensor_files import TensorFile, write_tensors
from ..process import trace
from .state import Values


class Handover:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, exist_ok=True)

    def _path(self, name: str, rank: int | None) -> str:
        return os.path.join(self._folder, f"{name}-{trace.rank() if rank is None else rank}")

    def write(self, name: str, facts: Any) -> None:
        """Whole or not at all, since other ranks read it."""
        path = self._path(name, None)
        with open(f"{path}.partial", "w") as file:
            json.dump(facts, file)
        os.replace(f"{path}.partial", path)

    def read(self, name: str, rank: int | None = None) -> Any:
        try:
            with open(self._path(name, rank)) as file:
                return json.load(file)
        except FileNotFoundError:
            return None

    def write_values(self, kind: str, values: Values) -> None:
        tensors = {name: value for name, value in values.items() if isinstance(value, (torch.Tensor, Part))}
        write_tensors(self._path(kind, None), tensors, {name: values[name] for name in values if name not in tensors})

    def read_values(self, kind: str) -> Values:
        """A rank that the killed run didn't have takes the first one's."""
        files = {rank: TensorFile(self._path(kind, rank)) for rank in self._ranks_with(kind)}
        return ChainMap(offer := Offer(files, next(iter(files))), offer.facts) if files else {}  # type: ignore[arg-type]

    def read_all(self, name: str) -> list[Any]:
        return [self.read(name, rank) for rank in self._ranks_with(name)]

    def _ranks_with(self, name: str) -> list[int]:
        """This one first."""
        ranks = itertools.takewhile(lambda rank: os.path.exists(self._path(name, rank)), itertools.count())
        return sorted(ranks, key=lambda rank: rank != trace.rank())

    def ask_for_the_kill(self) -> None:
        open(os.path.join(self._folder, "killed"), "w").close()
