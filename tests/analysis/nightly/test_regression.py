import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.nightly_alarms import Scenario, caught, false_alarms, odd_seed, skewed
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.nights import Configuration
from orchestrator.report.text.notes import words
from tests.analysis.nightly.made_up import CRASH, HIGH, NO_ENVIRONMENT, RESHUFFLED, SKIPPED, STEADY, configuration


def judged(before, after, metric="loss", **rules):
    return judge_night([configuration(**{metric: before})], [configuration(**{metric: after})], Rules(**rules))


def test_at_most_one_harmless_night_in_a_hundred_raises_an_alarm():
    assert false_alarms(Scenario("20 configurations of 5 seeds"), nights=1000) <= 0.01


def test_five_seed_deviations_in_one_configuration_are_caught_the_first_night():
    assert caught(Scenario("20 configurations of 5 seeds"), nights=200, shift=5) >= 0.9


@pytest.mark.parametrize("noise", [skewed, odd_seed])
def test_noise_that_is_far_from_normal_raises_no_more_alarms(noise):
    assert false_alarms(Scenario("", noise), nights=400) <= 0.01


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        pytest.param(STEADY, STEADY, "ok", id="the same numbers"),
        pytest.param(STEADY, RESHUFFLED, "ok", id="another random stream"),
        pytest.param(STEADY, HIGH, "regressed", id="worse"),
        pytest.param(HIGH, STEADY, "improved", id="better"),
        pytest.param(STEADY, [v + 0.005 for v in STEADY], "ok", id="exact, but under a seed deviation"),
        pytest.param(STEADY, [v + 0.03 for v in STEADY], "regressed", id="two deviations that every seed shares"),
        pytest.param(STEADY, [3.0, 50.0, 1e4, 1e9, 1e300], "regressed", id="an explosion"),
        pytest.param(STEADY, [*STEADY[:4], None], "regressed", id="one new NaN"),
        pytest.param([None, *STEADY[1:]], [*STEADY[:3], None, None], "ok", id="the odd NaN moves"),
        pytest.param([None, *STEADY[1:]], [None] * 5, "regressed", id="the odd NaN becomes the rule"),
        pytest.param([None, *STEADY[1:]], [*HIGH[:4], None], "regressed", id="a NaN hides no shift"),
        pytest.param([None] * 5, STEADY, "improved", id="no longer NaN"),
        pytest.param(STEADY, [*STEADY[:4], CRASH], "regressed", id="one new crash"),
        pytest.param([*STEADY[:4], CRASH], [*STEADY[:4], CRASH], "ok", id="a known crash"),
        pytest.param([CRASH] * 5, STEADY, "improved", id="no longer crashes"),
        pytest.param([0.5] * 5, [0.5000001] * 5, "ok", id="rounding, where seeds change nothing"),
        pytest.param([0.5] * 5, [0.7] * 5, "regressed", id="a shift, where seeds change nothing"),
        pytest.param([0.5], [0.5], "ok", id="one seed, unchanged"),
        pytest.param([0.5], [0.7], "broken", id="one seed can't be judged"),
        pytest.param(STEADY, [*HIGH, *HIGH], "regressed", id="more seeds than the baseline"),
    ],
)
def test_status(before, after, status):
    assert judged(before, after).status == status


def test_a_seed_that_fails_to_learn_is_a_warning_and_no_alarm():
    judgement = judged(STEADY, [*RESHUFFLED[:4], 2.3])
    assert judgement.status == "ok"
    assert "1 of 5 seeds" in words(judgement.warnings[0])


@pytest.mark.parametrize(
    ("metric", "better", "rising", "falling"),
    [
        ("val_accuracy", {}, "improved", "regressed"),
        ("wobble", {}, "regressed", "regressed"),
        ("wobble", {"wobble": "higher"}, "improved", "regressed"),
        ("anomaly_score", {"anomaly_score": "lower"}, "regressed", "improved"),
    ],
)
def test_which_way_is_better(metric, better, rising, falling):
    assert judged(STEADY, HIGH, metric, better=better).status == rising
    assert judged(HIGH, STEADY, metric, better=better).status == falling


