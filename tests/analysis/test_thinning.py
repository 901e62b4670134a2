import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.thinning import thin, thin_growing
from orchestrator.records.runs import Curve


def noise(length):
    return Curve(np.arange(length), np.random.default_rng(0).normal(size=length))


@given(st.integers(50, 30_000), st.floats(0, 1), st.sampled_from([99.0, -99.0, np.nan, np.inf]))
def test_a_spike_survives_anywhere(length, where, height):
    curve, place = noise(length), int(where * (length - 1))
    curve.values[place] = height
    assert len(thin(curve, 40).steps) <= 40
    for thinned in (thin(curve, 40), thin_growing(curve, complete=True)):
        assert {0, place, length - 1} <= set(thinned.steps.tolist())


@given(st.integers(1, 20_000), st.integers(0, 20_000))
def test_what_was_sent_of_a_growing_curve_is_the_start_of_the_whole(length, more):
    early = thin_growing(noise(length), complete=False).steps
    assert thin_growing(noise(length + more), complete=True).steps[: len(early)].tolist() == early.tolist()


def test_a_thousand_steps_stay_whole_and_a_million_shrink():
    assert len(thin_growing(noise(1000), complete=True).steps) == 1000
    assert len(thin_growing(noise(1_000_000), complete=True).steps) < 4000
