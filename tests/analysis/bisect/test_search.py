"""The whole search, against a simulated lab."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.bisect_simulation import simulate
from benchmarks.simulated_lab import SimulatedLab, all_at, package
from orchestrator.analysis.bisect.ends import Criteria
from orchestrator.analysis.bisect.lab import Stuck
from orchestrator.analysis.bisect.search import search
from orchestrator.report.text.notes import worded

A, B, C = package(3), package(17), package(31)


def bisect(lab, good=0, bad=10, packages=40):
    return worded(search(lab, all_at(good, packages), all_at(bad, packages), Criteria())[0])


def claims(result):
    return {c.name: (int(c.last_good), int(c.first_bad)) for c in result.culprits}


def from_release(name, release, gap=30):
    return lambda versions, seed: gap * (versions[name] >= release)


@settings(max_examples=30)
@given(
    st.dictionaries(st.integers(0, 11), st.integers(1, 10), min_size=1, max_size=3), st.booleans(), st.integers(1, 6)
)
def test_causes_are_found_whether_they_act_together_or_apart(planted, together, slots):
    planted = {package(number): release for number, release in planted.items()}
    combine = all if together else any
    lab = SimulatedLab(shift=lambda v, _: 40 * combine(v[n] >= r for n, r in planted.items()), slots=slots)
    result, boundaries = search(lab, all_at(0, 12), all_at(10, 12), Criteria())
    assert claims(result) == {name: (release - 1, release) for name, release in planted.items()}
    assert result.mended
    assert {len(c.together_with) for c in result.culprits} == {len(planted) - 1 if together else 0}
    assert all({boundary.good, boundary.bad} <= lab.ran for boundary in boundaries)


@settings(max_examples=30)
@given(st.lists(st.sampled_from("gbx"), min_size=9, max_size=9))
def test_a_fault_that_comes_and_goes_gets_only_a_tested_boundary(middle):
    kinds = ["g", *middle, "b"]
    lab = SimulatedLab(
        shift=lambda v, _: 40 * (kinds[v[A]] == "b"), crash=lambda v: "ImportError: no" * (kinds[v[A]] == "x")
    )
    result = bisect(lab, packages=6)
    (culprit,) = result.culprits
    low, high = claims(result)[A]
    assert "".join(kinds[low : high + 1]) == "g" + "x" * (high - low - 1) + "b"
    assert culprit.untested == tuple(map(str, range(low + 1, high)))


@pytest.mark.parametrize("shares", [(20, 20), (12, 28), (28, 12), (55, 8), (15, 15, 15)])
def test_separate_causes_that_add_up_are_each_found(shares):
    planted = dict(zip((A, B, C), shares, strict=False))
    result = bisect(SimulatedLab(shift=lambda v, _: sum(gap * (v[name] >= 4) for name, gap in planted.items())))
    assert claims(result) == dict.fromkeys(planted, (3, 4))
    assert result.mended


def test_a_package_that_worsens_twice_says_that_one_release_is_not_all_of_it():
    result = bisect(SimulatedLab(shift=lambda v, _: 25 * (v[A] >= 3) + 35 * (v[A] >= 7)), packages=6)
    assert claims(result) in ({A: (2, 3)}, {A: (6, 7)})
    assert "makes only about" in result.warnings[0]


def test_a_change_that_only_helps_is_no_second_cause():
    result = bisect(SimulatedLab(shift=lambda v, _: 60 * (v[A] >= 4) - 8 * (v[B] >= 2)))
    assert claims(result) == {A: (3, 4)}
    assert result.mended


def test_the_older_side_may_be_the_bad_one():
    result = bisect(SimulatedLab(shift=lambda v, _: 30 * (v[B] < 6), newest_release=12), good=10, bad=0)
    assert claims(result) == {B: (6, 5)}
    assert (result.culprits[0].newest, result.culprits[0].newest_outcome) == ("12", "good")


@pytest.mark.parametrize(("mended_in", "outcome"), [(13, "good"), (99, "bad")])
def test_the_newest_release_that_runs_is_tried(mended_in, outcome):
    lab = SimulatedLab(
        shift=lambda v, _: 30 * (4 <= v[A] < mended_in), crash=lambda v: "SyntaxError" * (v[A] == 15), newest_release=15
    )
    (culprit,) = bisect(lab).culprits
    assert (culprit.newest, culprit.newest_outcome) == ("14", outcome)


def test_ends_that_only_use_other_random_numbers_are_no_difference():
    assert bisect(SimulatedLab(shift=lambda v, _: 0)).verdict == "no-difference"


@pytest.mark.parametrize(("gap", "verdict"), [(0, "no-difference"), (1, "inconclusive"), (40, "found")])
def test_seeds_that_change_nothing_are_not_multiplied(gap, verdict):
    class Deaf(SimulatedLab):
        def run(self, wanted, part=1.0):
            return super().run([(point, 0) for point, _ in wanted])

    result = bisect(Deaf(shift=from_release(A, 4, gap), stream=lambda v: 0), packages=6)
    assert result.verdict == verdict
    assert max(trial.seeds for trial in result.trials) == 3
    assert "seeds changed nothing" in result.warnings[0]


def test_where_the_fault_is_a_crash_another_crash_is_skipped():
    def crash(versions):
        if versions[A] in (5, 6):
            return "TypeError: 'NoneType' object is not callable"
        return "TypeError: __init__() got an unexpected keyword argument 'verbose'" * (versions[A] >= 7)

    result = bisect(SimulatedLab(shift=lambda v, _: 0, crash=crash))
    assert claims(result) == {A: (4, 7)}
    assert result.culprits[0].untested == ("5", "6")


def test_a_crash_may_hide_a_quiet_cause():
    lab = SimulatedLab(shift=from_release(B, 2), crash=lambda v: "KeyError: 'x'" * (v[A] >= 9))
    assert claims(bisect(lab)) == {A: (8, 9), B: (1, 2)}


def test_a_nan_in_only_some_seeds_is_found():
    lab = SimulatedLab(shift=lambda v, seed: math.nan if v[B] >= 6 and seed % 4 else 0)
    assert claims(bisect(lab)) == {B: (5, 6)}


@pytest.mark.parametrize("crash", [lambda v: "OSError: no data", lambda v: "OSError: no data" * (v[A] == 0)])
def test_a_good_end_that_fails_is_no_answer(crash):
    result = bisect(SimulatedLab(shift=lambda v, _: 0, crash=crash))
    assert (result.verdict, result.culprits) == ("inconclusive", ())
    assert "OSError: no data" in result.summary


def test_a_first_difference_spares_most_full_runs():
    lab = SimulatedLab(shift=from_release(B, 6), first_steps=lambda v: v[B] >= 6, stream=lambda v: 0)
    assert claims(bisect(lab)) == {B: (5, 6)}
    assert lab.full_runs <= 12


@pytest.mark.parametrize("seen_first", [lambda v: v[A] >= 2, lambda v: v[B] >= 2, lambda v: v[A] >= 2 or -(v[B] >= 6)])
def test_an_innocent_first_difference_does_not_survive_the_proof(seen_first):
    lab = SimulatedLab(shift=from_release(B, 6), first_steps=seen_first)
    assert claims(bisect(lab)) == {B: (5, 6)}
    assert lab.glances


def test_a_package_is_not_blamed_for_what_it_drags_along():
    lab = SimulatedLab(shift=from_release(C, 6), needs=lambda v: {C: 10} if v.get(A) == 10 else {})
    assert claims(bisect(lab)) == {C: (5, 6)}


def test_packages_that_require_each_other_move_as_a_group():
    def needs(versions):
        return {other: versions[name] for name, other in ((A, C), (C, A)) if name in versions}

    result = bisect(SimulatedLab(shift=from_release(C, 6), needs=needs))
    assert claims(result) == {C: (5, 6)}
    assert [(c.name, c.good, c.bad) for c in result.culprits[0].moved_with] == [(A, "5", "6")]


def test_a_release_is_not_blamed_for_being_the_first_that_needs_the_true_cause():
    def needs(versions):
        return {C: 10} if versions.get(A, 0) >= 7 else {A: 10} if versions.get(C) == 10 and A not in versions else {}

    assert claims(bisect(SimulatedLab(shift=from_release(C, 6), needs=needs, crash=apart))) == {C: (5, 6)}


def apart(versions):
    return "ImportError: ABI" * ((versions[A], versions[C]) in ((10, 0), (0, 10)))


def test_a_change_that_the_culprit_only_needs_in_order_to_run_is_no_culprit():
    lab = SimulatedLab(shift=from_release(A, 6), crash=lambda v: "ImportError: ABI" * (v[A] >= 6 and v[C] < 5))
    assert claims(bisect(lab)) == {A: (5, 6)}


def test_a_search_that_runs_out_of_time_gives_its_suspects_and_no_culprit():
    class Hurried(SimulatedLab):
        def run(self, wanted):
            if self.full_runs >= 9:
                raise Stuck("out-of-time")
            return super().run(wanted)

    result = bisect(Hurried(shift=from_release(B, 6), stream=lambda v: 0))
    assert (result.verdict, result.summary, result.culprits) == ("inconclusive", "The time budget ran out.", ())
    assert B in [change.name for change in result.suspects]
    assert len(result.suspects) < 40


def test_at_five_seed_deviations_the_exact_release_is_found():
    rates = simulate(5, 200)
    assert rates.exact >= 0.95
    assert rates.wrong <= 0.02


def test_with_no_fault_a_culprit_is_rarely_claimed():
    assert simulate(0, 200).wrong <= 0.02


@pytest.mark.parametrize("metric", ["step_time", "host_memory"])
def test_a_cost_is_searched_by_its_own_values_and_not_by_the_first_difference(metric):
    lab = SimulatedLab(shift=from_release(B, 6), first_steps=lambda v: v[A] >= 2, metric=metric)
    result, _ = search(lab, all_at(0, 40), all_at(10, 40), Criteria(metric=metric))
    assert (claims(result), result.mended, lab.glances) == ({B: (5, 6)}, True, 0)


def test_a_cost_within_its_tolerance_is_no_difference():
    lab = SimulatedLab(shift=from_release(B, 6, 8), metric="step_time")
    criteria = Criteria(metric="step_time", tolerance={"step_time": 15})
    assert search(lab, all_at(0, 40), all_at(10, 40), criteria)[0].verdict == "no-difference"
