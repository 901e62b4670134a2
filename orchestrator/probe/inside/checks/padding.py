"""`padding`: changes what masked positions hold, and looks at the other outputs and at the loss's gradient."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import torch

from .findings import Findings
from .origins import Contrast, overlap
from .reruns import Experiment, differ, differing
from .tape import Call, Loss, Op, Tape

_ATTENTION = ("multi_head_attention_forward", "scaled_dot_product_attention", "matmul", "bmm", "einsum")


class Padding(NamedTuple):
    source: Any
    time: int
    pads: Any  # by sequence and position
    is_masked: bool  # by a mask or by lengths; or else only `padding_idx` or the labels tell of it

    def marks(self, tensor: Any) -> Any:
        """The padded places among the first two dimensions, or the rows, of a tensor that has one for each position."""
        for pads in (self.pads, self.pads[:, :-1]):  # the last output may have no target
            for laid in (pads.movedim(1, self.time), pads.movedim(1, 1 - self.time)):
                if tensor.shape[:2] == laid.shape:
                    return laid
            if tensor.dim() and len(tensor) == pads.numel():
                return pads.movedim(1, self.time).reshape(-1)
        return None


def paddings(call: Call) -> Iterator[Padding]:
    """Padding is a run of one value at either end of some sequences, which the script also marks as such."""
    indices = {getattr(module, "padding_idx", None) for module in call.function.modules()}
    marks = [each.cpu() for each in (*call.inputs, *call.masks) if each.layout == torch.strided and each.dim()]
    sources = [each for each in call.inputs if each.dim() in (2, 3) and each.layout == torch.strided]
    for source in {id(each): each for each in sources}.values():
        if source.grad_fn or source.dim() != 2 + source.is_floating_point() or len(source.unique()) < 3:
            continue
        if not source.is_floating_point() and source.min() < 0:
            continue  # labels
        for time in (1, 0):
            values = source.detach().movedim(time, 1).cpu().reshape(source.shape[1 - time], source.shape[time], -1)
            masked = [pads for mark in marks for pads in _meanings(mark, values, time) if _is_padding(pads, values)]
            if masked:
                yield Padding(source, time, masked[0], True)
                break
            named = [values[..., 0] == index for index in indices if index is not None and source.dim() == 2]
            named += [mark.movedim(time, 1) < 0 for mark in marks if mark.shape == source.shape[:2]]  # ignored labels
            if found := [pads for pads in named if _is_padding(pads, values)]:
                yield Padding(source, time, found[0], False)
                break


def _meanings(mark: Any, values: Any, time: int) -> Iterator[Any]:
    count, length = values.shape[:2]
    if mark.shape == (count,) and not mark.is_floating_point():
        yield torch.arange(length) >= mark[:, None]
    elif mark.numel() == count * length and len(mark.unique()) == 2:
        laid = mark.t() if mark.shape == (length, count) and not time else mark.reshape(count, length)
        yield laid == 0
        yield laid != 0


def _is_padding(pads: Any, values: Any) -> bool:
    edges = (pads[:, 1:] != pads[:, :-1]).sum(1)
    is_at_one_end = not (pads[:, 0].any() and pads[:, -1].any()) and bool((edges <= 1).all())
    held = values[pads]
    is_ragged = len(pads.sum(1).unique()) > 1  # unlike a token that begins every sequence
    return is_at_one_end and is_ragged and len(held) > 2 and not pads.all(1).any() and bool((held == held[0]).all())


class _Disturbance(torch.overrides.TorchFunctionMode):
    """Changes the padding's embeddings and not its tokens, from which a model may make its mask."""

    def __init__(self, padding: Padding) -> None:
        super().__init__()
        self._source, self._pads = padding.source, padding.pads.movedim(1, padding.time).to(padding.source.device)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") == "embedding" and args:
            for source, pads in ((self._source, self._pads), (self._source.t(), self._pads.t())):
                if args[0].shape == source.shape and torch.equal(args[0], source):
                    return _disturbed(result, pads)
        return result


def _disturbed(tensor: Any, pads: Any) -> Any:
    ramp = torch.linspace(-2, 3, tensor.shape[-1], device=tensor.device, dtype=tensor.dtype)
    return tensor + pads.to(tensor.device)[..., None] * ramp * tensor.std()


