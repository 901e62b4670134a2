"""The shortcut along the first difference: what it saves, and that a false lead doesn't survive its proof."""

from dataclasses import replace

import pytest

from benchmarks.bisect_simulation import simulate
from benchmarks.simulated_lab import SimulatedLab
from orchestrator.analysis.bisect.lab import Stuck
from tests.analysis.bisect.test_search import A, B, C, bisect, claims, from_release


def plain_fault(**changes):
    def is_there(versions):
        return versions[B] >= 6

    lab = SimulatedLab(shift=from_release(B, 6, 60), first_steps=is_there, stream=is_there, onset=0.2)
    return replace(lab, **changes)


def stages(result):
    return [(trial.stage, trial.outcome) for trial in result.trials if not trial.quick]


def test_a_plain_fault_takes_five_full_runs():
    lab = plain_fault()
    result = bisect(lab)
    assert (claims(result), result.mended, result.culprits[0].newest_outcome) == ({B: (5, 6)}, True, "bad")
    assert (lab.full_runs, lab.spent < 6) == (5, True)
    assert stages(result) == [
        *(("ends", "good"), ("ends", "bad")),
        *(("proof", "good"), ("proof", "bad"), ("put back", "good"), ("newest", "bad")),
    ]
    assert result.evidence.endswith("A third seed went the same way, and was stopped after 20% of a run.")


def test_ends_that_separate_late_are_run_in_full():
    lab = plain_fault(onset=0.9)
    result = bisect(lab)
    assert claims(result) == {B: (5, 6)}
    assert "(3 seeds each)" in result.evidence
    assert lab.spent - lab.full_runs < 0.1


def test_a_newest_release_that_keeps_the_first_difference_and_loses_the_fault_is_good():
    lab = plain_fault(shift=lambda v, _: 60 * (6 <= v[B] < 12), newest_release=12)
    (culprit,) = bisect(lab).culprits
    assert (culprit.newest, culprit.newest_outcome) == ("12", "good")


def test_a_seed_that_fails_to_learn_by_chance_is_no_fault():
    lab = plain_fault(shift=lambda v, seed: 60 * (v[B] >= 6 and seed < 2) + 60 * (v[B] < 6 and seed in (3, 4)))
    assert bisect(lab).culprits == ()


@pytest.mark.parametrize("harmless", [lambda v: v[A] >= 2, lambda v: v[B] >= 2, lambda v: v[B] >= 9])
def test_a_harmless_first_difference_is_not_blamed(harmless):
    assert claims(bisect(plain_fault(first_steps=harmless, stream=harmless))) == {B: (5, 6)}


@pytest.mark.parametrize("stream", [lambda v: 0, lambda v: tuple(v.values())])
def test_a_small_late_cause_is_found_beside_the_plain_one(stream):
    result = bisect(plain_fault(late_shift=lambda v: 6 * (v[A] >= 3), stream=stream))
    assert (claims(result), result.mended) == ({B: (5, 6), A: (2, 3)}, True)


def test_a_pair_is_proved_member_by_member():
    def both(versions):
        return versions[A] >= 3 and versions[B] >= 6

    lab = plain_fault(shift=lambda v, _: 60 * both(v), first_steps=both, stream=both)
    assert claims(bisect(lab)) == {A: (2, 3), B: (5, 6)}
    assert lab.full_runs == 7


def test_a_package_is_not_blamed_for_the_late_fault_of_one_that_it_drags_along():
    lab = plain_fault(shift=from_release(C, 4, 60), needs=lambda v: {C: 10} if v.get(B, 0) >= 6 else {})
    assert claims(bisect(lab)) == {C: (3, 4)}


def test_releases_that_take_neither_side_are_run_in_full():
    lab = plain_fault(first_steps=lambda v: v[B], stream=lambda v: 0)
    assert claims(bisect(lab)) == {B: (5, 6)}


def test_a_boundary_that_there_was_no_time_to_prove_is_only_a_suspect():
    class Hurried(SimulatedLab):
        def run(self, wanted, part=1.0):
            if self.full_runs >= 3:
                raise Stuck("out-of-time")
            return super().run(wanted, part)

    result = bisect(Hurried(**vars(plain_fault())))
    assert (result.verdict, result.culprits) == ("inconclusive", ())
    assert [(change.name, change.good, change.bad) for change in result.suspects] == [(B, "5", "6")]


@pytest.mark.parametrize(
    "kind", ["A harmless first difference, and a late fault", "The same, and 1 seed in 5 fails to learn"]
)
def test_a_harmless_first_difference_misleads_it_no_more_often_than_the_long_way(kind):
    assert simulate(0, 25, kind).wrong <= simulate(0, 25, kind, shortcut=False).wrong <= 0.1
