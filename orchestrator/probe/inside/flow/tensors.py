"""Follows torch's operators, and the calls by which a tensor's values get out of torch."""

from __future__ import annotations

import contextlib
import functools
import re
import threading
from typing import Any, Callable, Iterator

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from .. import private
from ..inspection import settings
from ..inspection.compilation import is_compiling
from ..inspection.tensors import is_plain
from ..lockstep.activity import busy, is_busy
from ..operators.modes import NARROW, OwnMode, leaves, name_of, tensors_of, uses_rng, written_by
from ..process.trace import guarded
from . import arrays
from .choices import Choices
from .graph import PRODUCT, Flow

_WITHOUT_VALUES = re.compile(r"^(new_)?empty|^(set_|resize_|_unsafe_view|sym_|is_|record_stream)")
_OVERWRITING = ("copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "exponential_")
# A port spells these out, so a detailed replay computes their steps beside them.
_FUSED = re.compile(r"_norm|softmax$|gelu$|silu$|attention|addmm|baddbmm|loss(_forward)?$")
_MOVING = (private.CAST, "copy_", "clone", "lift_fresh", "cat", "stack")
_LEAVING = ("__repr__", "tolist", "numpy")


def has_numbers(value: Any) -> bool:
    is_dense = is_plain(value) and value.layout == torch.strided and not (value.is_quantized or value.is_complex())
    return bool(is_dense and value.numel() and not private.is_wrapped(value))


def _is_in_tf32(product: Any) -> bool:
    return settings.emulates_tf32() or (product.is_cuda and settings.uses_tf32())


class _Storage:
    """What one block of memory holds. It is `whole` if a single value of that size fills it."""

    def __init__(self, tensor: Any, values: list[int], whole: int | None) -> None:
        self.reference, self.values, self.whole = StorageWeakRef(_storage_of(tensor)), values, whole
        self.views: dict[tuple[Any, ...], int] = {}


def _storage_of(tensor: Any) -> Any:
    return tensor.untyped_storage() if hasattr(tensor, "untyped_storage") else private.old_storage(tensor)


class Tensors(OwnMode):
    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __init__(self, flow: Flow, choices: Choices) -> None:
        super().__init__()
        self.flow, self._choices, self.thread = flow, choices, threading.get_ident()
        self.modules: list[str] = []  # those that are running
        self._storages: dict[int, _Storage] = {}
        self._is_shadow = False
        self._forward_values: dict[int, int] = {}  # by the number of their autograd node

    def follow_escapes(self) -> None:
        for name in _LEAVING:
            setattr(torch.Tensor, name, self._leaving(getattr(torch.Tensor, name), name))

    def _leaving(self, original: Callable[..., Any], name: str) -> Callable[..., Any]:
        @functools.wraps(original)
        def leave(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return original(tensor, *args, **kwargs)
            is_own = is_busy() or not self.flow.is_on
            with busy():
                if not is_own and has_numbers(tensor):
                    self._escape(tensor, shares=name == "numpy")
                return original(tensor, *args, **kwargs)

        return leave

    @guarded
    def _escape(self, tensor: Any, shares: bool = False) -> None:
        if (site := self.flow.places.here()) is not None:
            values = [] if self.flow.is_full else [self.read(tensor, site)]
            self.flow.escape(values)
            if shares and values:
                self.flow.by_content[arrays.content_key(tensor)] = values[0]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Tracers and exporters run a model too, and what they compute leads nowhere."""
        was_on, self.flow.is_on = self.flow.is_on, False
        is_active = self in private.modes()
        self.stop()
        try:
            yield
        finally:
            self.flow.is_on = was_on
            if is_active:
                self.start()

    def _held_in(self, tensor: Any) -> _Storage | None:
        held = self._storages.get(private.identity_of(_storage_of(tensor)))
        return held if held and not held.reference.expired() else None

    def read(self, tensor: Any, site: int | None) -> int:
        held = self._held_in(tensor)
        if held is None:
            source = self.flow.by_content.get(arrays.content_key(tensor)) if self.flow.by_content else None
            value = self.flow.add(tensor, "leaf", (), site) if source is None else source
            held = self.write(tensor, value)
        if held.whole is not None and held.whole <= tensor.numel():
            return held.values[0]
        view = (tensor.storage_offset(), tensor.shape, tensor.stride())
        if view not in held.views:
            held.views[view] = self.flow.add(tensor, "view", held.values, site)
        return held.views[view]

    def write(self, tensor: Any, value: int) -> _Storage:
        size = tensor.numel()
        if size * tensor.element_size() >= _storage_of(tensor).nbytes():
            held = _Storage(tensor, [value], size)
        else:
            before = self._held_in(tensor)
            held = _Storage(tensor, [*(before.values[-256:] if before else ()), value], None)
            held.views[tensor.storage_offset(), tensor.shape, tensor.stride()] = value
        self._storages[private.identity_of(_storage_of(tensor))] = held
        return held

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        schema = private.schema_of(func, None)
        if is_busy() or not self.flow.is_on or schema is None or types or settings.is_capturing():
            return func(*args, **kwargs)
        if hasattr(func, "decompose") and (self._is_shadow or torch.is_inference_mode_enabled()):
            # There a composite arrives whole.
            with self:
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        name = name_of(func)
        is_view = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
        is_idle = (is_view and name != "lift_fresh") or _WITHOUT_VALUES.search(name)
        if name == "equal":  # TorchScript asks that of numbers, which have lost their wrapping on the way here
            args = [torch.as_tensor(each) for each in args]
        if is_idle or (site := self.flow.places.here()) is None:
            return func(*args, **kwargs)
        with busy():
            inputs = self._inputs(name, args, kwargs, site) or []
        if _FUSED.search(name) and not (self._is_shadow or self.flow.is_full or uses_rng(func, args, kwargs)):
            self._spell_out(func, name, args, kwargs)
        result = func(*args, **kwargs)
        with busy():
            self._record(func, name, args, kwargs, result, inputs, site)
        return result

    @guarded
    def _inputs(self, name: str, args: Any, kwargs: Any, site: int) -> list[int]:
        is_shape_only = name in _OVERWRITING or name.endswith("_like") or name.startswith("new_")
        given = tensors_of((args[is_shape_only:], {key: each for key, each in kwargs.items() if key != "out"}))
        return [] if self.flow.is_full else [self.read(each, site) for each in given if has_numbers(each)]

    def _spell_out(self, func: Any, name: str, args: Any, kwargs: Any) -> None:
        self.flow.mention("fused")
        if not self.flow.orders.get("detailed"):
            return
        self._is_shadow = True
        with contextlib.suppress(Exception), torch.no_grad():  # torch has no such steps for every operator
            with busy():
                copies = [each.clone() if has_numbers(each) else each for each in args]  # some are written to
            with self:
                private.decompositions[func](*copies, **kwargs)
        self._is_shadow = False

    @guarded
    def _record(self, func: Any, name: str, args: Any, kwargs: Any, result: Any, inputs: list[int], site: int) -> None:
        flow, facts = self.flow, self._facts(func, name, args, kwargs)
        made = list(filter(has_numbers, tensors_of(result) or written_by(func, args, kwargs)))
        if not made and isinstance(result, (bool, int, float)) and not self._is_shadow:
            flow.escape(inputs)
        # Weights that were only stored in a narrow format are other weights, and a lift would hide that.
        if (made and PRODUCT.search(name) and _is_in_tf32(made[0])) or (
            made and made[0].dtype in NARROW and name not in _MOVING and inputs
        ):
            flow.mention("narrow")
        if name in ("argmax", "max", "multinomial") and made and not self._is_shadow:
            self._choose(name, args, kwargs, made[-1], inputs)
        for tensor in made if name != "lift_fresh" else ():
            if not self._is_shadow and (changed := flow.disturbed(tensor, name)) is not tensor:
                tensor.copy_(changed)
            if not flow.is_full:
                self.write(tensor, flow.add(tensor, name, inputs, site, **facts))
        if made and not (flow.is_full or self._is_shadow) and hasattr(private, "next_node_number"):
            self._forward_values.setdefault(private.next_node_number() - 1, flow.count - 1)

    def _facts(self, func: Any, name: str, args: Any, kwargs: Any) -> dict[str, Any]:
        facts: dict[str, Any] = {"module": self.modules[-1]} if self.modules else {}
        if self._is_shadow:
            facts["is_shadow"] = True
        elif uses_rng(func, args, kwargs):
            facts["law"] = f"{name} {[each for each in leaves(args) if isinstance(each, (int, float))]}"
        if hasattr(private, "running_node") and (node := private.running_node()):
            facts["forward"] = self._forward_values.get(private.number_of(node, lambda: -1)(), -1)
        return facts

    def _choose(self, name: str, args: Any, kwargs: Any, picks: Any, inputs: list[int]) -> None:
        scores = args[0]
        along = -1 if name == "multinomial" else kwargs.get("dim", args[1] if args[1:] else None)
        is_by_rows = scores.dim() and picks.numel() * scores.shape[-1] == scores.numel() and scores.is_floating_point()
        if is_by_rows and picks.dtype == torch.int64 and along in (None, -1, scores.dim() - 1):
            shared = self._choices.shared(scores, picks.flatten().tolist(), inputs, is_sampled=name == "multinomial")
            picks.copy_(torch.tensor(shared).view(picks.shape))