def check_padding(findings: Findings, experiment: Experiment, call: Call, outputs: list[Any], tape: Tape) -> None:
    for padding in paddings(call):
        own = [loss for loss in tape.losses if call in loss.op.calls and loss.counted is not None]
        _check_loss(findings, call, padding, own, tape)
        base, other = _runs(experiment, padding, keeps_values=False)
        reached = [each for each in outputs if base.of(each) is not None and each.dim()]
        leaking = [each for each in reached if _leaks(padding, base.of(each), other.of(each), call)]
        if leaking and _trimming_changes(experiment, call, padding, leaking[0]):
            _report_leak(findings, Contrast(*_runs(experiment, padding, keeps_values=True)), padding, leaking[0], call)
        elif reached and not _report_dilution(findings, experiment, call, padding, reached):
            findings.passed("padding", "padding-is-masked")


def _runs(experiment: Experiment, padding: Padding, keeps_values: bool) -> Any:
    source = padding.source
    base = experiment.run({id(source): source}, keeps_values=keeps_values)
    if source.is_floating_point():
        changed = _disturbed(source, padding.pads.movedim(1, padding.time))
        return base, experiment.run({id(source): changed}, keeps_values=keeps_values)
    with _Disturbance(padding):
        return base, experiment.run({id(source): source}, keeps_values=keeps_values)


def _leaks(padding: Padding, one: Any, other: Any, call: Call) -> bool:
    if one.shape != other.shape or not one.numel():
        return False
    changed, marks = differing(one, other).cpu(), padding.marks(one)
    if marks is not None:
        return bool(changed[~marks].any())
    is_pooled = len(one) == len(padding.pads) and one.dim() <= 2
    is_translation = one.dim() == 3 and one.shape[1 - padding.time] == len(padding.pads)
    is_translation = is_translation and one.shape[2] != padding.pads.shape[1]
    return (is_pooled or (is_translation and len(call.inputs) > 1)) and bool(changed.any())


def _shortest(call: Call, padding: Padding) -> tuple[dict[int, Any], dict[int, Any], int, int]:
    """Inputs whose every sequence is the shortest one, with its padding and without; and where it starts and ends."""
    pads, time = padding.pads, padding.time
    lengths = (~pads).sum(1)
    row, length = int(lengths.argmin()), int(lengths.min())
    start = int((~pads[row]).int().argmax())
    padded, trimmed = {}, {}
    for each in call.inputs:
        along = time if each.shape[:2] == padding.source.shape[:2] else 1 if each.shape == pads.shape else None
        across = next((dim for dim in (1 - time, time) if each.shape[dim : dim + 1] == lengths.shape), None)
        across = across if along is None else 1 - along
        if across is not None:
            padded[id(each)] = own = each.narrow(across, row, 1).expand_as(each).contiguous()
            trimmed[id(each)] = own if along is None else own.narrow(along, start, length).contiguous()
    return padded, trimmed, start, start + length


def _report_dilution(
    findings: Findings, experiment: Experiment, call: Call, padding: Padding, outputs: list[Any]
) -> bool:
    """Padding may count although what it holds doesn't, as where zeros take a share of a softmax."""
    pooled = [each for each in outputs if each.dim() < 3 and each.shape[:1] == padding.pads.shape[:1]]
    if not (pooled and padding.is_masked and len(call.inputs) > 1):
        return False
    padded, trimmed, start, _ = _shortest(call, padding)
    if start:
        return False  # trimming on the left moves every position
    try:
        runs = [experiment.run(each) for each in (padded, trimmed)]
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return False
    pairs = [(each, *(run.of(each) for run in runs)) for each in pooled]
    diluted = [each for each, one, other in pairs if other is not None and differ(overlap(one, other), other)]
    if diluted:
        runs = [experiment.run(each, keeps_values=True) for each in (padded, trimmed)]
        origin = Contrast(*runs, is_trimmed=True).origin(diluted[0])
        findings.failed("padding", "padding-dilutes", origin.site if origin else call.visit.site, model=call.visit.name)
    return bool(diluted)


