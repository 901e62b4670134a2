"""Sees what meets the model's output on the way to the loss. On only in closely watched steps, outside modules."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

import torch

_OPERATORS = {
    "__sub__": "-",
    "__add__": "+",
    "__mul__": "*",
    "__truediv__": "/",
    "__matmul__": "@",
    "mm": "mm",
    "gather": "gather",
}
_OTHER_LOSSES = ("cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div")
_TORCH = os.path.dirname(torch.__file__) + os.sep
_MOST_EVENTS = 100_000  # after which whatever runs is no loss, and must not be slowed
_NOT_DATA = ("size_average", "reduce")


class OperandSpy:
    """Operators are wrapped, for a loss written by hand. torch's loss functions are seen by their frames, as a script
    may have bound them to any name."""

    def __init__(self, report: Callable[[dict[str, Any], Any, bool], None]) -> None:
        self._report = report  # (location, tensor, whether the model produced it)
        self._saved: dict[str, Any] | None = None
        self._inside: Any = None  # the frame of the loss function that is running
        self._busy = False
        self._events = 0
        self._losses = {
            function.__code__: name
            for name, function in vars(torch.nn.functional).items()
            if (name.endswith("_loss") or name in _OTHER_LOSSES) and hasattr(function, "__code__")
        }

    def start(self) -> None:
        if self._saved is None:
            self._saved = {name: vars(torch.Tensor).get(name) for name in _OPERATORS}
            for name, symbol in _OPERATORS.items():
                setattr(torch.Tensor, name, self._wrap(getattr(torch.Tensor, name), symbol))
            if sys.getprofile() is None:
                self._events = 0
                sys.setprofile(self._on_frame)

    def stop(self) -> None:
        if self._saved is not None:
            if sys.getprofile() == self._on_frame:
                sys.setprofile(None)
            for name, saved in self._saved.items():
                delattr(torch.Tensor, name) if saved is None else setattr(torch.Tensor, name, saved)
            self._saved = self._inside = None

    def _wrap(self, operator: Any, symbol: str) -> Any:
        def watched(left: Any, *args: Any, **kwargs: Any) -> Any:
            right = args[-1] if args else kwargs.get("index")
            if isinstance(right, torch.Tensor) and left.requires_grad != right.requires_grad and not self._inside:
                data = right if left.requires_grad else left
                # torch's own Python code differs between releases, so its operands wouldn't pair up.
                if torch.is_grad_enabled() and not sys._getframe(1).f_code.co_filename.startswith(_TORCH):
                    self._see({"role": "operand", "function": symbol}, data, False)
            return operator(left, *args, **kwargs)

        watched.__name__ = operator.__name__
        return watched

    def _on_frame(self, frame: Any, event: str, _argument: Any) -> None:
        self._events += 1
        if self._events > _MOST_EVENTS and self._inside is None:
            sys.setprofile(None)
        elif event == "call" and self._inside is None and frame.f_code in self._losses:
            self._inside = frame
            code, values = frame.f_code, frame.f_locals
            for index, name in enumerate(code.co_varnames[: code.co_argcount]):
                value = values.get(name)
                if isinstance(value, torch.Tensor) and name not in _NOT_DATA:
                    location = {"role": "loss-argument", "name": name, "function": self._losses[code]}
                    self._see(location, value, index == 0 or value.requires_grad)
        elif event == "return" and frame is self._inside:
            self._inside = None

    def _see(self, location: dict[str, Any], tensor: Any, produced: bool) -> None:
        if not self._busy:
            self._busy = True
            try:
                self._report(location, tensor, produced)
            finally:
                self._busy = False
