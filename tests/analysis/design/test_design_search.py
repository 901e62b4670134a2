import json
import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_grids import SEEDS, STEPS, World, searched
from orchestrator.analysis.design.concluding import judge_search
from orchestrator.analysis.metrics import BY_NAME, MetricRules
from orchestrator.records.runs import Curve
from orchestrator.report.text.notes import worded


def on(at, axes):
    return all(at[axis] == "1" for axis in axes)


def judged(world, table, log, metric=None, rules=BY_NAME):
    found = worded(judge_search(table, log, world.grid, len(SEEDS), metric, rules))
    json.dumps(found.to_dict(), allow_nan=False)
    return found


def outcome(world, rules=BY_NAME):
    sweeper, log = searched(world, rules=rules)
    return judged(world, sweeper.table, log, rules=rules), sweeper, log


class Altered(World):
    """With `alter` set, as a function of a run."""

    def run(self, at, seed):
        return self.alter(super().run(at, seed))


def altered(alter, **settings):
    world = Altered(**settings)
    object.__setattr__(world, "alter", alter)
    return world


CULPRITS = {
    "one": World(culprits=("c",), effect=lambda at: 5 * on(at, "c")),
    "late": World(culprits=("c",), effect=lambda at: 5 * on(at, "c"), onset=0.8),
    "from rounding": World(culprits=("f",), effect=lambda at: 5 * on(at, "f"), creeping=True, shared=1.0),
    "among copies": World(culprits=("c",), effect=lambda at: 5 * on(at, "c"), inert="abdef"),
    "one of four values": World(levels=(2, 4, 3, 2), culprits=("b",), effect=lambda at: 5 * (at["b"] == "2")),
    "from a release on": World(levels=(8, 2, 2), culprits=("a",), effect=lambda at: 5 * (int(at["a"]) > 4)),
    "opposite": World(culprits=("a", "d"), effect=lambda at: 5 * (on(at, "a") - on(at, "d"))),
    "either, not both": World(culprits=("b", "d"), effect=lambda at: 5 * (at["b"] != at["d"])),
    "off the corners": World(culprits=("a", "e"), effect=lambda at: 6 * (at["a"] > at["e"])),
    "three together": World(culprits=("a", "b", "c"), effect=lambda at: 30 * on(at, "abc")),
    "every axis": World(culprits=tuple("abcdef"), effect=lambda at: sum(6 * on(at, axis) for axis in at)),
    "crash": World(culprits=("e",), failure=lambda at, luck: "crash" if on(at, "e") else None),
    "crash of three": World(culprits=("a", "b", "c"), failure=lambda at, luck: "crash" if on(at, "abc") else None),
    "NaN": World(culprits=("e",), effect=lambda at: math.nan if on(at, "e") else 0),
    "explosion": World(culprits=("a", "e"), effect=lambda at: 1e30 * on(at, "e") + 8 * on(at, "a")),
    "beside a noisy culprit": World(
        culprits=("a", "e"),
        effect=lambda at: 200 * on(at, "e") + 8 * on(at, "a"),
        spread=lambda at: 1 + 30 * on(at, "e"),
    ),
    "beside a crash": World(
        culprits=("a", "e"),
        effect=lambda at: 8 * on(at, "a"),
        failure=lambda at, luck: "crash" if on(at, "e") else None,
    ),
    "with exclusions": World(culprits=("b",), effect=lambda at: 5 * on(at, "b"), allowed=lambda at: not on(at, "ab")),
}


@pytest.mark.parametrize("name", CULPRITS)
def test_the_culprits_are_named_and_never_cleared(name):
    world = CULPRITS[name]
    found, sweeper, _ = outcome(world)
    assert (found.verdict, found.culprits) == ("diverged", world.culprits)
    assert not set(found.search.cleared) & set(world.culprits)
    assert all(run.axes in world.grid for run in sweeper.runs.values())
    assert sum(term.share for term in found.ranking) + found.noise_share == pytest.approx(1)


@pytest.mark.parametrize(
    ("effect", "culprits", "part"),
    [
        (lambda at: 0, (), 0.1),
        (lambda at: 8 * on(at, "c"), ("c",), 0.1),
        (lambda at: 8 * on(at, "be"), ("b", "e"), 0.15),
    ],
)
def test_six_axes_take_a_small_part_of_the_grid_in_few_rounds(effect, culprits, part):
    results = [outcome(World(number=number, effect=effect)) for number in range(10)]
    assert [found.culprits for found, _, _ in results] == [culprits] * 10
    assert np.mean([len(sweeper.runs) for _, sweeper, _ in results]) <= part * 320
    assert np.mean([len(sweeper.rounds) for _, sweeper, _ in results]) <= 3
    assert {found.summary.fields.get("together", False) for found, _, _ in results} == {len(culprits) == 2}


