"""Deterministic mode that names an operation with no deterministic form, and goes on.

That takes torch's `warn_only`, under which fused attention keeps its nondeterministic backward pass although it has
another. So the mode is strict for just as long as such a backward pass runs.
"""

from __future__ import annotations

import itertools
import threading
from typing import Any, Callable

import torch

from .. import private
from ..inspection import settings
from ..inspection.tensors import nodes_behind
from ..process.faults import needed
from ..wrapping import around

_FIRST_SEARCHES, _SEARCH_INTERVAL = 16, 100  # backward passes, for as long as none has had attention


def enforce() -> None:
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    try:
        torch.use_deterministic_algorithms(True, warn_only=True)
    except TypeError:
        torch.use_deterministic_algorithms(True)
        return
    if not hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        return
    # Strict mode passes over these kernels, which have no deterministic form.
    if hasattr(torch.backends.cuda, "enable_cudnn_sdp"):
        torch.backends.cuda.enable_cudnn_sdp(False)
    if settings.torch_release() < (2, 1):
        torch.backends.cuda.enable_mem_efficient_sdp(False)
    attention = _StrictAttention()
    around(torch.autograd, "backward", attention.differentiate)
    around(torch.autograd, "grad", attention.differentiate)


class _StrictAttention:
    def __init__(self) -> None:
        self._passes, self._found = itertools.count(), False
        self._lock, self._running = threading.Lock(), 0  # each GPU's backward pass has a thread of its own

    def differentiate(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        handles = self._hook(args[0] if args else kwargs.get("outputs"))
        try:
            return original(*args, **kwargs)
        except BaseException:
            while self._running:
                self._leave()
            raise
        finally:
            for handle in handles or ():
                handle.remove()

    @needed
    def _hook(self, outputs: Any) -> list[Any]:
        count = next(self._passes)
        is_due = self._found or count < _FIRST_SEARCHES or count % _SEARCH_INTERVAL == 0
        if not (is_due and torch.is_deterministic_algorithms_warn_only_enabled()):
            return []
        roots = outputs if isinstance(outputs, (list, tuple)) else [outputs]
        nodes = [node for node in nodes_behind(roots) if type(node).__name__.startswith("ScaledDotProduct")]
        self._found = self._found or bool(nodes)
        before = [node.register_prehook(self._enter) for node in nodes]
        return before + [node.register_hook(self._leave) for node in nodes]

    def _enter(self, *_: Any) -> None:
        self._count(1)

    def _leave(self, *_: Any) -> None:
        self._count(-1)

    @needed
    def _count(self, change: int) -> None:
        with self._lock:
            self._running += change
            is_on = torch.are_deterministic_algorithms_enabled()
            private.set_deterministic(is_on, warn_only=not self._running)
