"""The one wrapper of each call that the probe follows, such as `Module.__call__`. Each follower is a layer in it."""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable

from .inspection.compilation import is_compiling, is_dynamo_compiling

Layer = Callable[..., Any]  # is given what it wraps, and then the call's own arguments


class _Calls(threading.local):
    inner: bool | None = None  # within a model's outermost call: whether it is closely watched


calls = _Calls()
_wrappers: dict[tuple[Any, str], _Wrapper] = {}


def around(owner: Any, name: str, layer: Layer, *, only_watched: bool = False) -> None:
    """A later layer goes around the earlier ones. None of them runs while torch.compile traces the call.

    A layer that is `only_watched` has nothing to do within a model's call that isn't closely watched.
    """
    wrapper = _wrappers.get((owner, name)) or _wrappers.setdefault((owner, name), _Wrapper(owner, name))
    wrapper.use({**wrapper.layers, layer: only_watched})


def take_off(layers: set[Layer]) -> None:
    for (owner, name), wrapper in list(_wrappers.items()):
        wrapper.use({layer: only_watched for layer, only_watched in wrapper.layers.items() if layer not in layers})
        if not wrapper.layers and vars(owner).get(name) is wrapper.call:
            setattr(owner, name, _wrappers.pop((owner, name)).original)


class _Wrapper:
    def __init__(self, owner: Any, name: str) -> None:
        self.original = original = getattr(owner, name)
        self.use({})

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_dynamo_compiling() or (self._only_watched and calls.inner is False) or is_compiling():
                return original(*args, **kwargs)
            return self._outermost(*args, **kwargs)

        self.call = call
        setattr(owner, name, call)

    def use(self, layers: dict[Layer, bool]) -> None:
        self.layers, self._only_watched = layers, all(layers.values())
        self._outermost = functools.reduce(lambda inner, layer: functools.partial(layer, inner), layers, self.original)
