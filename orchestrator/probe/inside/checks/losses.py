"""`loss`: looks at what the loss functions were given."""

from __future__ import annotations

import collections
import math
from typing import Any

from .findings import Findings
from .tape import LOSSES, VIEWS, Loss, Op, ancestors, before_views

_TAKE_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits")
_ARITHMETIC = ("sub", "rsub", "add", "radd", "mul", "rmul")
_ELEMENTWISE = (*_ARITHMETIC, "div", "pow", "square", "abs", "neg", "sqrt", "log", "exp", "clamp", "min", "minimum")


def check_losses(findings: Findings, losses: list[Loss], ops: list[Op]) -> None:
    """`ops` are all that led to a backward pass."""
    users: dict[Op, list[Op]] = collections.defaultdict(list)
    for op in ops:
        for parent in op.parents:
            users[parent].append(op)
    for loss in losses:
        _check_range(findings, loss, users)
        one, other = loss.input.shape, loss.target.shape
        if not loss.has_classes and _is_crossed(one, other):
            findings.failed("loss", "loss-broadcasts", loss.op.site, shapes=[list(one), list(other)])
        if loss.name != "sub":
            findings.passed("loss", "loss-inputs-fit")
    for op in ops:
        source = before_views(op.parents[0]) if op.parents else None
        if op.name == "log_softmax" and source and source.name == "softmax" and op.has_gradient:
            findings.failed("loss", "probabilities-for-logits", source.site, function=op.name, source=source.name)
        elif op.name == "ctc_loss" and source and source.name in ("softmax", "linear"):
            site = source.site if source.name == "softmax" else op.site
            findings.failed("loss", "no-log-probabilities", site, function=op.name, source=source.name)
        elif op.name in _ARITHMETIC and _is_accidental(op) and _is_averaged(op, users):
            findings.failed("loss", "loss-broadcasts", op.site, shapes=list(map(list, op.shapes)))
    findings.passed("loss", "loss-has-no-broadcast")


def _check_range(findings: Findings, loss: Loss, users: dict[Op, list[Op]]) -> None:
    source, values, name = before_views(loss.prediction), loss.input.detach(), loss.name
    if source is None or not values.numel() or not source.has_gradient:
        return
    fields = {"function": name, "source": source.name}
    if source.name in ("softmax", "sigmoid") and name in _TAKE_LOGITS:
        findings.failed("loss", "probabilities-for-logits", source.site, **fields)
    elif name in ("nll_loss", "kl_div") and values.dim() > 1:
        dims = [1] if name == "nll_loss" else range(1, values.dim())
        is_normalized = any(float(values.float().logsumexp(dim).abs().max()) < 0.05 for dim in dims)
        is_raw = source.name == "linear" and len(users[source]) == 1 and not is_normalized
        if source.name in ("softmax", "sigmoid") or is_raw:
            findings.failed("loss", "no-log-probabilities", loss.op.site if is_raw else source.site, **fields)
        elif source.name == "log_softmax" and not is_normalized and math.prod(source.shape) == values.numel():
            findings.failed("loss", "softmax-over-no-classes", source.site, function=name)
    takes_probabilities = name in ("kl_div", "binary_cross_entropy_with_logits") and not loss.given.get("log_target")
    if takes_probabilities and (least := float(loss.target.min())) < -0.5:  # noisy labels reach a little below 0
        findings.failed("loss", "targets-are-no-probabilities", loss.op.site, function=name, least=least)


def _is_crossed(one: Any, other: Any) -> bool:
    """As [N, 1] and [N] are: as many values in each, which broadcasting pairs all with all."""
    longer, shorter = sorted((tuple(one), tuple(other)), key=len, reverse=True)
    return longer == (*shorter, 1) and bool(shorter) and shorter[-1] > 1 and len(set(shorter)) == 1


def _is_accidental(op: Op) -> bool:
    """A column that is made on the same line, or from the same tensor as the row, is meant to be one."""
    if len(op.shapes) != 2 or not _is_crossed(*op.shapes) or not op.calls:
        return False
    columns = [parent for parent in op.parents if len(parent.shape) == len(op.shape)]
    is_explicit = any(each.site == op.site and each.name in VIEWS and len(each.shapes[0]) == 1 for each in columns)
    return not is_explicit and len({before_views(parent) for parent in op.parents}) == len(op.parents)


def _is_averaged(op: Op, users: dict[Op, list[Op]]) -> bool:
    """Whether it becomes one number without anything that tells its rows from its columns."""
    return bool(users[op]) and all(
        (not user.shape and user.name in ("mean", "sum", *LOSSES))
        or (user.name in (*_ELEMENTWISE, "detach") and _takes_no_table(user, op) and _is_averaged(user, users))
        for user in users[op]
    )


def _takes_no_table(user: Op, op: Op) -> bool:
    return user.shape == op.shape and (user.name not in ("mul", "rmul") or user.shapes.count(op.shape) == 1)


def is_supervised(losses: list[Loss], roots: list[Op | None]) -> bool:
    """Whether the whole loss is one loss function's, on labels that come with the data."""
    if len(losses) != 1:
        return False
    (loss,) = losses
    others = ancestors(roots, lambda op: op is not loss.op and op.has_gradient)
    is_contrastive = loss.has_classes and (loss.input.shape == (len(loss.target),) * 2 or not loss.target.any())
    is_made_up = is_contrastive or any(op.parameters for op in ancestors([loss.labels]))
    is_small = loss.has_classes or loss.target.dim() < 2 or loss.target.shape[1:].numel() == 1
    return is_small and not is_made_up and not any(op.parameters for op in others)
