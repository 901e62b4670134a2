"""Emulates TF32: products and convolutions get their operands rounded to 10 mantissa bits, and add up in float32."""

from __future__ import annotations

from typing import Any

import torch

from .. import private
from ..recording.recorder import Recorder
from .modes import OwnMode, mapped, name_of, tensors_of

_DROPPED_BITS = 13
# Which arguments are multiplied. Composite operators arrive whole under inference_mode.
_OPERANDS = {
    **dict.fromkeys(("mm", "bmm", "matmul", "linear", "tensordot", "convolution"), (0, 1)),
    **dict.fromkeys((f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)), (0, 1)),
    **dict.fromkeys(("addmm", "addmm_", "addbmm", "addbmm_", "baddbmm", "baddbmm_"), (1, 2)),
    **dict.fromkeys(("convolution_backward", "mkldnn_rnn_layer", "mkldnn_rnn_layer_backward"), (0, 1, 2)),
    "scaled_dot_product_attention": (0, 1, 2),
    "einsum": (1,),
    **private.PRODUCTS,
}


def to_tf32(value: Any) -> Any:
    """To the nearest, and halves away from zero, as the GPU's own conversion does."""
    if not isinstance(value, torch.Tensor) or value.dtype != torch.float32:
        return value
    if value.layout != torch.strided or value.is_nested or value.is_meta:
        return value
    bits = (value.view(torch.int32) + (1 << _DROPPED_BITS - 1)) & -(1 << _DROPPED_BITS)
    return torch.where(value.isnan(), value, bits.view(torch.float32))


class EmulatedTF32(OwnMode):
    emulates_tf32 = True
    paused = False

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def _is_training(self, args: Any) -> bool:
        """Data that is made before there is a model, or in a loader's worker, wouldn't be made on the GPU."""
        begun = self._recorder.begun or any(tensor.requires_grad for tensor in tensors_of(args))
        return begun and torch.utils.data.get_worker_info() is None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        places = _OPERANDS.get(name_of(func), ()) if private.schema_of(func, None) and not self.paused else ()
        if places and self._is_training(args):
            args = [mapped(value, to_tf32) if place in places else value for place, value in enumerate(args)]
        return func(*args, **(kwargs or {}))
