"""Wraps torch's random functions, and names the distribution of each call."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable

import torch

from .. import private
from ..inspection import settings
from ..inspection.compilation import is_compiling
from ..inspection.fingerprints import checksum
from ..inspection.tensors import is_plain
from .activity import is_busy

_UNIT, _STANDARD = {"from": 0, "to": 1}, {"mean": 0, "std": 1}
# The family, how many leading arguments are no parameters (None: all), and the parameters with their defaults.
_FUNCTIONS: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "rand": ("uniform", None, _UNIT),
    "rand_like": ("uniform", None, _UNIT),
    "randn": ("normal", None, _STANDARD),
    "randn_like": ("normal", None, _STANDARD),
    "normal": ("normal", 0, _STANDARD),
    "randint": ("integer", 0, {"low": 0, "high": None}),
    "randint_like": ("integer", 1, {"low": 0, "high": None}),
    "randperm": ("permutation", 0, {"n": None}),
    "bernoulli": ("bernoulli", 0, {"input": None, "p": None}),
    "multinomial": ("multinomial", 0, {"input": None, "num_samples": None, "replacement": False}),
    "poisson": ("poisson", 0, {"input": None}),
}
_METHODS: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "uniform_": ("uniform", 1, _UNIT),
    "normal_": ("normal", 1, _STANDARD),
    "random_": ("integer", 1, {"from": 0, "to": None}),
    "bernoulli_": ("bernoulli", 1, {"p": 0.5}),
    "exponential_": ("exponential", 1, {"lambd": 1}),
    "bernoulli": _FUNCTIONS["bernoulli"],
    "multinomial": _FUNCTIONS["multinomial"],
}
_DROPOUTS = ("dropout", "dropout_", "feature_dropout", "feature_dropout_")
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_listener: Any = None


def report_to(listener: Any) -> None:
    """`listener` is a `RandomCalls`. A forked child puts its own in its parent's place."""
    global _listener
    is_first, _listener = _listener is None, listener
    if not is_first:
        return
    with contextlib.suppress(AttributeError):
        # `with torch.device(...)` knows the factories by identity, and remembers the first that it sees.
        private.device_factories()
    for name, distribution in _FUNCTIONS.items():
        _replace([torch], name, functools.partial(_sample, name, *distribution))
    for name, distribution in _METHODS.items():
        _replace([torch.Tensor], name, functools.partial(_sample, name, *distribution))
    for name in _DROPOUTS:
        _replace([torch, private.functions], name, functools.partial(_dropout, name))
    for name in _RECURRENT:
        _replace([private.functions], name, _recurrent)
    if hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        _replace([torch.nn.functional], "scaled_dot_product_attention", _attention)


def _replace(owners: list[Any], name: str, handle: Callable[..., Any]) -> None:
    original = getattr(owners[0], name)

    def sampler(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or not any(map(_takes_calls_over, (*args, *kwargs.values()))):
            return handle(original, args, kwargs)
        # Its `__torch_function__` may ask whether it was called for the function that torch now has under that name.
        setattr(owners[0], name, original)
        try:
            return handle(original, args, kwargs)
        finally:
            setattr(owners[0], name, sampler)

    sampler.__name__ = sampler.__qualname__ = name
    sampler.__module__, sampler.__doc__ = getattr(original, "__module__", "torch"), original.__doc__
    private.register_builtin(sampler, f"aten::{name}")  # TorchScript can't compile it
    for owner in owners:
        setattr(owner, name, sampler)


def _takes_calls_over(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and type(value) not in (torch.Tensor, torch.nn.Parameter)


def _is_eager() -> bool:
    return not (is_compiling() or is_busy() or settings.is_tracing() or torch.utils.data.get_worker_info())


def _sample(
    name: str, family: str, skipped: int | None, defaults: dict[str, Any], original: Any, args: Any, kwargs: Any
) -> Any:
    if not _is_eager():
        return original(*args, **kwargs)
    given = [] if skipped is None else [item for item in args[skipped:] if not isinstance(item, (tuple, list))]
    keys = list(defaults)
    if family == "integer" and len(given) == 1 and keys[1] not in kwargs:
        keys = keys[1:]  # a single bound is the upper one
    parameters = {**defaults, **dict(zip(keys, given)), **{key: kwargs[key] for key in defaults if key in kwargs}}
    values = [value for value in parameters.values() if value is not None]
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    distribution = f"{family}({', '.join(map(_shown, values))})"
    return _listener.sample(
        distribution, lambda: original(*args, **kwargs), kwargs.get("generator"), tensors, name[-1] == "_"
    )


def _shown(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return "tensor"
    return str(value) if isinstance(value, int) else f"{float(value):.6g}"


def _dropout(name: str, original: Any, args: Any, kwargs: Any) -> Any:
    bound = {**dict(zip(("input", "p", "train"), args)), **kwargs}
    tensor, share = bound["input"], bound["p"]
    if not (bound["train"] and 0 < share < 1):
        return original(*args, **kwargs)
    distribution = f"{name.rstrip('_')}({_shown(share)})"
    if _listener.without_dropout:
        if _is_eager():
            _listener.count(distribution, tensor.numel())
        return tensor
    if not (_is_eager() and is_plain(tensor)):
        return original(*args, **kwargs)
    return _listener.dropout(distribution, lambda values: original(values, share, True), tensor, share, name[-1] == "_")


def _attention(original: Any, args: Any, kwargs: Any) -> Any:
    share = args[4] if len(args) > 4 else kwargs.get("dropout_p")
    if share and _listener.without_dropout:
        args, kwargs = ((*args[:4], 0.0, *args[5:]), kwargs) if len(args) > 4 else (args, {**kwargs, "dropout_p": 0.0})
    return _fused(share, original, args, kwargs)


def _recurrent(original: Any, args: Any, kwargs: Any) -> Any:
    """Its one argument that is a float is the dropout, and the next says whether it trains."""
    at = next((index for index, value in enumerate(args) if isinstance(value, float)), None)
    share = args[at] if at is not None and args[at + 1] and args[at - 1] > 1 else 0.0
    if at is not None and share and _listener.without_dropout:
        args = (*args[:at], 0.0, *args[at + 1 :])
    return _fused(share, original, args, kwargs)


def _fused(share: Any, original: Any, args: Any, kwargs: Any) -> Any:
    """A mask within a kernel is known by the CPU's RNG state alone. cuDNN and MPS keep a state of their own for it, and
    two of a GPU's kernels make other masks from one state."""
    if not (share and _is_eager()):
        return original(*args, **kwargs)
    counts, before = _listener.count(f"dropout({_shown(share)})", 0), checksum(torch.get_rng_state())
    result = original(*args, **kwargs)
    counts["unheld"] += not _listener.without_dropout and checksum(torch.get_rng_state()) == before
    return result
