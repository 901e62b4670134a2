"""How a model's initial values were drawn, which tells another seed from another distribution."""

from __future__ import annotations

import re
from typing import Any

from ..inspection.fingerprints import checksum, flat
from ..inspection.parts import Part, local_of, sample_of

_QUANTILES = 33
_MOST_SORTED = 2**14
_FITTED = 64  # values of a draw that are kept, to learn what the script made of it
_SCALABLE = re.compile(r"(normal|uniform)\(([^,t]+), ([^,t]+)\)")


class Origins:
    def __init__(self) -> None:
        self.sizes: set[int] = set()  # of all draws
        self.loaded: set[int] = set()  # ids of the tensors that a state dict filled
        self._laws: dict[int, str] = {}  # of what was drawn in place, by checksum
        self._draws: dict[tuple[int, int], tuple[str, int, Any]] = {}  # the same by address and size, with a sample
        self._by_size: dict[int, list[tuple[str, int, Any]]] = {}

    def drawn_in_place(self, law: str, tensor: Any) -> None:
        crc = checksum(tensor)
        self._laws[crc] = law
        self._draws[tensor.data_ptr(), tensor.numel()] = law, crc, sample_of(flat(tensor), _FITTED)
        self._by_size.setdefault(tensor.numel(), []).append(self._draws[tensor.data_ptr(), tensor.numel()])

    def _law_of_the_whole(self, part: Part) -> str | None:
        """Where a tensor was drawn first and sharded afterwards."""
        if not (part.is_floating_point() and part.numel() in self._by_size):
            return None
        own = sample_of(part, _FITTED)
        held = ~own.isnan()
        fitting = (law for law, _, drawn in self._by_size[part.numel()] if held.any() and drawn[held].equal(own[held]))
        return next(fitting, None)

    def of(self, value: Any, parameter: Any) -> dict[str, Any]:
        tensor = local_of(value)
        law = self._laws.get(checksum(tensor)) if tensor.numel() in self._by_size else None
        law = law or (self._law_of_the_whole(value) if isinstance(value, Part) else None)
        is_drawn = bool(law) or (value.numel() in self.sizes and id(parameter) not in self.loaded)
        if not (is_drawn and tensor.is_floating_point()):
            return {"drawn": False}
        first_law, crc, values = self._draws.get((tensor.data_ptr(), tensor.numel()), (None, None, None))
        law = law or (first_law and _scaled_law(first_law, values, sample_of(flat(tensor), _FITTED)))
        sample = sample_of(flat(tensor), _MOST_SORTED).sort().values
        places = [round(index * (len(sample) - 1) / (_QUANTILES - 1)) for index in range(_QUANTILES)]
        return {"drawn": True, "law": law, "draw": crc, "quantiles": sample[places].tolist(), "sampled": len(sample)}


def _scaled_law(law: str, drawn: Any, now: Any) -> str | None:
    """The distribution, where the script has only scaled and shifted a draw."""
    known, centred = _SCALABLE.fullmatch(law), drawn - drawn.mean()
    if not known or len(drawn) < 3 or not centred.any() or drawn.equal(now):
        return None
    scale = (centred.dot(now) / centred.dot(centred)).item()
    shift = (now.mean() - scale * drawn.mean()).item()
    if not scale or (now - scale * drawn - shift).norm() > 1e-5 * now.norm():
        return None
    shift *= abs(shift) > 1e-5 * now.abs().max().item()
    first, second = float(known[2]) * scale + shift, float(known[3]) * scale
    parameters = (first, abs(second)) if known[1] == "normal" else sorted((first, second + shift))
    return "{}({:.6g}, {:.6g})".format(known[1], *parameters)
