"""Records which of torch's functions made each tensor, from what, and at which line."""

from __future__ import annotations

import collections
import sys
import weakref
from typing import Any, Callable, Iterable, Iterator

import torch

from .. import private
from ..flow.places import Places
from ..inspection import settings
from ..inspection.tensors import is_plain, tensors_in
from ..operators.modes import NARROW, tensors_of
from ..process.trace import guarded

CLASS_LOSSES = ("cross_entropy", "nll_loss")
LOSSES = (
    *CLASS_LOSSES,
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "kl_div"),
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
)
VIEWS = (
    *("view", "reshape", "flatten", "unflatten", "contiguous", "clone", "squeeze", "unsqueeze", "getitem", "narrow"),
    *("transpose", "permute", "movedim", "t", "T", "mT", "view_as", "reshape_as"),
    *("to", "float", "double", "half", "bfloat16", "type", "type_as", "cpu", "cuda"),
)
_COMPARISONS = ("eq", "ne", "sub")
_MOST_STEPS = 4000
_MOST_CALLS = 32
_MOST_KEPT = 2**28  # values, in a tape that keeps them


class Op:
    """One call of a function of torch's."""

    def __init__(self, name: str, site: int, number: int, parents: list[Op]) -> None:
        self.name, self.site, self.number, self.parents = name, site, number, parents
        self.calls: frozenset[Call] = frozenset()  # the models' calls that it is part of, or that led to it
        self.parameters: list[Any] = []
        self.shapes: list[tuple[int, ...]] = []  # of its tensor arguments
        self.shape: tuple[int, ...] = ()
        self.has_gradient = False
        self.is_frozen = False  # it ran where the script had turned gradients off
        self.values: list[Any] = []  # these two only in a tape that keeps values
        self.step: Step | None = None


class Step:
    """Something that can be run again on other tensors."""

    def __init__(self, function: Any, args: Any, kwargs: Any, results: list[Any], writes: bool = False) -> None:
        self.function, self.args, self.kwargs, self.writes = function, args, kwargs, writes
        self.inputs = [tensor for _, tensor in tensors_in((args, kwargs))]
        self.results = results


class Call(Step):
    """An outermost call of a model, whose module is the `function`."""

    def __init__(self, module: Any, args: Any, kwargs: Any, visit: Any) -> None:
        super().__init__(module, args, kwargs, [])
        self.visit = visit
        self.losses: list[Loss] = []
        self.exports: list[Op] = []  # what it handed to NumPy or Python, and so out of the tape's sight
        self.masks: list[Any] = []  # what it compared its inputs with a number for
        self.counted: dict[int, Any] = {}  # by a result's place: where it got a gradient

    def release(self) -> None:
        self.args, self.kwargs, self.inputs, self.results, self.losses = (), {}, [], [], []
        self.masks, self.counted = [], {}


class Loss:
    """A call of a loss function."""

    def __init__(self, op: Op, given: dict[str, Any], prediction: Op | None, labels: Op | None) -> None:
        self.op, self.name, self.given = op, op.name, given
        self.input, self.target = given["input"], given["target"]
        self.prediction, self.labels = prediction, labels  # what made those two
        self.has_classes = self.name == "gather" or (self.name in CLASS_LOSSES and not self.target.is_floating_point())
        self.counted: Any = None  # where it got a gradient, as `rows` has them

    def rows(self, prediction: Any) -> Any:
        """One for each class label, or the prediction as it is."""
        if not self.has_classes:
            return prediction
        last = prediction if self.name == "gather" or prediction.dim() < 2 else prediction.movedim(1, -1)
        return last.reshape(-1, last.shape[-1])

    def note_gradient(self, gradient: Any) -> None:
        if is_plain(gradient):
            counted = self.rows(gradient).ne(0)
            self.counted = counted.any(1, keepdim=True) if self.has_classes else counted


