"""Gives random calls the leader's values, which works between devices and releases as an RNG state doesn't.

The follower makes each call itself first, so its generators advance as usual. Calls pair up by distribution,
and row by row, so that four passes of 8 rows take the masks of one pass of 32. A call from a generator state that was
met before repeats that result: activation checkpointing relies on it, and a sampler that never reshuffles still shows.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Callable

import torch

from .. import private
from ..inspection import rng_states
from ..inspection.fingerprints import checksum, size_of
from ..inspection.shards import part_of
from ..inspection.tensors import is_plain
from ..process.trace import guarded
from .activity import busy
from .channel import Channel, overwrite
from .origins import Origins
from .tensor_files import TensorFile, can_write

_MOST_BYTES_A_STEP = 512 * 2**20
_ORDERS = ("integer", "permutation")
_ALIKE = 1e-3  # between the tensors of probabilities, means or spreads behind two calls


class RandomCalls:
    def __init__(self, channel: Channel, shares: bool, without_dropout: bool) -> None:
        self._channel, self._shares, self.without_dropout = channel, shares, without_dropout
        self.has_begun = False  # whether a model has been called
        self.origins = Origins()
        self._step = 0
        self._earlier: dict[tuple[Any, ...], tuple[int, str, int] | None] = {}  # by generator state: step, queue, row
        self._in_pass: Counter[str] | None = None
        self._rng_state: tuple[int, ...] = ()
        self._mode = ""
        self._start_step(0)

    def _start_step(self, step: int) -> None:
        self._step = step
        self._tally: dict[tuple[str, bool], dict[str, int]] = {}
        self._hidden: list[int] = []
        self._patterns: set[str] = set()
        self._distributions: list[str] = []  # of this pass
        self._queues: dict[str, list[Any]] = {}
        self._checksums: dict[str, list[list[int]]] = {}  # for each call: its checksum and the row after it
        self._rows: Counter[str] = Counter()
        self._bytes = 0
        self._file: TensorFile | None = None
        self._theirs: dict[str, Any] = {}

    def turn_to(self, step: int) -> dict[str, Any]:
        """Ends a step, and gives its facts."""
        if self._queues:
            queues = {name: torch.cat(parts) for name, parts in self._queues.items()}
            self._channel.send(f"{self._step}-draws", queues, self._checksums, quota="draws")
        calls = [
            {"law": distribution, "inside": inside, **counts} for (distribution, inside), counts in self._tally.items()
        ]
        facts = {"draws": calls, "hidden": self._hidden, "patterns": sorted(self._patterns)}
        self._start_step(step)
        return facts

    def renumber(self, step: int) -> None:
        """A later process of the cell learns its first step only when it meets a model."""
        if step != self._step:
            self._step, self._file, self._theirs = step, None, {}

    def enter(self, is_training: bool) -> None:
        self._mode = "" if is_training else " in eval mode"
        self.has_begun, self._in_pass, self._rng_state = True, Counter(), _state_of(None)

    def leave(self) -> None:
        self._notice_hidden(_state_of(None))
        if self._distributions:
            self._patterns.add(str(sorted(Counter(self._distributions).items())))
        self._in_pass, self._distributions = None, []

    def _notice_hidden(self, now: tuple[int, ...]) -> None:
        """Kernels and compiled code take random numbers where no wrapper sees it. The RNG state tells what they got."""
        if self._in_pass is not None and now != self._rng_state and len(self._hidden) < 64:
            self._hidden.append(hash((self._rng_state, now)))

    def count(self, distribution: str, values: int) -> dict[str, int]:
        distribution += self._mode if self._in_pass is not None else ""
        counts = self._tally.setdefault(
            (distribution, self._in_pass is not None), {"values": 0, "replaced": 0, "unheld": 0}
        )
        counts["values"] += values
        if self._in_pass is not None:
            self._distributions.append(distribution)
        return counts

    def sample(
        self, distribution: str, run: Callable[[], Any], generator: Any, given: list[Any], in_place: bool
    ) -> Any:
        with busy():
            state = _state_of(generator)
        result = run()
        if (
            in_place
            and not is_plain(result)
            and (part := part_of(result))
            and part.values.numel()
            and is_plain(part.values)
        ):
            with busy():
                self.origins.sampled_in_place(distribution, part.values)
        elif is_plain(result) and can_write(result) and result.numel():
            with busy():
                self._after_call(distribution, result, state, generator, given, in_place)
        return result

    @guarded
    def _after_call(
        self, distribution: str, result: Any, state: Any, generator: Any, given: list[Any], in_place: bool
    ) -> None:
        self.origins.sizes.update(
            (result.numel(), result.numel() if private.base_of(result) is None else private.base_of(result).numel())
        )
        if in_place and result.is_floating_point() and (not self.has_begun or isinstance(result, torch.nn.Parameter)):
            self.origins.sampled_in_place(distribution, result)
        elif (shared := self._exchange(distribution, result.detach(), state, generator, given)) is not None:
            overwrite(result, shared)
        if generator is None:
            self._notice_hidden(state)
            self._rng_state = _state_of(None)

    def dropout(self, distribution: str, run: Callable[[Any], Any], tensor: Any, share: float, in_place: bool) -> Any:
        with busy():
            state = _state_of(None)
            self._notice_hidden(state)
            mask = None
            if self._shares:
                saved = rng_states.states()
                own = run(torch.ones_like(tensor, requires_grad=False)) != 0
                mask = self._exchange(distribution, own, state, None, [])
                rng_states.set_states(saved if mask is None else {})
            else:
                self.count(distribution, tensor.numel())["unheld"] += 1
            factor = None if mask is None else mask.to(tensor).div_(1 - share)
        result = run(tensor) if factor is None else tensor.mul_(factor) if in_place else tensor * factor
        with busy():
            self._rng_state = _state_of(None)
        return result

    @guarded
    def _exchange(self, distribution: str, own: Any, state: Any, generator: Any, given: list[Any]) -> Any:
        """The leader's values, where there are some and they aren't our own already."""
        counts = self.count(distribution, own.numel())
        counts["seed"] = torch.initial_seed() if generator is None else generator.initial_seed()
        if not (self._shares and self._channel.has_twin):
            counts["unheld"] += 1
            return None
        rows = own[None] if given or not own.dim() else own
        repeat = (distribution, tuple(own.shape), state)
        is_new = repeat not in self._earlier
        queue = self._queue_for(distribution, rows, generator, given) if is_new else ""
        # A loader's workers make its sampler run steps ahead. From an equal seed, its own values are the right ones.
        is_sampler = (
            generator is not None and self._in_pass is None and distribution.startswith(_ORDERS) and not own.is_cuda
        )
        seeded = f"{queue} from {counts['seed']}" if is_sampler else ""
        if self._channel.leads:
            if is_new:
                self._earlier[repeat] = None
                self._keep(queue, rows, given)
                self._checksums.update({seeded: []} if seeded else {})
            return None
        if is_new:
            self._earlier[repeat] = self._claim(queue, rows, given, seeded)
        if (place := self._earlier[repeat]) is None:
            counts["unheld"] += 1
            return None
        shared = self._read(place[0], place[1])[place[2] : place[2] + len(rows)].reshape(own.shape).to(own)
        if torch.equal(shared, own):
            return None
        counts["replaced"] += 1
        return shared

    def _queue_for(self, distribution: str, rows: Any, generator: Any, given: list[Any]) -> str:
        turn = None
        if self._in_pass is not None:
            turn = f"{self._in_pass[distribution]}{self._mode}"
            self._in_pass[distribution] += 1
        shapes = [list(rows.shape[1:]), *(list(tensor.shape) for tensor in given)]
        return f"{distribution} {shapes} {turn} {'global' if generator is None else 'own'}"

    def _keep(self, queue: str, rows: Any, given: list[Any]) -> None:
        parts = {queue: rows, **{f"{queue} {index}": tensor.detach()[None] for index, tensor in enumerate(given)}}
        self._bytes += sum(map(size_of, parts.values()))
        if self._bytes <= _MOST_BYTES_A_STEP:
            for name, part in parts.items():
                self._queues.setdefault(name, []).append(part.to("cpu", copy=True))
            self._rows[queue] += len(rows)
            self._checksums.setdefault(queue, []).append([checksum(rows), self._rows[queue]])

    def _claim(self, queue: str, rows: Any, given: list[Any], seeded: str) -> tuple[int, str, int] | None:
        self._file = self._file or self._channel.receive(f"{self._step}-draws")
        if self._file is None or queue not in self._file.names or seeded in self._file.facts:
            return None
        own, start = checksum(rows), self._rows[queue]
        # Where one side makes more calls, a result that both got puts them back in step.
        if rows.numel() >= 8:
            start = next((end - len(rows) for crc, end in self._file.facts[queue] if crc == own), start)
        if start + len(rows) > self._file.shape(queue)[0]:
            return None
        self._rows[queue] = start + len(rows)
        theirs = [self._read(self._step, f"{queue} {index}")[start] for index in range(len(given))]
        return (self._step, queue, start) if all(map(_are_alike, given, theirs)) else None

    def _read(self, step: int, queue: str) -> Any:
        if f"{step} {queue}" not in self._theirs:
            file = self._file if step == self._step and self._file else self._channel.receive(f"{step}-draws")
            assert file is not None
            self._theirs[f"{step} {queue}"] = file.read(queue)
        return self._theirs[f"{step} {queue}"]


def _are_alike(own: Any, theirs: Any) -> bool:
    own, theirs = own.detach().cpu().double(), theirs.double()
    return bool((own - theirs).norm() <= _ALIKE * theirs.norm())


def _state_of(generator: Any) -> tuple[int, ...]:
    if generator is not None:
        return (checksum(generator.get_state()),)
    return tuple(rng_states.torch_state())
