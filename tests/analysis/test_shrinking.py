import math

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.shrinking.line import search_line
from orchestrator.analysis.shrinking.subsets import Shrinker

widths = st.integers(1, 9)


def judging(outcomes, asked):
    def judge(places):
        asked.extend(places)
        return [outcomes[place] for place in places]

    return judge


@given(st.lists(st.sampled_from(["good", "bad", "untestable", "unclear"]), max_size=28), widths)
def test_any_line_gives_a_tested_good_and_bad_with_nothing_testable_between(middle, width):
    outcomes, asked = ["good", *middle, "bad"], []
    low, high = search_line(len(outcomes), judging(outcomes, asked), width=width)
    assert (outcomes[low], outcomes[high]) == ("good", "bad")
    assert set(outcomes[low + 1 : high]) <= {"untestable", "unclear"}
    assert set(range(low, high + 1)) <= {0, *asked, len(outcomes) - 1}
    assert len(asked) == len(set(asked))


@given(st.integers(1, 2000), st.integers(1, 2000), widths)
def test_a_clean_line_takes_a_logarithmic_number_of_rounds(good, bad, width):
    rounds = []

    def judge(places):
        rounds.append(places)
        return ["bad" if place >= good else "good" for place in places]

    assert search_line(good + bad, judge, width=width) == (good - 1, good)
    assert len(rounds) <= math.ceil(math.log(good + bad - 1, width + 1) + 1e-9)
    assert all(len(places) <= width for places in rounds)


def test_a_long_broken_stretch_is_bounded_on_both_sides_without_trying_all_of_it():
    outcomes, asked = ["good"] * 200 + ["untestable"] * 300 + ["bad"] * 100, []
    assert search_line(len(outcomes), judging(outcomes, asked)) == (199, 500)
    assert len(asked) < 50


@given(
    st.integers(1, 60).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=4)))
)
def test_changes_that_act_together_are_found_exactly(case):
    count, cause = case
    asked = set()

    def judge(sets):
        asked.update(map(frozenset, sets))
        return [cause <= set(names) for names in sets]

    assert set(Shrinker(judge).shrink(range(count))) == cause
    assert len(asked) <= len(cause) * (math.ceil(math.log2(count)) + 3)


@given(st.integers(2, 30), st.randoms(use_true_random=False), widths)
def test_whatever_the_outcomes_the_set_is_bad_and_needs_each_member(count, chance, width):
    outcomes = {frozenset(): False, frozenset(range(count)): True}

    def outcome(names):
        return outcomes.setdefault(frozenset(names), chance.choice([False, True, None]))

    found = Shrinker(lambda sets: [outcome(names) for names in sets], width=width).shrink(range(count))
    assert outcome(found)
    assert not any(outcome(set(found) - {member}) for member in found)


@given(st.integers(2, 500), st.randoms(use_true_random=False), st.integers(1, 3))
def test_one_cause_takes_at_most_twice_the_logarithm_and_two_more(count, chance, width):
    cause = chance.randrange(count)
    shrinker = Shrinker(lambda sets: [cause in names for names in sets], width=width)
    assert shrinker.shrink(range(count)) == [cause]
    assert len(shrinker.tried) <= 2 * math.log2(count) + 2


@given(st.lists(st.integers(0, 99), min_size=2, max_size=4, unique=True), widths)
def test_a_cause_is_found_among_changes_that_crash_whatever_they_are_tried_with(places, width):
    cause, *broken = places
    shrinker = Shrinker(lambda sets: [None if set(broken) & set(each) else cause in each for each in sets], width=width)
    assert shrinker.shrink(shrinker.runnable(range(100), (), most=50)) == [cause]


@given(st.lists(st.integers(0, 29), min_size=3, max_size=3, unique=True), widths)
def test_two_changes_that_crash_without_each_other_are_no_part_of_the_cause(places, width):
    cause, one, other = places
    shrinker = Shrinker(lambda sets: [None if (one in s) != (other in s) else cause in s for s in sets], width=width)
    assert shrinker.shrink(range(30)) == [cause]
