"""What leaves a bare run, and how far apart two runs are. None of orch's code has a part in it."""

import io
import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from scipy.spatial.distance import cdist

NUMBER = re.compile(r"([A-Za-z][\w/]*)['\":|\s]+(-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf))\b")
# Clocks, counters and echoed settings have none of these words.
RESULT = re.compile(r"loss|accurac|perplexity|rew|entropy|kl$|norm|logp|logit|variance|std")
# Adam turns a gradient that is zero but for rounding, such as that of attention's key bias, into values below this.
NOISE = 1e-6


@dataclass
class Outcome:
    weights: list[list[np.ndarray]]  # what each optimizer step left
    saved: list[np.ndarray]
    printed: dict[str, list[float]]


def printed_results(output: str) -> dict[str, list[float]]:
    results = defaultdict(list)
    for label, number in NUMBER.findall(output):
        if RESULT.search(label):
            results[label].append(float(number))
    return dict(results)


def saved_tensors(folder: Path) -> Iterator[np.ndarray]:
    for path in sorted(folder.rglob("*")):
        if path.suffix == ".safetensors":
            yield from arrays(load_file(path))
        elif path.suffix in (".pt", ".pth", ".ckpt"):
            yield from arrays(torch.load(path, weights_only=False))
        elif path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                members = [archive.read(name) for name in archive.namelist() if name.endswith(".pth")]
            yield from arrays([torch.load(io.BytesIO(member)) for member in members])


def arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        yield value.detach().double().numpy().flatten()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from arrays(item)


def distance(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    """The largest relative distance from a tensor to the nearest on the other side, so that no name or order counts."""
    largest = 0.0
    for size in {array.size for array in (*first, *second)} - {0}:
        ours, theirs = (np.array([array for array in side if array.size == size]) for side in (first, second))
        if not (len(ours) and len(theirs)):
            return math.inf
        ours, theirs = (np.nan_to_num(side, nan=1e100).clip(-1e100, 1e100) for side in (ours, theirs))
        norms = np.maximum.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
        apart = cdist(ours, theirs) / np.maximum(norms, NOISE * math.sqrt(size))
        largest = max(largest, float(apart.min(0).max()), float(apart.min(1).max()))
    return largest


def distances(first: Outcome, second: Outcome) -> dict[str, float]:
    """For the trained weights, the saved tensors and each printed result."""
    found = {
        "weights": distance(*(side.weights[-1] if side.weights else [] for side in (first, second))),
        "saved": distance(first.saved, second.saved),
    }
    for label in sorted({*first.printed, *second.printed}):
        ours, theirs = (np.array(side.printed.get(label, []))[:, None] for side in (first, second))
        apart = [distance([one], [other]) for one, other in zip(ours, theirs, strict=False)]
        found[f"printed {label}"] = max(apart) if len(ours) == len(theirs) else math.inf
    return found


def first_step(first: Outcome, second: Outcome, rounding: float) -> int | None:
    """The first optimizer step after which the weights differ."""
    steps = enumerate(zip(first.weights, second.weights, strict=False))
    return next((step for step, sides in steps if distance(*sides) > rounding), None)
