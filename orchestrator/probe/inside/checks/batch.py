"""`batch`: changes one example, and looks at the others' outputs."""

from __future__ import annotations

from typing import Any, Iterator

import torch

from .findings import Findings
from .origins import Contrast, is_confined
from .reruns import Experiment, differ, differing, with_others
from .tape import Call, Op

_SEQUENTIAL = ("lstm", "gru", "rnn_tanh", "rnn_relu", "multi_head_attention_forward", "scaled_dot_product_attention")
_PRODUCTS = ("matmul", "mm", "einsum", "cdist", "cosine_similarity")


def check_batch(
    findings: Findings, experiment: Experiment, call: Call, outputs: list[Any], size: int | None, time: int | None
) -> None:
    """`size` is that of a loader's last batch, and `time` the dimension along which targets are later inputs."""
    leaks, independent = [], set()
    for source, dim in _candidates(call, size, time):
        count = source.shape[dim]
        first = torch.arange(count) == 0
        changed = with_others(source.movedim(dim, 0), first).movedim(0, dim).contiguous()
        base, other = (experiment.run({id(source): each}) for each in (source, changed))
        pairs = [(each, base.of(each), other.of(each)) for each in outputs if base.of(each) is not None]
        moved = [(each, a, b) for each, a, b in pairs if a.dim() and a.shape == b.shape and differ(a, b)]
        confined = [is_confined(differing(a, b), count, first) for _, a, b in moved]
        spread = [each for each, is_own in zip(moved, confined) if not is_own and _has_rows(each[0], source, dim)]
        if spread:
            output, one, other = spread[0]
            leaks.append((source, dim, changed, output, _is_context(one, other, count)))
        elif any(confined):
            independent.add(id(source))
    leaks = [each for each in leaks if id(each[0]) not in independent and not (each[-1] and independent)]
    if independent and not leaks:
        findings.passed("batch", "examples-are-independent")
    for source, dim, changed, output, _ in leaks[:1]:
        if differ(*(experiment.run({id(source): source}).of(output) for _ in range(2))):
            return
        count = source.shape[dim]
        contrast = Contrast(*(experiment.run({id(source): each}, keeps_values=True) for each in (source, changed)))
        origin = contrast.leak(output, count, torch.arange(count) == 0)
        if origin and _is_meant(contrast, origin, source, count, is_batch=count == size or time is not None):
            findings.remark("batch", "examples-interact", origin.site, model=call.visit.name)
        else:
            call.visit.doubt("batch", "examples-mix", origin.site if origin else call.visit.site, size=count)


def _candidates(call: Call, size: int | None, time: int | None) -> Iterator[tuple[Any, int]]:
    """The inputs and dimensions that may hold the examples. For each input, one such dimension is enough."""
    varied = [each for each in call.inputs if each.dim() and each.layout == torch.strided and each.numel() > 1]
    varied = sorted({id(each): each for each in varied}.values(), key=lambda each: -each.numel())
    for source in varied[:3]:
        dims = [dim for dim in range(min(2, max(1, source.dim() - source.is_floating_point()))) if dim != time]
        known = [dim for dim in dims if source.shape[dim] == size]
        if not known and (source.shape[0] == 1 or (size and not source.shape[0] % size)):
            continue  # there is one example, or each has several rows
        yield from ((source, dim) for dim in known or dims if source.shape[dim] > 1)


def _is_context(one: Any, other: Any, count: int) -> bool:
    """Whether the first row has no output of its own, as with a support set, a memory or rows that were sorted."""
    if len(one) != count:
        return True
    gaps = (one.float() - other.float()).abs().reshape(count, -1).mean(1)
    return bool(gaps[0] < 2 * gaps[1:].max())


def _has_rows(output: Any, source: Any, dim: int) -> bool:
    count, merged = source.shape[dim], source.shape[:2].numel()
    return count in output.shape[: min(2, max(1, output.dim() - 1))] or (source.dim() > 1 and len(output) == merged)


def _is_meant(contrast: Contrast, origin: Op, source: Any, count: int, is_batch: bool) -> bool:
    is_similarity = origin.name in _PRODUCTS and len(origin.shape) == 2 and origin.name != "linear"
    is_similarity = is_similarity and not contrast.given(origin) and not origin.parameters
    is_graph = any(
        each.layout != torch.strided
        or each.shape[-2:] == (count, count)
        or (origin.name not in _SEQUENTIAL and each.dtype == torch.long and each.numel() > 1)
        for each in contrast.given(origin)
    )
    given = next(iter(origin.shapes), ())
    is_single = source.shape[1:2] == (1,) and (len(given) < 3 or 1 in given)  # and no channel
    has_one_row = source.dim() - source.is_floating_point() < 2 or is_single
    is_one_sequence = not is_batch and has_one_row and origin.name in _SEQUENTIAL
    return is_similarity or (is_graph and not is_batch) or is_one_sequence or contrast.is_routed(origin)
