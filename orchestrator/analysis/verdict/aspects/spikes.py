"""Spikes: brief moves the wrong way, far beyond a curve's own jitter."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.verdict.layout import Array
from orchestrator.records.runs import Curve

_FEWEST_POINTS = 15
_BLOCKS = 20
_JITTERS = 8  # a spike is this many usual step-to-step changes high
_PART_OF_LEVEL = 0.1  # and this part of the curve's level


@dataclass(frozen=True)
class Spikes:
    steps: tuple[int, ...] = ()
    heights: tuple[float, ...] = ()  # in the metric's unit
    strength: float = 0.0  # the heights' sum, each in units of the least that counts there


def find_spikes(curves: Mapping[int, Curve], direction: int) -> dict[int, Spikes]:
    """For each curve that is long enough to tell. Where higher is better, a spike is a dip."""
    by_length: dict[int, dict[int, Curve]] = defaultdict(dict)
    for index, curve in curves.items():
        if (finite := np.isfinite(curve.values)).sum() >= _FEWEST_POINTS:
            by_length[int(finite.sum())][index] = Curve(curve.steps[finite], curve.values[finite])
    found = {}
    for alike in by_length.values():
        values = np.clip([curve.values for curve in alike.values()], -1e60, 1e60) * (-direction or 1)
        for (index, curve), rises, least in zip(alike.items(), *_rises(values), strict=True):
            found[index] = _spikes(curve.steps, rises, least)
    return found


def _rises(values: Array) -> tuple[Array, Array]:
    """Each point's height over the stretches before and after it, so that no trend counts, and the least that does."""
    count = values.shape[1]
    size = max(3, count // _BLOCKS)
    changes = np.abs(np.diff(values, axis=1, prepend=values[:, 1:2]))

    def around(series: Array, opening: Array) -> Array:
        medians = np.sort(series[:, : count - count % size].reshape(len(series), -1, size))[:, :, size // 2]
        padded = np.hstack([opening, medians, medians[:, -2:-1]])
        return np.maximum(padded[:, :-2], padded[:, 2:])[:, np.minimum(np.arange(count) // size, count // size - 1)]

    level = around(values, values[:, :size].max(axis=1, keepdims=True))
    usual = np.median(changes, axis=1, keepdims=True)
    jitter = np.maximum(around(changes, usual), usual)
    # A curve that sits at zero, as an error rate may, has neither jitter nor level to measure by.
    least = np.maximum(_PART_OF_LEVEL * np.abs(level), 0.01 * np.abs(values).mean(axis=1, keepdims=True))
    return values - level, np.maximum(_JITTERS * jitter, least)


def _spikes(steps: Array, rises: Array, least: Array) -> Spikes:
    high = np.flatnonzero(rises > least)
    if not len(high):
        return Spikes()
    peaks = [part[np.argmax(rises[part])] for part in np.split(high, np.flatnonzero(np.diff(high) > 2) + 1)]
    strength = float((rises[peaks] / np.maximum(least[peaks], 1e-30)).sum())
    return Spikes(tuple(steps[peaks].tolist()), tuple(rises[peaks].tolist()), strength)