def test_within_noise_says_what_was_never_tried_and_what_could_be_missed():
    found, sweeper, _ = outcome(World())
    tried = [run.axes for run in sweeper.runs.values()]
    assert found.verdict == "within-noise" and found.search.cleared == tuple("abcdef")
    assert list(found.search.untried) == [at for at in World().grid if at not in tried]
    assert f"{len(found.search.untried)} of the 64 combinations were never tried" in found.warnings[-1]
    assert 0.025 < found.detectable_effect < 0.1 and "could have been missed" in found.evidence
    assert sorted(term.term for term in found.ranking) == list("abcdef")


def test_axes_that_change_nothing_are_identical():
    assert outcome(World(inert="abcdef"))[0].verdict == "identical"
    assert outcome(World(inert="abcde"))[0].verdict == "within-noise"


def test_a_gap_that_only_the_screens_seeds_have_blames_nothing():
    def lucky(run):
        shift = 1.0 * (on(run.axes, "c") and int(run.seed) in SEEDS)
        return replace(run, curves={"loss": Curve(STEPS, run.curves["loss"].values + shift)})

    found, _, log = outcome(altered(lucky))
    assert found.culprits == () and log.confirmations[0].sides[0]["c"] != log.confirmations[0].sides[1]["c"]
    assert not {seed for each in log.confirmations for seed in each.seeds} & set(log.screen_seeds)


def test_axes_that_always_move_together_are_confounded():
    found = outcome(World(effect=lambda at: 8 * on(at, "a"), allowed=lambda at: at["a"] == at["b"]))[0]
    assert (found.verdict, found.culprits, found.confounded) == ("diverged", (), (("a", "b"),))
    assert not {"a", "b"} & set(found.search.cleared)


def test_a_value_that_cannot_be_installed_is_not_cleared_and_costs_the_rest_no_runs():
    found, sweeper, log = outcome(World(failure=lambda at, luck: "environment" if on(at, "a") else None))
    assert (found.search.cleared, found.search.not_cleared) == (tuple("bcdef"), ("a",))
    assert sum(not run.failure and int(run.seed) in log.screen_seeds for run in sweeper.runs.values()) >= 20
    assert {"runs-never-started", "axes-not-cleared"} <= {note.code for note in found.warnings}


def test_an_unfinished_search_clears_nothing():
    sweeper, log = searched(World())
    found = judged(World(), sweeper.table, replace(log, finished=False))
    assert (found.verdict, found.summary.code, found.search.cleared) == ("inconclusive", "search-unfinished", ())


@pytest.mark.parametrize("kept", [0, 1, 3, 9, 21])
def test_an_interrupted_search_can_be_judged(kept):
    sweeper, log = searched(CULPRITS["one"])
    table = replace(sweeper.table, runs=sweeper.table.runs[:kept])
    assert judged(CULPRITS["one"], table, replace(log, finished=False)).verdict == "inconclusive"


def test_a_metric_that_did_not_steer_the_search_is_not_cleared():
    def with_score(run):
        score = on(run.axes, "d") + 0.01 * run.curves["loss"].values[:1]
        return replace(run, curves=run.curves | {"score": Curve(STEPS[:1], score)})

    world = altered(with_score)
    assert outcome(world)[0].culprits == ("d",)
    found, sweeper, log = outcome(world, MetricRules(deciding="loss"))
    assert found.verdict == "within-noise"
    assert judged(world, sweeper.table, log, "score").verdict == "inconclusive"


def test_a_tolerance_is_the_yardstick():
    steady = World(shared=1.0, effect=lambda at: 0.4 * on(at, "b"))
    assert outcome(steady)[0].verdict == "within-noise"
    assert outcome(steady, MetricRules(tolerance={"*": 0.005}))[0].culprits == ("b",)
    assert outcome(CULPRITS["one"], MetricRules(tolerance={"*": 1.0}))[0].verdict == "within-noise"
    assert outcome(World(), MetricRules(tolerance={"*": 1e-5}))[0].verdict == "inconclusive"


@pytest.mark.parametrize(
    ("world", "code"),
    [
        (World(failure=lambda at, luck: "crash"), "every-run-failed"),
        (World(effect=lambda at: math.nan), "every-run-non-finite"),
        (altered(lambda run: replace(run, curves={})), "no-outcome-recorded"),
        (altered(lambda run: replace(run, curves=World().run(run.axes, 0).curves)), "seeds-changed-nothing"),
        (World(spread=lambda at: 1 + 30 * on(at, "c")), "level-unsteady"),
    ],
)
def test_runs_that_cannot_say_are_not_cleared(world, code):
    found = outcome(world)[0]
    assert (found.verdict, found.summary.code, found.search.cleared) == ("inconclusive", code, ())


def test_costs_are_ranked_from_the_screen():
    def timed(run):
        time = 1 + on(run.axes, "a") + 0.3 * on(run.axes, "b") + 0.01 * run.curves["loss"].values
        return replace(run, curves=run.curves | {"step_time": Curve(STEPS, time)})

    found = outcome(altered(timed))[0]
    assert found.verdict == "within-noise" and found.costs[0].culprits == ("a", "b")
