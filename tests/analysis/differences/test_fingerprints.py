"""Fingerprints estimate distances, and the choice of steps to watch holds every step asked for."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.differences.log_warnings import nondeterministic_operations, one_sided_warnings
from orchestrator.analysis.differences.scalar_gaps import windows_for
from orchestrator.analysis.differences.symptoms import steady_growth
from orchestrator.analysis.differences.tensors.pairs import gap, read_tensor_trace
from orchestrator.records.runs import Curve


def fingerprint_of(array):
    import torch

    from orchestrator.probe.inside.inspection.fingerprints import fingerprint

    record = {
        "step": 0,
        "stage": "data",
        "role": "input",
        "location": None,
        "tensor": fingerprint(torch.from_numpy(array)),
    }
    return (
        read_tensor_trace([{"type": "close", "windows": [], "partial": False, "records": [record]}]).records[0].tensor
    )


@settings(max_examples=40)
@given(st.sampled_from([1, 3, 500, 4084, 5000, 600_000]), st.integers(-9, 0), st.booleans(), st.integers(0, 99))
def test_the_gap_is_estimated_within_a_factor_of_two(size, exponent, in_one_place, seed):
    random = np.random.default_rng(seed)
    one, change = random.normal(size=size), random.normal(size=size) * 10.0**exponent
    if in_one_place:
        change *= np.arange(size) == random.integers(size)
    ratio = gap(fingerprint_of(one), fingerprint_of(one + change)) / np.linalg.norm(change)
    assert 0.5 < ratio < 2


@pytest.mark.parametrize("row", [1, 784, 1021, 65536])
def test_swapping_two_rows_shows(row):
    batch = np.random.default_rng(0).normal(size=(8, row)).astype(np.float32)
    swapped = batch[[1, 0, *range(2, 8)]]
    assert gap(fingerprint_of(batch), fingerprint_of(swapped)) > np.linalg.norm(batch - swapped) / 3


def test_statistics_are_of_the_finite_values():
    found = fingerprint_of(np.array([3, np.nan, -4, np.inf, np.inf]))
    assert (found.minimum, found.maximum, found.mean, found.norm) == (-4, 3, -0.5, 5)
    assert (found.nans, found.infinities) == (1, 2)


@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=12), st.integers(3, 2000))
def test_windows_hold_every_point_and_stay_small(points, room):
    windows = windows_for(points, [], room)
    assert all(any(first <= step <= last for first, last in windows) for p in points for step in (p, max(p - 1, 0)))
    assert windows[-1][1] == max(points)
    assert sum(last - first + 1 for first, last in windows) <= max(room, 130)


def test_only_a_steady_rise_is_memory_growth():
    steps = np.arange(500)
    assert steady_growth(Curve(steps, 1e8 + 5e4 * steps)) == pytest.approx(5e4)
    for healthy in (
        1e8 + 1e8 * (steps > 300),
        1e8 * np.minimum(steps, 90),
        1e8 + 100.0 * steps,
        1e8 * (1 + steps % 50),
    ):
        assert steady_growth(Curve(steps, healthy)) is None


def test_a_warning_that_both_sides_print_from_other_paths_is_not_one_sided():
    both = "/{0}/site-packages/torch/a.py:{1}: UserWarning: slow path (Triggered internally at /{0}/x.cpp:{1}.)\n"
    overflow = "/cell/train.py:21: RuntimeWarning: overflow encountered in scalar multiply\n"
    found = one_sided_warnings((both.format("old", 1), both.format("new", 22) + overflow), ("a", "b"))
    assert found == {"b": ("train.py:21: RuntimeWarning: overflow encountered in scalar multiply",)}
    assert nondeterministic_operations(overflow) == []
