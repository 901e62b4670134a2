"""The probe's own dispatch modes, and the arguments of the operators that they see."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterator

import torch

from .. import private

NARROW = (torch.float16, torch.bfloat16)
_RANDOM = re.compile(r"rand|bernoulli|dropout|^normal|uniform|multinomial|poisson|exponential|rrelu|gamma|cauchy")


class OwnMode(private.DispatchMode):
    is_orchs = True
    supports_higher_order_operators = True

    def start(self) -> None:
        private.push_mode(self)

    def stop(self) -> None:
        """Leaves in place any mode that was entered after it."""
        modes = private.modes()
        if self in modes:
            later = [private.pop_mode() for _ in modes[modes.index(self) :]]
            for mode in reversed(later[:-1]):
                private.push_mode(mode)


def name_of(func: Any) -> str:
    """Such as `mm`, whatever the overload."""
    return str(private.schema_of(func).name).rpartition("::")[2]


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, (list, tuple)):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_of(value: Any) -> list[Any]:
    return [item for item in leaves(value) if isinstance(item, torch.Tensor)]


def named_arguments(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {**{argument.name: value for argument, value in zip(private.schema_of(func).arguments, args)}, **kwargs}


def written_by(func: Any, args: Any, kwargs: Any) -> list[Any]:
    given = named_arguments(func, args, kwargs)
    writable = [item.name for item in private.schema_of(func).arguments if item.alias_info and item.alias_info.is_write]
    return tensors_of([given.get(name) for name in writable])


def uses_rng(func: Any, args: Any, kwargs: Any) -> bool:
    """Whether it takes random numbers, so that running it again would change the run."""
    given, names = named_arguments(func, args, kwargs), [item.name for item in private.schema_of(func).arguments]
    for name in ("dropout_p", "dropout"):
        if name in names:
            return bool(given.get(name))
    return "generator" in names or (bool(_RANDOM.search(name_of(func))) and "backward" not in name_of(func))


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def distance(got: Any, wanted: Any) -> float:
    """The gap beside the larger norm; 1 where only one of them is finite."""
    got, wanted = ((each.cpu() if each.device.type == "mps" else each).detach().double() for each in (got, wanted))
    gap = (got - wanted).norm().item()
    if gap - gap != 0:
        finite = got.isfinite()
        if not torch.equal(finite, wanted.isfinite()):
            return 1.0
        got, wanted = got[finite], wanted[finite]
        gap = (got - wanted).norm().item()
    return float(gap and gap / max(got.norm().item(), wanted.norm().item()))
