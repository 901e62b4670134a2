"""Stand-ins for operators that can't simply be run again in float64."""

from __future__ import annotations

from typing import Any, Callable

import torch

from .modes import name_of, named_arguments

# A fused optimizer's kernel reads these as float32, whatever they are.
ALWAYS_FLOAT32 = ("state_steps", "grad_scale", "found_inf", "lr")


def by_formula(func: Any, args: Any, kwargs: Any) -> list[Any] | None:
    """Fused attention has no float64 kernel on a GPU. Gives its output, or the gradients of its three inputs."""
    name, given = name_of(func), named_arguments(func, args, kwargs)
    if not ("scaled_dot_product" in name and {"query", "key", "value"} <= given.keys()):
        return None
    query, key, value = given["query"], given["key"], given["value"]
    if given.get("is_causal") and query.shape[-2] != key.shape[-2]:  # kernels align such a mask otherwise
        return None
    groups, scale = query.shape[-3] // key.shape[-3], given.get("scale") or query.shape[-1] ** -0.5
    key, value = (each.repeat_interleave(groups, -3) for each in (key, value))
    scores = query @ key.transpose(-2, -1) * scale
    for bias in (given.get("attn_bias"), given.get("attn_mask")):
        scores = scores if bias is None else scores + bias
    if given.get("is_causal"):
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    weights = scores.softmax(-1).nan_to_num(0.0)  # a row that is all masked gives zeros
    if "backward" not in name:
        return [weights @ value]
    given_gradient = args[0]
    of_weights = given_gradient @ value.transpose(-2, -1)
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True)) * scale
    shared = (of_scores.transpose(-2, -1) @ query, weights.transpose(-2, -1) @ given_gradient)
    return [of_scores @ key, *(each.unflatten(-3, (-1, groups)).sum(-3) for each in shared)]


def with_its_mask(
    func: Any, args: Any, kwargs: Any, results: list[Any], widen: Callable[[Any], Any]
) -> list[Any] | None:
    """A GPU's dropout masks and scales in one operator, which also gives its mask."""
    if name_of(func) != "native_dropout":
        return None
    given = named_arguments(func, args, kwargs)
    kept = 1.0 if given.get("train") is False else 1 - given["p"]
    values = widen(given["input"])
    return [values * results[1].to(values) * (1 / kept if kept else 0.0)]
