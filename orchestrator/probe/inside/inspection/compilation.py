"""Whether torch.compile is tracing the caller."""

from __future__ import annotations

from typing import Callable

import torch

from .. import private

is_compiling: Callable[[], bool] = (
    getattr(getattr(torch, "compiler", None), "is_compiling", None)
    or getattr(private, "old_is_compiling", None)
    or (lambda: False)
)
# Quicker, and all that must be asked before the probe reads a state of its own.
is_dynamo_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", is_compiling)
