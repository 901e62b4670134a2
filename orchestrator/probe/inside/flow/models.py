"""Notes each outermost call of a model, the state that it ran with, and the loads that this state came from."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Callable

import torch

from .. import private
from ..inspection import settings
from ..inspection.tensors import tensors_in
from ..lockstep.activity import busy
from ..operators import widening
from ..process.imports import after_import
from ..process.trace import guarded
from ..wrapping import around
from .tensors import Tensors, has_numbers

_MOST_TOKENS, _CALLS_WITH_STATE = 2**16, 64


def lift() -> None:
    """A parameter that was loaded in a narrow format is widened too, since it may be added to in place."""
    create = torch.nn.Parameter.__new__

    def wide(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Any:
        return create(kind, widening.widened(data), *args, **kwargs)

    torch.nn.Parameter.__new__ = wide
    widening.turn_autocast_off()
    widening.Widening().start()


class Models:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors, self._flow = tensors, tensors.flow
        self._names: Any = weakref.WeakKeyDictionary()
        self._running = threading.local()
        self._last_state: dict[str, Any] = {}
        self._tokenizer: Any = None

    def follow(self) -> None:
        around(torch.nn.Module, "__call__", self._called)
        around(torch.nn.Module, "load_state_dict", self._loaded)
        for module, name in (("torch.jit", "trace"), ("torch.onnx", "export"), ("torch.export", "export")):
            after_import(module, lambda found, name=name: around(found, name, self._unwatched))  # type: ignore[misc]
        after_import("transformers.tokenization_utils_base", self._follow_tokenizers)

    def _unwatched(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self._tensors.paused():
            return original(*args, **kwargs)

    def _follow_tokenizers(self, module: Any) -> None:
        def used(original: Callable[..., Any], tokenizer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._tokenizer = tokenizer
            return original(tokenizer, *args, **kwargs)

        for name in ("__call__", "encode"):
            around(module.PreTrainedTokenizerBase, name, used)

    def _loaded(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        keys = {name: list(getattr(result, f"{name}_keys", ())) for name in ("missing", "unexpected")}
        self._flow.note("load", site=self._flow.places.here(), **keys)
        return result

    def _called(self, original: Callable[..., Any], module: Any, /, *args: Any, **kwargs: Any) -> Any:
        flow, is_inner = self._flow, getattr(self._running, "is_inner", False)
        if not flow.is_on or settings.is_tracing() or settings.is_intercepted() or not (is_inner or _is_model(module)):
            return original(module, *args, **kwargs)
        if not is_inner:
            if module not in self._names:
                self._names.update({each: name for name, each in module.named_modules()})
            if flow.orders.get("lifted") and torch.cuda.is_initialized():
                settings.set_tf32(False)
            self._running.is_inner, flow.call, flow.calls = True, flow.calls, flow.calls + 1
        self._tensors.modules.append(self._names.get(module, ""))
        try:
            result = original(module, *args, **kwargs)
            if not is_inner:
                with busy():
                    self._note_call(module, (args, kwargs), result)
            return result
        finally:
            self._tensors.modules.pop()
            if not is_inner:
                self._running.is_inner, flow.call = False, None

    @guarded
    def _note_call(self, module: Any, arguments: Any, result: Any) -> None:
        flow, tensors = self._flow, self._tensors
        site, outputs = flow.places.here(), {}
        is_blind = flow.is_full or threading.get_ident() != tensors.thread
        for key, tensor in tensors_in(result):
            if has_numbers(tensor) and tensor.is_floating_point():
                sources = [] if is_blind else [tensors.read(tensor, site)]
                if flow.orders.get("scramble") and 0 not in tensor.stride():
                    tensor.data.copy_(flow.disturbed(tensor.data, "output"))
                outputs[key] = flow.add(tensor, "output", sources, site)
                tensors.write(tensor, outputs[key])
        given = {key: each for key, each in tensors_in(arguments) if has_numbers(each) and _may_be_tokens(each)}
        integers = {key: each.tolist() for key, each in given.items()}
        values = [] if is_blind else [tensors.read(each, site) for each in given.values()]
        facts = {"outputs": outputs, "integers": integers, "is_blind": is_blind, "is_training": _is_training(module)}
        flow.note("call", step=flow.call, model=type(module).__name__, site=site, values=values, **facts)
        if not is_blind and flow.calls <= _CALLS_WITH_STATE:
            self._note_state(module, site)

    def _note_state(self, module: Any, site: int | None) -> None:
        state = {}
        for path, part in module.named_modules():
            for own in (private.parameters_of(part), private.buffers_of(part)):
                for name, tensor in own.items():
                    if has_numbers(tensor):
                        state[f"{path}.{name}".lstrip(".")] = self._tensors.read(tensor, site)
        if state != self._last_state:
            self._flow.note("state", step=self._flow.call, state=state)
        self._last_state = state

    @guarded
    def note_vocabulary(self) -> None:
        """The text of the tokens that an answer may name."""
        if self._tokenizer is None:
            return
        lists = [each for record in self._flow.records for each in record.get("integers", {}).values()]
        rows = [row for each in lists for row in (each if each and isinstance(each[0], list) else [each])]
        tokens = sorted(token for token in set().union(*rows) if 0 <= token < len(self._tokenizer))
        self._flow.note("vocabulary", words={int(token): self._tokenizer.decode([int(token)]) for token in tokens})


def _is_model(module: Any) -> bool:
    """A loss or a single transform is none."""
    is_traced = isinstance(module, torch.jit.ScriptModule)
    return is_traced or next(module.children(), None) is not None or next(module.parameters(), None) is not None


def _may_be_tokens(tensor: Any) -> bool:
    return not tensor.is_floating_point() and tensor.dim() in (1, 2) and tensor.numel() <= _MOST_TOKENS


def _is_training(module: Any) -> bool:
    return any(getattr(each, "training", False) and next(each.children(), None) is None for each in module.modules())