class Tape(torch.overrides.TorchFunctionMode):
    def __init__(self, places: Places, *, keeps_values: bool = False) -> None:
        super().__init__()
        self.places, self._room = places, _MOST_KEPT * keeps_values
        self.left = 0  # how many more functions to record
        self.is_paused = self.is_narrow = False
        self.call: Call | None = None
        self.ops: list[Op] = []  # only where values are kept
        self.steps: collections.deque[Step] = collections.deque(maxlen=_MOST_STEPS)  # since the last backward pass
        self.losses: list[Loss] = []
        self.labelled: list[tuple[int | None, bool]] = []  # each class loss's site, and whether a label counted
        self.writers: dict[int, int] = {}  # by a parameter's id: where the script last wrote to it
        self._makers: dict[int, tuple[Any, Op]] = {}
        self._count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = self.run(func, args, kwargs)
        if not self.is_paused:
            name = getattr(func, "__name__", "")
            if name in CLASS_LOSSES:
                self._count_labels(args, kwargs)
            if self.left > 0:
                self._record(func, name, args, kwargs, result)
        return result

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def maker(self, tensor: Any) -> Op | None:
        found = self._makers.get(id(tensor))
        return found[1] if found and found[0]() is tensor else None

    def add(self, name: str, site: int, inputs: list[Any], results: list[Any]) -> Op:
        self._count += 1
        op = Op(name, site, self._count, [made for made in map(self.maker, inputs) if made])
        calls = frozenset([self.call] if self.call else ()).union(*(parent.calls for parent in op.parents))
        op.calls = calls if len(calls) <= _MOST_CALLS else op.parents[-1].calls
        op.parameters = [each for each in inputs if each.requires_grad and _is_leaf(each)]
        op.shapes = [tuple(each.shape) for each in inputs]
        for tensor in results:
            op.shape, op.has_gradient = (
                tuple(tensor.shape),
                op.has_gradient or (tensor.requires_grad and not _is_leaf(tensor)),
            )
            self.is_narrow = self.is_narrow or tensor.dtype in NARROW
            self._makers[id(tensor)] = weakref.ref(tensor, self._forgetting(id(tensor))), op
        return op

    def _forgetting(self, key: int) -> Callable[[Any], Any]:
        makers = self._makers
        return lambda _: makers.pop(key, None)

    @guarded
    def _count_labels(self, args: Any, kwargs: Any) -> None:
        given = {**dict(zip(("input", "target"), args)), **kwargs}
        if is_plain(target := given["target"]) and given["input"].requires_grad and not settings.is_tracing():
            self.labelled.append((self.places.here(), bool(target.ne(given.get("ignore_index", -100)).any())))

    @guarded
    def _record(self, func: Any, full_name: str, args: Any, kwargs: Any, result: Any) -> None:
        full_name = getattr(func.__self__, "__name__", "") if full_name == "__get__" else full_name
        name, writes = full_name.strip("_"), full_name == "__setitem__" or full_name[-1:] == "_" != full_name[-2:-1]
        if name in ("numpy", "array", "tolist"):
            if made := self.maker(args[0]):
                self._note_export(made)
            return
        results = [each for each in tensors_of(args[:1] if writes else result) if _has_shape(each)]
        if not results or name == "grad" or settings.is_tracing() or (site := self.places.here()) is None:
            return
        self.left -= 1
        inputs = [each for each in tensors_of((args, kwargs)) if _has_shape(each)]
        if name.endswith("like") or name.startswith("new_"):
            inputs = []
        elif name == "to" or name.endswith("_as"):
            inputs = inputs[:1]
        if not writes and all(any(each is given for given in inputs) for each in results):
            return  # as when a tensor is on that device already
        makers = [self.maker(each) for each in inputs]
        op = self.add(name, site, inputs, [] if writes and isinstance(args[0], torch.nn.Parameter) else results)
        op.is_frozen = not torch.is_grad_enabled() and not (op.parameters and _is_checkpointed())
        if self._room > 0:
            op.values = [each.detach().clone() for each in results if is_plain(each)]
            op.step = Step(func, args, kwargs, results, writes)
            self._room -= sum(each.numel() for each in op.values)
            self.ops.append(op)
        elif not self.call and torch.is_grad_enabled() and op.calls:
            self.steps.append(Step(func, args, kwargs, results, writes))
        if writes:
            self._note_writing(op)
        elif self.call and name in ("eq", "ne", "gt", "bool") and len(inputs) == 1 and len(op.shape) == 2:
            self.call.masks.append(results[0])
        self._note_scoring(op, makers, args, kwargs)

    def _note_export(self, op: Op) -> None:
        """Predictions for a loader's batch leave to be scored. An agent's actions have no loader."""
        if self.call:
            self.call.exports.append(op)
        for call in () if self.call else op.calls:
            call.visit.is_scored = call.visit.is_scored or (call.visit.has_loader and not call.visit.has_gradients)

    def _note_writing(self, op: Op) -> None:
        through = [parent for parent in op.parents[:1] if parent.name in ("data", "detach")]
        for each in (op, *through):
            self.writers.update((id(parameter), op.site) for parameter in each.parameters[:1])

    def _note_scoring(self, op: Op, makers: list[Op | None], args: Any, kwargs: Any) -> None:
        """Also notes whose outputs are compared with something that no model made."""
        picks = op.name == "gather" and makers[0] and makers[0].name == "log_softmax" and op.shape[-1] == 1
        if op.name == "sub" and not self.call and len(makers) == 2 and op.shape and len(set(op.shapes)) == 1:
            learns = [each.requires_grad for each in args]  # a loss that is written out
            if sorted(learns) == [False, True] and op.calls:
                self._add_loss(op, {"input": args[learns.index(True)], "target": args[learns.index(False)]})
        elif op.name in LOSSES or picks:
            given = {**dict(zip(("input", "dim", "target") if picks else ("input", "target"), args)), **kwargs}
            given.setdefault("target", given.get("index"))
            self._add_loss(op, given)
        is_compared = op.name in _COMPARISONS and len(makers) == 2 and not self.call and op.shapes[1] and op.shapes[0]
        if op.name in LOSSES or (is_compared and not all(made and made.calls for made in makers)):
            for call in op.calls:
                call.visit.is_scored = True

    def _add_loss(self, op: Op, given: dict[str, Any]) -> None:
        if is_plain(given.get("input")) and is_plain(given["target"]):
            self.losses.append(loss := Loss(op, given, self.maker(given["input"]), self.maker(given["target"])))
            if self.call:
                self.call.losses.append(loss)
            if loss.input.grad_fn:
                loss.input.register_hook(guarded(weakly(loss.note_gradient)))


def weakly(method: Any) -> Callable[..., None]:
    """A hook that held its tensor would keep it for ever."""
    alive = weakref.WeakMethod(method)

    def hook(*args: Any) -> None:
        if found := alive():
            found(*args)

    return hook


def _has_shape(tensor: Any) -> bool:
    return "Uninitialized" not in type(tensor).__name__ and not tensor.is_nested


def _is_leaf(tensor: Any) -> bool:
    """A view may refuse to say."""
    return private.base_of(tensor) is None and bool(tensor.is_leaf)


def _is_checkpointed() -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "torch.utils.checkpoint":
        frame = frame.f_back
    return frame is not None


def ancestors(ops: Iterable[Op | None], through: Callable[[Op], bool] = lambda _: True) -> Iterator[Op]:
    """Those ops and all that led to them, as far as they pass `through`."""
    waiting = [op for op in dict.fromkeys(ops) if op and through(op)]
    seen = set(waiting)
    while waiting:
        yield (op := waiting.pop())
        for parent in op.parents:
            if parent not in seen:
                seen.add(parent)
                if through(parent):
                    waiting.append(parent)


def before_views(op: Op | None) -> Op | None:
    while op and op.name in VIEWS and op.parents:
        op = op.parents[0]
    return op
