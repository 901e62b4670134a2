"""`future`: where targets are later inputs, changes those inputs and looks at the output that is to predict them."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import torch

from .findings import Findings
from .origins import Contrast
from .reruns import Experiment, differ, with_others
from .tape import Loss, ancestors

_LEAST_TARGETS = 8
_SHIFTS = (1, 0, 2, 3)  # in data that repeats itself, the usual one is believed
_SAMPLING = ("randn_like", "randn", "normal")


class Match(NamedTuple):
    """The target of `rows[b, t]` is the source's sequence b at position t + shift."""

    source: Any
    time: int
    shift: int
    rows: Any
    counted: Any


def matches(loss: Loss, sources: list[Any]) -> Iterator[Match]:
    is_sequence = loss.has_classes or (loss.target.dim() > 1 and loss.input.shape == loss.target.shape)
    if loss.counted is None or not is_sequence:
        return
    for source, time in ((each, dim) for each in sources for dim in (1, 0, 2)[: each.dim()]):
        keys = _keys(_by_position(source, time)).cpu()
        targets = (loss.target if loss.has_classes else _keys(_by_position(loss.target, time, loss))).reshape(-1).cpu()
        counted = _by_position(loss.counted, time, loss).reshape(len(targets), -1).any(1).cpu()
        if len(targets) % len(keys):
            continue
        numbers = torch.arange(len(targets))
        unpredicted = (keys.shape[1] - len(targets) // len(keys)) * loss.has_classes  # as a prompt may be
        shifts = (*_SHIFTS, *range(len(_SHIFTS), unpredicted + 2))
        for rows in (numbers.view(len(keys), -1), numbers.view(-1, len(keys)).t()):
            if fitting := [shift for shift in shifts if _fits(keys, targets[rows], counted[rows], shift)]:
                yield Match(source, time, fitting[0], rows, counted[rows][:, : keys.shape[1] - fitting[0]])
                break


def _by_position(tensor: Any, time: int, loss: Loss | None = None) -> Any:
    """A source with its sequences first and its positions second. A loss's tensors only put their channels last."""
    is_kept = loss is not None and (time < 2 or loss.has_classes or tensor.dim() < 3)
    return tensor if is_kept else tensor.movedim(time, 1)


def _keys(tensor: Any) -> Any:
    """One number for each position: the token, also where it is one-hot, or else a sum of its features."""
    if tensor.dim() == 2:
        return tensor.detach()
    values = tensor.detach().flatten(2).cpu()
    is_one_hot = values.shape[2] > 1 and bool((values.ne(0).sum(2) == 1).all() and values.max() == 1)
    return values.argmax(2) if is_one_hot else values.double().sum(2)


def _fits(keys: Any, targets: Any, counted: Any, shift: int) -> bool:
    length = min(targets.shape[1], keys.shape[1] - shift)
    if length < 2:
        return False
    later, targets, counted = (
        keys[:, shift : shift + length].double(),
        targets[:, :length].double(),
        counted[:, :length],
    )
    varied = (later[:, 1:] != later[:, :-1]) & counted[:, 1:]
    return (
        int(varied.sum()) >= _LEAST_TARGETS // 2
        and int(counted.sum()) >= _LEAST_TARGETS
        and bool((later == targets)[counted].all())
    )


class _Position:
    """One output, and what reaches it."""

    def __init__(self, experiment: Experiment, loss: Loss, match: Match, sequence: int, position: int) -> None:
        self._experiment, self.loss, self.match, self._sequence = experiment, loss, match, sequence
        self._column, self.own = position, position + match.shift
        self.end = int(match.counted[sequence].nonzero().max()) + match.shift + 1
        self._base = self._output(match.source)

    def _output(self, source: Any) -> Any:
        prediction = self._experiment.run({id(self.match.source): source}).of(self.loss.input)
        if prediction is None or prediction.shape != self.loss.input.shape:
            return None
        row = self.match.rows[self._sequence, self._column]
        return _by_position(self.loss.rows(prediction), self.match.time, self.loss).reshape(
            self.match.rows.numel(), -1
        )[row]

    def _changed(self, start: int, stop: int) -> Any:
        source = _by_position(self.match.source, self.match.time)
        where = torch.zeros(source.shape[:2], dtype=torch.bool)
        where[self._sequence, max(start, 0) : max(stop, 0)] = True
        return with_others(source, where).movedim(1, self.match.time).contiguous()

    def sees(self, start: int, stop: int) -> bool:
        other = None if self._base is None else self._output(self._changed(start, stop))
        return other is not None and differ(self._base, other)

    def contrast(self) -> Contrast:
        sources = (self.match.source, self._changed(self.own, self.end))
        return Contrast(*(self._experiment.run({id(sources[0]): each}, keeps_values=True) for each in sources))


def check_future(findings: Findings, experiment: Experiment, losses: list[Loss], sources: list[Any]) -> int | None:
    """Gives the dimension of time. An encoder may see everything, so one source that is read rightly is enough."""
    outcomes = [
        [each for match in matches(loss, sources) for each in _tried(experiment, loss, match)] for loss in losses
    ]
    right = [at for own in outcomes for outcome, at in own if outcome == "right"]
    for own in outcomes:
        is_wrong = all(outcome != "right" for outcome, _ in own)
        for outcome, at in ([each for each in own if each[1].match.shift][:1] or own) if is_wrong else ():
            if outcome == "leak":
                _report_leak(findings, at)
            elif outcome == "gap" and not right and len(losses) == 1:  # several heads may predict further ahead
                site = _shifting_site(findings, at)
                findings.failed("loss", "shifted-twice", site, position=at.own - 2, target=at.own, unseen=at.own - 1)
    found = [(outcome, at) for own in outcomes for outcome, at in own]
    if right or any(outcome == "gap" for outcome, _ in found):
        findings.passed("future", "future-is-unseen")
    return next((at.match.time for at in (*right, *(at for _, at in found if at.match.shift))), None)


def _tried(experiment: Experiment, loss: Loss, match: Match) -> Iterator[tuple[str, _Position]]:
    sequence = int(match.counted.sum(1).argmax())
    positions = [int(each) for each in match.counted[sequence].nonzero() if each + match.shift >= 2]
    if not positions:
        return
    chosen = dict.fromkeys((positions[0], positions[len(positions) // 2]))
    tried = [_Position(experiment, loss, match, sequence, position) for position in chosen]
    if leaking := next((at for at in tried if at.sees(at.own, at.end)), None):
        if not leaking.sees(0, 0):  # or else it isn't even the same twice
            yield "leak", leaking
    elif any(at.sees(at.own - 1, at.own) for at in tried):
        yield "right", tried[0]
    elif all(at.sees(at.own - 2, at.own - 1) for at in tried):
        yield "gap" if loss.has_classes else "right", tried[0]  # a forecast may look further ahead


def _report_leak(findings: Findings, at: _Position) -> None:
    fields = {"position": at.own - bool(at.match.shift), "target": at.own}
    if not at.match.shift:
        # An autoencoder sees its targets on purpose. A causal model that does so only learns to copy.
        if at.loss.has_classes and at.own + 2 < at.end and at.sees(0, at.own) and not at.sees(at.own + 2, at.end):
            findings.failed("loss", "not-shifted", at.loss.op.site, **fields)
            findings.failed("future", "sees-its-target", at.loss.op.site, **fields)
        return
    contrast, length = at.contrast(), at.match.source.shape[at.match.time]
    origin = contrast.leak(at.loss.input, length, torch.arange(length) >= at.own)
    site = contrast.masking(origin).site if origin else at.loss.op.site
    is_variational = any(op.name in _SAMPLING for op in contrast.one.tape.ops) and any(
        op.name == "exp" and contrast.changed(op) for op in contrast.one.tape.ops
    )
    if is_variational or (origin and contrast.is_routed(origin)):
        findings.remark("future", "future-may-be-meant", site, **fields)
    elif at.sees(at.own, at.own + 1):
        findings.failed("future", "sees-its-target", site, **fields)
    else:
        findings.failed("future", "sees-later-inputs", site, **fields)


def _shifting_site(findings: Findings, at: _Position) -> int:
    """The script's own last line that shifted the labels, or else the loss's."""
    shifts = [
        op
        for op in ancestors([at.loss.labels])
        if op.name in ("getitem", "narrow", "roll")
        and len(op.shape) == 2
        and findings.places.record(op.site)["is_direct"]
    ]
    return max(shifts, key=lambda op: op.number, default=at.loss.op).site
