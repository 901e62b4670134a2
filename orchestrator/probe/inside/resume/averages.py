"""Moving averages that are kept as a bare list or dict of tensors, as torch-ema and diffusers keep theirs.

A loaded checkpoint looks just like one, so only moving shows which of them the script goes on with.
"""

from __future__ import annotations

from typing import Any

from ..inspection.copies import bare_copies, tensors_of
from ..inspection.fingerprints import checksum
from ..inspection.tensors import is_plain

_NEAR = 0.7  # of the weights' norm; gradients and moments are about 1 away


def _bits(holder: Any) -> int:
    return sum(checksum(each) for each in tensors_of(holder) if is_plain(each))


def _is_near(holder: Any, parameters: list[Any]) -> bool:
    """Judged by the largest parameter."""
    weights = max(parameters, key=lambda each: each.numel()).detach().float()
    alike = (each.detach().to(weights) for each in tensors_of(holder) if each.shape == weights.shape)
    return any((each - weights).norm() < _NEAR * weights.norm() for each in alike)


def before_the_kill(parameters: list[Any]) -> list[int]:
    """The checksum of each copy, if any of them may be an average."""
    copies = bare_copies(parameters)
    return list(map(_bits, copies)) if any(_is_near(each, parameters) for each in copies) else []


class RestartedAverages:
    """Watches the copies that a resumed run starts with, and that the killed run didn't have."""

    def __init__(self, parameters: list[Any], expected: list[int]) -> None:
        copies = [(each, _bits(each)) for each in (bare_copies(parameters) if expected else ())]
        self._suspects = [(each, bits) for each, bits in copies if bits not in expected]
        self._parameters, self._weights = parameters, set(map(checksum, parameters if self._suspects else ()))
        self.any_moved = False

    def look(self) -> None:
        """Once a step. A copy that is simply set to the weights, of this step or the last, carries nothing over."""
        if not self._suspects or self.any_moved:
            return
        earlier, self._weights = self._weights, set(map(checksum, self._parameters))
        moved = [holder for holder, bits in self._suspects if tensors_of(holder) and _bits(holder) != bits]
        for holder in moved:
            own = {checksum(each) for each in tensors_of(holder) if is_plain(each)}
            self.any_moved |= not (earlier <= own or self._weights <= own)
        self._suspects = [pair for pair in self._suspects if not any(pair[0] is holder for holder in moved)]