def test_a_lower_training_loss_does_not_excuse_a_worse_test_metric():
    before, after = configuration(loss=HIGH, test_loss=STEADY), configuration(loss=STEADY, test_loss=HIGH)
    judgement = judge_night([before], [after], Rules())
    assert judgement.status == "regressed"
    assert [each.metric for each in judgement.regressions] == ["test_loss"]


def test_a_tolerance_widens_the_band_and_lets_one_seed_be_judged():
    assert judged(STEADY, HIGH, tolerance={"*": 0.3}).status == "ok"
    assert judged([0.5], [0.7], tolerance={"loss": 0.1}).status == "regressed"
    assert judged([0.5], [0.55], tolerance={"loss": 0.1}).status == "ok"


def test_costs_are_reported_and_gate_only_when_asked():
    def slower(factor, **rules):
        after = configuration(loss=STEADY, step_time=[factor * value for value in STEADY])
        return judge_night([configuration(loss=STEADY, step_time=STEADY)], [after], Rules(**rules))

    assert slower(2).status == "ok"
    assert [each.metric for each in slower(2).readings if each.verdict == "worse"] == ["step_time"]
    assert slower(2, gate=("step_time",)).status == "regressed"
    assert slower(2, gate=("step_time",), tolerance={"*": 10}).status == "regressed"
    assert slower(1.15, gate=("step_time",)).status == "ok"


def test_a_metric_that_vanished_is_not_fine_unless_the_matrix_dropped_it():
    before = configuration(loss=STEADY, accuracy=HIGH, fields={"named": ("accuracy",)})
    still_asked = judge_night([before], [configuration(loss=STEADY, fields={"named": ("accuracy",)})], Rules())
    assert still_asked.status == "broken"
    assert "accuracy" in words(still_asked.troubles[0].description)
    assert judge_night([before], [configuration(loss=STEADY)], Rules()).status == "ok"


@pytest.mark.parametrize(
    ("absent", "had_a_baseline", "status"),
    [
        (SKIPPED, True, "broken"),
        (SKIPPED, False, "ok"),
        (NO_ENVIRONMENT, True, "broken"),
        (NO_ENVIRONMENT, False, "broken"),
    ],
)
def test_a_configuration_that_had_no_chance_to_run(absent, had_a_baseline, status):
    cpu, cuda = (configuration({"backend": name}, loss=STEADY) for name in ("cpu", "cuda"))
    tonight = [cpu, Configuration(axes=cuda.axes, absent=absent)]
    assert judge_night([cpu, cuda] if had_a_baseline else [cpu], tonight, Rules()).status == status


def test_a_regression_outranks_a_skipped_configuration_and_both_are_reported():
    baseline = [configuration({"backend": name}, loss=STEADY) for name in ("cpu", "cuda")]
    tonight = [configuration({"backend": "cpu"}, loss=HIGH), Configuration(axes={"backend": "cuda"}, absent=SKIPPED)]
    judgement = judge_night(baseline, tonight, Rules())
    assert (judgement.status, [each.axes for each in judgement.troubles]) == ("regressed", [{"backend": "cuda"}])


def test_the_order_of_axes_does_not_matter():
    before, after = configuration({"a": "1", "b": "2"}, loss=STEADY), configuration({"b": "2", "a": "1"}, loss=HIGH)
    assert judge_night([before], [after], Rules()).status == "regressed"


seeds = st.lists(st.one_of(st.floats(), st.none(), st.just(CRASH)), min_size=1, max_size=5)


@given(st.lists(st.tuples(seeds, seeds), min_size=1, max_size=6))
def test_any_numbers_get_a_status_and_a_night_never_differs_from_itself(pairs):
    before, after = ([configuration({"n": str(n)}, loss=pair[side]) for n, pair in enumerate(pairs)] for side in (0, 1))
    readings = judge_night(before, after, Rules()).readings
    assert all(each.p is None or 0 <= each.p <= 1 for each in readings)
    assert all(each.tonight is None or math.isfinite(each.tonight) for each in readings)
    assert judge_night(before, before, Rules()).status not in ("regressed", "improved")


@given(st.floats(1e-6, 1e6))
def test_the_unit_of_a_metric_does_not_matter(scale):
    before, harmless, harmed = ([value * scale for value in values] for values in (STEADY, RESHUFFLED, HIGH))
    assert (judged(before, harmless).status, judged(before, harmed).status) == ("ok", "regressed")
