"""The record of one process: each value that it computed, from which others, and what became of it."""

from __future__ import annotations

import re
import threading
from typing import IO, Any, Sequence

from . import arrays
from .places import Places

PRODUCT = re.compile(r"mm$|mv$|matmul|^v?dot|tensordot|einsum|linear$|^_?conv|attention|rnn|lstm|gru$|^@$|_fwd$")
_ROUNDING = re.compile(r"sum|mean|_norm|softmax|^(var|std|exp|log|tanh|sin|cos|r?sqrt|pow|add|r?sub|mul|div|[-+*/])")
# Bytes of whole values. Once they are used up, a value is known by its sums.
_ROOM = {"result": 2**30, "model": 2**28, "other": 2**28}
_LARGEST_OTHER, _ALWAYS_KEPT = 2**20, 64  # values
_MOST_VALUES = 200_000


class Flow:
    """`orders` may hold `nudge`, `scramble` (`outputs`, `products` or `all`), `as_written`, `lifted` and `detailed`."""

    def __init__(self, workdir: str, data: IO[bytes], orders: dict[str, Any]) -> None:
        self.orders, self.places, self.is_on = orders, Places(workdir), True
        self.records: list[dict[str, Any]] = []
        self.count = self.calls = 0
        self.call: int | None = None  # of the model that is running
        self.by_content: dict[tuple[int, int], int] = {}
        self.has_left = False  # whether any value has become a number or a text of Python's
        self._data, self._written, self._room = data, 0, dict(_ROOM)
        self._facts: set[str] = set()
        self._lock = threading.RLock()

    @property
    def is_full(self) -> bool:
        """From then on only results are recorded."""
        return self.count >= _MOST_VALUES

    def add(self, array: Any, op: str, inputs: Sequence[int], site: int | None, **facts: Any) -> int:
        size = arrays.size_of(array)
        purse = "result" if op in ("output", "saved") else "other" if self.call is None else "model"
        fits = 8 * size <= self._room[purse] and (purse != "other" or size <= _LARGEST_OTHER)
        record = {"type": "value", "op": op, "inputs": list(inputs), "site": site, "call": self.call, **facts}
        record.update(shape=list(array.shape), dtype=arrays.dtype_of(array))
        content = arrays.bytes_of(array) if fits or size <= _ALWAYS_KEPT else b""
        with self._lock:
            record.update({"at": self._written} if content else {"sums": arrays.sums_of(array)})
            self._written += self._data.write(content + bytes(-len(content) % 8))
            self._room[purse] -= len(content)
            self.records.append(record)
            self.count += 1
            return self.count - 1

    def known(self, array: Any, site: int | None) -> int:
        """An array that no watched operation made is a leaf."""
        key = arrays.content_key(array)
        if key not in self.by_content:
            self.by_content[key] = self.add(array, "leaf", (), site)
        return self.by_content[key]

    def note(self, kind: str, **facts: Any) -> None:
        self.records.append({"type": kind, **facts})

    def mention(self, fact: str) -> None:
        if fact not in self._facts:
            self._facts.add(fact)
            self.note("fact", fact=fact)

    def escape(self, values: Sequence[int]) -> None:
        self.has_left = True
        if self.is_full:
            self.mention("full")
        else:
            self.note("escape", values=list(values))

    def disturbed(self, array: Any, op: str) -> Any:
        """What a control or a scrambled replay goes on with."""
        if not (self.orders.get("nudge") and arrays.is_float(array)):
            return array
        if where := self.orders.get("scramble"):
            is_due = {"outputs": op == "output", "products": PRODUCT.search(op), "all": op != "leaf"}[where]
            return arrays.scrambled(array) if is_due else array
        is_due = op == "output" or PRODUCT.search(op) or _ROUNDING.search(op)
        return arrays.nudged(array, self.count + self.orders["nudge"]) if is_due else array

    def finished(self) -> list[dict[str, Any]]:
        self.is_on = False
        return [*self.places.records(), *self.records]
