import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import permutation_test

from orchestrator.analysis.nightly.extra_seeds import look_again
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.analysis.nightly.shifts import SeedSets, permutation_p
from orchestrator.report.text.notes import words
from tests.analysis.nightly.made_up import RESHUFFLED, STEADY, configuration

ONE_ODD_SEED = [0.91, 0.89, 0.90, 0.50, 0.92]


def looked_at(before, first, further):
    """The judgement, and whether more seeds ran."""
    baseline, tonight = [configuration(accuracy=before, f1=before[::-1])], [configuration(accuracy=first, f1=first)]
    asked = []

    def more_seeds(chosen):
        asked.append(chosen)
        return [configuration(accuracy=first + further, f1=first + further)]

    first_look = judge_night(baseline, tonight, Rules())
    assert first_look.status == "ok"
    return look_again(first_look, baseline, tonight, more_seeds)[0], bool(asked)


def test_an_odd_seed_in_the_baseline_does_not_hide_that_nothing_learns():
    judgement, ran = looked_at(ONE_ODD_SEED, STEADY, RESHUFFLED * 3)
    assert (judgement.status, ran) == ("regressed", True)
    assert "over 20 seeds" in words(judgement.regressions[0].description)


def test_a_run_of_bad_luck_is_cleared():
    judgement, ran = looked_at(ONE_ODD_SEED, STEADY, ONE_ODD_SEED * 3)
    assert (judgement.status, judgement.warnings, ran) == ("ok", (), True)


def test_an_ordinary_night_runs_nothing_more():
    assert not looked_at(STEADY, RESHUFFLED, [])[1]


def test_where_the_baseline_is_too_small_to_settle_it_people_are_warned():
    judgement, ran = looked_at([0.9, 0.8], [0.3, 0.4], [])
    assert (judgement.status, ran) == ("ok", False)
    assert "from 0.85 to 0.35" in words(judgement.warnings[0])


values = st.lists(st.integers(0, 6).map(float), min_size=2, max_size=5)


@given(values, values)
def test_the_exact_test_agrees_with_scipys(before, after):
    pair = SeedSets(dict(enumerate(before)), dict(enumerate(after)))
    side = "greater" if pair.shift >= 0 else "less"
    expected = permutation_test((before, after), lambda _, b, axis: b.sum(axis), alternative=side, n_resamples=np.inf)
    assert permutation_p(pair) == pytest.approx(expected.pvalue)


def test_many_seeds_are_sampled_to_the_same_answer():
    # All 7 ones fall among tonight's 20 of 30 seeds with chance C(20, 7) / C(30, 7).
    pair = SeedSets(dict.fromkeys(range(10), 0.0), {seed: float(seed < 7) for seed in range(20)})
    assert permutation_p(pair) == pytest.approx(77_520 / 2_035_800, rel=0.05)