def _trimming_changes(experiment: Experiment, call: Call, padding: Padding, output: Any) -> bool:
    """A model may rely on padding that holds zeros. Then the shortest sequence gives the same without any."""
    inputs, trimmed, start, stop = _shortest(call, padding)
    padded, time = experiment.run(inputs).of(output), padding.time
    try:
        short = experiment.run(trimmed).of(output)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return True  # the model takes one length only
    if short is None or padded is None or short.dim() != padded.dim():
        return True
    is_by_position = short.shape != padded.shape and padded.shape[:2] == padding.source.shape[:2]
    return differ(padded.narrow(time, start, stop - start) if is_by_position else padded, short)


def _report_leak(findings: Findings, contrast: Contrast, padding: Padding, output: Any, call: Call) -> None:
    def spreads(one: Any, other: Any) -> bool:
        changed = differing(one, other).cpu()
        return bool(changed.any()) and not any(not (changed & ~laid).any() for laid in _layouts(padding, changed))

    origin = contrast.origin(output, spreads)
    site = contrast.masking(origin).site if origin else call.visit.site
    is_attention = origin is not None and origin.name in _ATTENTION
    if not (padding.is_masked or is_attention) or (origin and contrast.is_routed(origin)):
        findings.remark("padding", "padding-is-read", site, model=call.visit.name)
    elif is_attention or len(call.inputs) > 1:
        findings.failed("padding", "padding-leaks", site, model=call.visit.name)
    else:  # with no mask from outside, only another padded length could give an example another result
        call.visit.doubt("padding", "padding-is-pooled", site)


def _layouts(padding: Padding, tensor: Any) -> Iterator[Any]:
    """The padding, in each way that it may lie in this tensor, also with a dimension merged with the batch's."""
    pads = padding.pads
    for across, size in enumerate(tensor.shape):
        shape = [size if dim == across else 1 for dim in range(tensor.dim())]
        if size == pads.numel():
            yield from (each.reshape(shape) for each in (pads, pads.t()))
        for along, length in enumerate(tensor.shape):
            if along != across and length == pads.shape[1] and size and not size % len(pads):
                laid = pads.repeat_interleave(size // len(pads), 0)
                both = [length if dim == along else each for dim, each in enumerate(shape)]
                yield (laid if across < along else laid.t()).reshape(both)


def _check_loss(findings: Findings, call: Call, padding: Padding, losses: list[Loss], tape: Tape) -> None:
    """The padded position next to a text may count: it may hold the text's end, or predict its start."""
    pads = padding.pads.clone()
    pads[:, 1:] &= padding.pads[:, :-1]
    pads[:, :-1] &= padding.pads[:, 1:]
    surely = padding._replace(pads=pads)
    seen: list[tuple[Any, Op | None]] = [(loss.counted, loss.op) for loss in losses]
    if padding.is_masked:
        results = [(call.results[place], counted) for place, counted in call.counted.items()]
        for result, counted in results:
            marks = surely.marks(counted)
            if (
                marks is not None
                and result.dim() > 2
                and result[marks.to(result.device)].any()
                and not _is_read(tape, call)
            ):
                seen.append((counted, _first_reduction(tape, result)))
    for counted, op in seen:
        if (marks := surely.marks(counted)) is not None:
            counts = counted.cpu().reshape(*marks.shape, -1).any(-1)
            if counts[marks].any() and counts[~padding.marks(counted)].any():
                site = op.site if op else call.visit.site
                findings.failed("padding", "padding-counts", site, count=int(counts[marks].sum()))
                return


def _is_read(tape: Tape, call: Call) -> bool:
    """By another model, which is then the one to answer for the padding."""
    readers = (step for step in tape.steps if isinstance(step, Call) and step is not call)
    return any(
        (op := tape.maker(each)) and call in op.calls and each.dim() > 2 for step in readers for each in step.inputs
    )


def _first_reduction(tape: Tape, result: Any) -> Op | None:
    reached = {id(result)}
    for step in tape.steps:
        if step.results and any(id(each) in reached for each in step.inputs):
            if step.results[0].dim() < 3 and step.results[0].numel() < result.numel():
                return tape.maker(step.results[0])
            reached.update(map(id, step.results))
    return None
