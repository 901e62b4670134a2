"""How a model's initial values were sampled, which tells another seed from another distribution."""

from __future__ import annotations

import re
from typing import Any

from ..inspection.fingerprints import checksum, flat
from ..inspection.parts import Part, local_of, sample_of

_QUANTILES = 33
_MOST_SORTED = 2**14
_FITTED = 64  # values of a sample that are kept, to learn what the script made of it
_SCALABLE = re.compile(r"(normal|uniform)\(([^,t]+), ([^,t]+)\)")


class Origins:
    def __init__(self) -> None:
        self.sizes: set[int] = set()  # of all samples
        self.loaded: set[int] = set()  # ids of the tensors that a state dict filled
        self._distributions: dict[int, str] = {}  # of what was sampled in place, by checksum
        self._samples: dict[tuple[int, int], tuple[str, int, Any]] = {}  # the same by address and size, with a sample
        self._by_size: dict[int, list[tuple[str, int, Any]]] = {}

    def sampled_in_place(self, distribution: str, tensor: Any) -> None:
        crc = checksum(tensor)
        self._distributions[crc] = distribution
        self._samples[tensor.data_ptr(), tensor.numel()] = distribution, crc, sample_of(flat(tensor), _FITTED)
        self._by_size.setdefault(tensor.numel(), []).append(self._samples[tensor.data_ptr(), tensor.numel()])

    def _distribution_of_the_whole(self, part: Part) -> str | None:
        """Where a tensor was initialized first and sharded afterwards."""
        if not (part.is_floating_point() and part.numel() in self._by_size):
            return None
        own = sample_of(part, _FITTED)
        is_local = ~own.isnan()
        fitting = (
            distribution
            for distribution, _, sampled in self._by_size[part.numel()]
            if is_local.any() and sampled[is_local].equal(own[is_local])
        )
        return next(fitting, None)

    def of(self, value: Any, parameter: Any) -> dict[str, Any]:
        tensor = local_of(value)
        distribution = self._distributions.get(checksum(tensor)) if tensor.numel() in self._by_size else None
        distribution = distribution or (self._distribution_of_the_whole(value) if isinstance(value, Part) else None)
        is_sampled = bool(distribution) or (value.numel() in self.sizes and id(parameter) not in self.loaded)
        if not (is_sampled and tensor.is_floating_point()):
            return {"drawn": False}
        first_distribution, crc, values = self._samples.get((tensor.data_ptr(), tensor.numel()), (None, None, None))
        distribution = distribution or (
            first_distribution and _scaled_distribution(first_distribution, values, sample_of(flat(tensor), _FITTED))
        )
        sample = sample_of(flat(tensor), _MOST_SORTED).sort().values
        places = [round(index * (len(sample) - 1) / (_QUANTILES - 1)) for index in range(_QUANTILES)]
        return {
            "drawn": True,
            "law": distribution,
            "draw": crc,
            "quantiles": sample[places].tolist(),
            "sampled": len(sample),
        }


def _scaled_distribution(distribution: str, sampled: Any, now: Any) -> str | None:
    """The distribution, where the script has only scaled and shifted a sample."""
    known, centred = _SCALABLE.fullmatch(distribution), sampled - sampled.mean()
    if not known or len(sampled) < 3 or not centred.any() or sampled.equal(now):
        return None
    scale = (centred.dot(now) / centred.dot(centred)).item()
    shift = (now.mean() - scale * sampled.mean()).item()
    if not scale or (now - scale * sampled - shift).norm() > 1e-5 * now.norm():
        return None
    shift *= abs(shift) > 1e-5 * now.abs().max().item()
    first, second = float(known[2]) * scale + shift, float(known[3]) * scale
    parameters = (first, abs(second)) if known[1] == "normal" else sorted((first, second + shift))
    return "{}({:.6g}, {:.6g})".format(known[1], *parameters)
