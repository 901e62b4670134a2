"""The verdict on small made-up sweeps whose answer is known."""

import json
import zlib
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.metrics import MetricRules, direction, final_value, is_cost, is_outcome
from orchestrator.analysis.verdict import judging
from orchestrator.analysis.verdict.sequential import judge_sequentially, looks
from orchestrator.errors import InputError
from orchestrator.records.plain import encode
from orchestrator.records.runs import Curve, Run, Table
from orchestrator.report.text.notes import worded
from orchestrator.report.text.rankings import metric_lines

STEPS = np.arange(100)


def noise(*key, size=None):
    return np.random.default_rng(zlib.crc32(repr(key).encode())).normal(size=size)


def curve(values):
    values = np.atleast_1d(np.asarray(values, dtype=float))
    return Curve(np.arange(len(values)), values)


def grid(**levels):
    return [dict(zip(levels, values, strict=True)) for values in product(*levels.values())]


def sweep(configurations, outcome, seeds=5, repeats=1):
    """`outcome(at, seed)` gives the loss, a mapping of metrics, a failure's name, or None for no run."""
    runs = []
    for at, seed, repeat in product(configurations, range(seeds), range(repeats)):
        result = outcome(at, seed)
        if result is not None:
            failure = result if isinstance(result, str) else None
            metrics = {} if failure else result if isinstance(result, dict) else {"loss": result}
            curves = {name: curve(values) for name, values in metrics.items()}
            runs.append(Run(id=str(len(runs)), axes=at, seed=str(seed), repeat=repeat, curves=curves, failure=failure))
    return Table(tuple(runs), tuple(dict.fromkeys(axis for at in configurations for axis in at)))


def usual(seed, *stream):
    return 1 + 0.01 * noise(seed, *stream)


def judge(table, **options):
    findings = worded(judging.judge(table, **options))
    json.dumps(encode(findings))  # as the store does: no NumPy scalar may hide in a note
    return findings


def answer(table, **options):
    findings = judge(table, **options)
    return findings.verdict, sorted(findings.culprits)


A, AB, ABC = grid(a="01"), grid(a="01", b="01"), grid(a="01", b="01", c="01")


def test_the_first_two_lines_give_the_answer_and_its_numbers():
    findings = judge(sweep(AB, lambda at, seed: 0.5 + 0.01 * (seed - 2) + 0.25 * int(at["b"])))
    assert findings.summary == "b changes loss by more than seeds do."
    assert findings.evidence == (
        "Final loss is 0.75 with b=1, against 0.5 with b=0: a gap of 0.25, or 16 seed deviations (5 seeds)."
    )
    assert findings.ranking[0].levels == pytest.approx({"0": 0.5, "1": 0.75})
    assert findings.ranking[0].odd_level == "1"
    assert findings.seed_deviation == pytest.approx(np.std([0, 0.01, 0.02, 0.03, 0.04], ddof=1))


@pytest.mark.parametrize("rounding", [0, 1e-5])
def test_copies_and_near_copies_add_no_evidence(rounding):
    def outcome(at, seed):
        return usual(seed, at["a"]) + 0.012 * int(at["a"]) + rounding * noise(at, seed)

    alone = judge(sweep(A, outcome))
    copied = judge(sweep(grid(a="01", b="0123", c="012"), outcome, repeats=2))
    assert copied.ranking[0].adjusted_p == pytest.approx(alone.ranking[0].adjusted_p, rel=0.02)
    assert copied.verdict == alone.verdict


def test_identical_needs_the_same_bits_but_not_the_same_cost():
    table = sweep(A, lambda at, seed: {"loss": usual(seed), "step_time": (1 + int(at["a"])) * usual(seed, at)})
    findings = judge(table)
    assert (findings.verdict, findings.costs[0].culprits) == ("identical", ("a",))
    other_parameters = Table(tuple(replace(run, bits=run.axes["a"]) for run in table.runs), table.axes)
    assert judge(other_parameters).verdict == "within-noise"


def test_diagnostics_alone_are_no_divergence():
    table = sweep(
        A, lambda at, seed: {"loss": usual(seed), "grad_norm": usual(seed) + int(at["a"]), "lr": int(at["a"])}
    )
    assert answer(table) == ("within-noise", [])
    assert answer(table, metric="grad_norm") == ("diverged", ["a"])
    with pytest.raises(InputError, match="Did you mean 'loss'"):
        judge(table, metric="los")


def test_a_steady_shift_counts_only_against_a_tolerance():
    table = sweep(A, lambda at, seed: usual(seed) + 0.002 * int(at["a"]))
    assert answer(table) == ("within-noise", [])
    assert answer(table, rules=MetricRules(tolerance={"loss": 0.001})) == ("diverged", ["a"])
    large = sweep(A, lambda at, seed: usual(seed, at) + 0.2 * int(at["a"]))
    assert answer(large, rules=MetricRules(tolerance={"*": 0.5})) == ("within-noise", [])


@pytest.mark.parametrize(("way", "worse"), [("higher", "0"), ("lower", "1")])
@pytest.mark.parametrize("metric", ["anomaly_score", "loss", "survival_time"])
def test_better_says_which_level_is_the_worse(metric, way, worse):
    table = sweep(A, lambda at, seed: {metric: usual(seed, at) + int(at["a"])})
    findings = judge(table, rules=MetricRules(better={metric: way}))
    assert (findings.culprits, findings.ranking[0].odd_level, findings.costs) == (("a",), worse, ())
    assert f"with a={worse}, against" in findings.evidence


def test_one_description_of_a_metric():
    rules = MetricRules(tolerance={"*": 0.5, "epoch_time": 2}, better={"margin": "higher", "step_time": "lower"})
    values = curve([1, 2, 9, 2, 3])
    described = {
        metric.name: (metric.kind, metric.direction, metric.tolerance, metric.value(values))
        for metric in map(rules.describe, ["margin", "lr", "step_time", "epoch_time", "gpu_mem"])
    }
    assert described == {
        "margin": ("outcome", 1, 0.5, 3),
        "lr": ("diagnostic", 0, 0.5, 3),
        "step_time": ("cost", -1, None, 2),
        "epoch_time": ("cost", -1, 2, 2),
        "gpu_mem": ("cost", -1, None, 9),
    }


def test_within_noise_says_what_it_could_have_missed():
    few, many = (judge(sweep(A, lambda at, seed: usual(seed, at), seeds=seeds)) for seeds in (4, 30))
    assert few.verdict == many.verdict == "within-noise"
    assert few.detectable_effect > 1.5 * many.detectable_effect > 0
    assert f"an effect under {few.detectable_effect:.2g} could have been missed" in few.evidence


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(("bad", "aspect"), [("crash", "failure"), (np.nan, "non-finite"), (np.inf, "non-finite")])
def test_a_level_that_always_breaks_is_the_culprit(seeds, bad, aspect):
    findings = judge(sweep(ABC, lambda at, seed: bad if at["b"] == "1" else usual(seed), seeds))
    assert (findings.verdict, findings.culprits, findings.aspect) == ("diverged", ("b",), aspect)
    assert f"{4 * seeds} of {4 * seeds} runs" in findings.evidence


def test_a_crash_that_needs_two_axes_blames_both():
    table = sweep(ABC, lambda at, seed: "out-of-memory" if at["a"] == at["c"] == "1" else usual(seed), seeds=3)
    assert judge(table).summary == "a and c together decide whether runs run out of memory."


def test_a_level_that_crashes_some_seeds_and_turns_the_rest_to_nan():
    findings = judge(sweep(A, lambda at, seed: usual(seed) if at["a"] == "0" else "crash" if seed % 2 else np.nan, 4))
    assert (findings.summary, findings.warnings) == ("a decides whether runs fail or end non-finite.", ())


def test_one_crash_is_a_warning_and_no_culprit():
    findings = judge(sweep(A, lambda at, seed: "crash" if (at["a"], seed) == ("1", 2) else usual(seed)))
    assert findings.verdict == "within-noise"
    assert "1 of 10 runs failed" in findings.warnings[0]


@pytest.mark.parametrize(
    ("outcome", "why"),
    [
        (lambda at, seed: "crash", "every run failed"),
        (lambda at, seed: np.nan, "NaN or infinite in every run"),
        (lambda at, seed: "environment", "no run got as far"),
        (lambda at, seed: {"step_time": usual(seed)}, "no run recorded an outcome"),
        (lambda at, seed: "environment" if at["a"] == "1" else usual(seed), "only one configuration"),
        (lambda at, seed: {} if at["a"] == "1" else usual(seed), "no run with a=1"),
        (lambda at, seed: [3, 2, 1], "the seeds changed nothing"),
        (lambda at, seed: [3, 2, 1 + 0.05 * int(at["a"])], "the seeds changed nothing"),
    ],
)
def test_nothing_is_cleared_without_a_comparison(outcome, why):
    findings = judge(sweep(A, outcome))
    assert findings.verdict == "inconclusive"
    assert why in findings.summary
    assert findings.next_steps


def test_an_environment_that_fails_to_install_is_missing_data():
    findings = judge(sweep(grid(a="012"), lambda at, seed: "environment" if at["a"] == "2" else usual(seed)))
    assert findings.verdict == "identical"
    assert "says nothing of a=2" in findings.warnings[0]


def test_a_huge_gap_with_dead_seeds_diverges_with_a_warning():
    findings = judge(sweep(AB, lambda at, seed: [3, 2, 1 + int(at["a"])]))
    assert findings.culprits == ("a",)
    assert "seeds changed nothing" in findings.warnings[0]


def test_rounding_between_runs_that_are_both_stuck_is_no_divergence():
    table = sweep(A, lambda at, seed: [usual(seed), 0.693147 + 6e-8 * int(at["a"])])
    assert answer(table) == ("within-noise", [])


def test_one_seed_shows_the_gap_and_asks_for_more():
    findings = judge(sweep(A, lambda at, seed: 1 + int(at["a"]), seeds=1, repeats=3))
    assert (findings.verdict, findings.next_steps[0].seeds, findings.reproducible) == ("inconclusive", 5, True)
    assert "a gap of 1," in findings.evidence
    assert findings.ranking[0].p is None


def test_repeats_of_one_configuration():
    table = sweep(grid(a="0"), lambda at, seed: usual(seed), repeats=2)
    assert (judge(table).verdict, judge(table).reproducible) == ("identical", True)
    drifted = [replace(run, curves={"loss": curve(usual(run.seed) + 1e-7 * run.repeat)}) for run in table.runs]
    findings = judge(Table(tuple(drifted), table.axes))
    assert (findings.verdict, findings.reproducible, findings.ranking) == ("within-noise", False, ())


@pytest.mark.parametrize("seeds", [3, 5])
def test_one_side_stuck_at_chance_and_one_seed_late(seeds):
    def outcome(at, seed):
        return 0.693 if at["b"] == "1" else [0.43, 0.55, 0.45, 0.44, 0.46][seed] + 0.004 * noise(at, seed)

    assert answer(sweep(AB, outcome, seeds)) == ("diverged", ["b"])


def test_a_loss_that_explodes_by_a_different_order_for_each_seed():
    table = sweep(AB, lambda at, seed: 10.0 ** [3, 8, 5, 4, 12][seed] if at["a"] == "1" else usual(seed, at))
    assert answer(table) == ("diverged", ["a"])


@pytest.mark.parametrize(("metric", "failed"), [("loss", 3.0), ("loss", 1.35), ("accuracy", 0.1), ("margin", 0.1)])
def test_a_seed_that_fails_everywhere_does_not_hide_a_gap(metric, failed):
    def table(shift, seeds):
        return sweep(
            A, lambda at, seed: {metric: failed if seed % 3 == 2 else usual(seed, at) + shift * int(at["a"])}, seeds
        )

    findings = judge(table(0.1, 6))
    assert (findings.culprits, findings.aspect) == (("a",), "learners")
    assert findings.evidence.startswith(f"8 of 12 runs learn. Of these: Final {metric} is ")
    assert answer(table(0, 6)) == ("within-noise", [])
    assert judge(table(0.2, 3)).verdict != "within-noise"


def spiky(at, seed, height, shape):
    values = 0.02 * noise(at, seed, size=400) + usual(seed, at) + np.exp(-np.arange(400) / 30)
    for start in (100 + 7 * seed, 220 - 5 * seed):
        values[start : start + len(shape)] += height * np.array(shape)
    return values


@pytest.mark.parametrize("shape", [[1], 0.7 ** np.arange(12)], ids=["one step", "recovering"])
@pytest.mark.parametrize(("metric", "sign"), [("loss", 1), ("reward", -1)])
def test_spikes_on_one_side(shape, metric, sign):
    findings = judge(sweep(AB, lambda at, seed: {metric: sign * spiky(at, seed, int(at["a"]), shape)}))
    assert (findings.summary, findings.separation_step) == (f"a decides how much {metric} spikes.", 100)
    assert "10 of 10 runs with a=1 (20 spikes" in findings.evidence and "0 of 10 runs with a=0." in findings.evidence
    assert answer(sweep(AB, lambda at, seed: {metric: sign * spiky(at, seed, 1, shape)})) == ("within-noise", [])


def test_a_wider_spread_around_the_same_mean():
    def outcome(at, seed):
        return 1 + (-1) ** seed * abs(noise(seed // 2, at)) * (0.1 if at["a"] == "1" else 0.01)

    assert judge(sweep(A, outcome, 20)).summary == "a changes how far apart seeds end in loss."
    assert judge(sweep(A, outcome, 6)).verdict != "within-noise"
    assert answer(sweep(A, outcome, 20), rules=MetricRules(tolerance={"*": 0.5})) == ("within-noise", [])


def test_the_users_own_metric_comes_first_and_leads_where_it_differs():
    def table(shift):
        return sweep(
            A, lambda at, seed: {"loss": usual(seed, at) + int(at["a"]), "return": usual(seed) + shift * int(at["a"])}
        )

    rules = MetricRules(own=("return",))
    assert judge(table(0.1), rules=rules).summary == "a changes return by more than seeds do."
    lines = metric_lines(judge(table(0), rules=rules))
    assert [line.partition(".")[0] for line in lines] == ["return: within-noise", "loss: diverged by a"]
    assert answer(table(0), rules=rules, metric="return") == ("within-noise", [])


@pytest.mark.parametrize("fault", [lambda a, b: a & b, lambda a, b: a ^ b], ids=["and", "xor"])
def test_two_axes_that_act_together(fault):
    table = sweep(ABC, lambda at, seed: usual(seed, at["a"]) + 0.2 * fault(int(at["a"]), int(at["c"])))
    assert answer(table) == ("diverged", ["a", "c"])


@pytest.mark.parametrize(("shifted", "odd"), [("2", "2"), ("0", "0"), ("23", None)])
def test_the_odd_level(shifted, odd):
    findings = judge(sweep(grid(a="0123"), lambda at, seed: usual(seed, at) + 0.2 * (at["a"] in shifted)))
    assert (findings.culprits, findings.ranking[0].odd_level) == (("a",), odd)


@pytest.mark.parametrize("cpu", [{"backend": "cpu", "precision": "fp32"}, {"backend": "cpu"}], ids=["nested", "unset"])
def test_an_axis_that_exists_on_one_backend_only(cpu):
    cells = [cpu, *grid(backend=["cuda"], precision=["fp32", "tf32"])]
    findings = judge(sweep(cells, lambda at, seed: usual(seed, at) + 0.2 * (at.get("precision") == "tf32")))
    assert findings.culprits == ("precision",)
    assert findings.ranking[0].share > 0.95


def test_one_at_a_time():
    base = dict.fromkeys("abcde", "0")
    cells = [base, *({**base, axis: "1"} for axis in base)]
    findings = judge(sweep(cells, lambda at, seed: usual(seed, at) + 0.1 * int(at["d"])))
    assert findings.culprits == ("d",)
    assert findings.ranking[0].effect == pytest.approx(0.1, abs=0.02)


def test_a_sampled_design_does_not_pin_an_interaction_on_an_inert_axis():
    cells = grid(**dict.fromkeys("abcde", "01"))
    named = []
    for number in range(12):
        sampled = [cells[index] for index in np.random.default_rng(number).permutation(32)[:14]]
        named.append(answer(sweep(sampled, lambda at, seed: usual(seed) + 0.2 * (at["a"] == at["b"] == "1")))[1])
    assert all(set(culprits) <= {"a", "b"} for culprits in named)
    assert named.count(["a", "b"]) >= 9


def test_an_axis_that_a_pair_could_mimic_comes_with_the_cells_that_settle_it():
    def outcome(at, seed):
        return usual(seed, at) + 0.2 * (at["a"] != at["b"])

    half = [at for at in grid(a="01", b="01", c="01", d="01") if (at["a"] != at["b"]) == (at["c"] == "1")]
    (step,) = judge(sweep(half, outcome)).next_steps
    assert "a and b together determine c" in step.reason
    assert "c" not in judge(sweep([*half, *step.cells], outcome)).culprits
    assert not judge(sweep(grid(a="01", b="01", c="01"), outcome)).next_steps


def test_axes_that_moved_together_are_confounded_and_the_advice_unties_them():
    def outcome(at, seed):
        return usual(seed, at) + 0.2 * int(at["b"])

    corners = [{"a": "0", "b": "0"}, {"a": "1", "b": "1"}]
    findings = judge(sweep(corners, outcome))
    assert (findings.verdict, findings.culprits, findings.confounded) == ("diverged", (), (("a", "b"),))
    assert answer(sweep([*corners, *findings.next_steps[0].cells], outcome)) == ("diverged", ["b"])


@pytest.mark.parametrize(("bad", "culprits", "confounded"), [("2", (), (("a", "b"),)), ("12", ("a",), ())])
def test_an_axis_that_follows_from_another(bad, culprits, confounded):
    cells = [{"a": "0", "b": "0"}, {"a": "1", "b": "0"}, {"a": "2", "b": "1"}]
    findings = judge(sweep(cells, lambda at, seed: usual(seed, at) + 0.2 * (at["a"] in bad)))
    assert (findings.verdict, findings.culprits, findings.confounded) == ("diverged", culprits, confounded)


@pytest.mark.parametrize("cells", [["00", "01", "12"], ["000", "100", "010", "001", "111"]], ids=["tied", "alone"])
def test_a_configuration_that_no_single_change_reaches_is_not_overlooked(cells):
    cells = [dict(zip("abc", levels, strict=False)) for levels in cells]
    findings = judge(sweep(cells, lambda at, seed: usual(seed) + 0.2 * (at == cells[-1])))
    assert (findings.verdict, findings.culprits) == ("diverged", ())


def test_a_level_with_one_far_off_run_stays_open():
    table = sweep(grid(a="012"), lambda at, seed: usual(seed, at) if at["a"] != "2" else None if seed else 2.0)
    assert judge(table).verdict == "inconclusive"


def test_a_bystander_matters_only_where_it_could_explain_the_culprit():
    table = sweep(AB, lambda at, seed: usual(seed, at) + 0.2 * int(at["a"]))
    runs = [replace(r, axes={**r.axes, "numpy": r.axes["a"], "node": str(int(r.id) % 2)}) for r in table.runs]
    assert answer(Table(tuple(runs), table.axes, bystanders=("node",))) == ("diverged", ["a"])
    findings = judge(Table(tuple(runs), table.axes, bystanders=("node", "numpy")))
    assert (findings.culprits, findings.confounded) == ((), (("a", "numpy"),))
    assert {term.term for term in findings.ranking} == {"a", "b", "a:b"}


def test_a_fault_in_one_of_many_metrics():
    def outcome(at, seed):
        others = {f"score_{index}": usual(seed, at, index) for index in range(20)}
        return {"loss": usual(seed, at), **others, "test_loss": usual(seed, at, "test") + 0.1 * int(at["a"])}

    findings = judge(sweep(A, outcome))
    assert (findings.culprits, findings.metric, findings.separation_step) == (("a",), "test_loss", None)


def test_slower_learning_to_the_same_end():
    findings = judge(sweep(A, lambda at, seed: usual(seed, at) + np.exp(-STEPS / (4 + 6 * int(at["a"])))))
    assert (findings.culprits, findings.aspect) == (("a",), "speed")
    assert "how fast" in findings.summary


def test_a_steady_gap_is_not_called_a_change_of_speed():
    def steady(seed):
        return np.where(STEPS < 80, 80 + 0.01 * seed, 80 + 0.6 * seed)  # seeds separate only at the end

    findings = judge(sweep(A, lambda at, seed: steady(seed) - 0.9 * int(at["a"]), seeds=3))
    assert (findings.aspect, findings.summary) == ("speed", "a changes loss throughout the run.")


def test_a_level_that_fails_to_learn_in_some_seeds_is_pointed_out():
    unsteady = judge(sweep(A, lambda at, seed: usual(seed, at) + (at["a"] == "1" and seed % 2)))
    assert unsteady.verdict == "inconclusive" and "by 0.54 with a=1" in unsteady.evidence
    assert unsteady.next_steps[0].seeds == 20
    assert judge(sweep(A, lambda at, seed: usual(seed, at))).warnings == ()


def test_the_step_at_which_curves_separate():
    def outcome(at, seed):
        return 1 + 0.01 * noise(at, seed, size=100) + 0.1 * int(at["a"]) * (STEPS >= 40)

    assert judge(sweep(A, outcome)).separation_step in (39, 40)


def test_curves_of_unequal_length_are_compared_at_the_same_step():
    findings = judge(sweep(A, lambda at, seed: (usual(seed) - STEPS / 200)[: 100 - 40 * int(at["a"])]))
    assert {found.aspect for found in findings.metrics if found.verdict != "within-noise"} == {"length"}
    assert findings.summary == "a decides how soon runs stop."
    assert findings.evidence == "Runs end at step 59 with a=1, against 99 with a=0 (means of 5 seeds)."
    assert "up to step 59" in findings.warnings[0]


@pytest.mark.parametrize("is_whole", [False, True])
@pytest.mark.parametrize(
    ("one", "other"),
    [((9, 10), (49, 50)), ((0, 10), (0, 250)), ((0, 1), (100, 100)), ((5, 10), (0, 50)), ((0, 10), (990, 10))],
)
def test_curves_are_compared_on_steps_that_both_sides_have(one, other, is_whole):
    def table(shift):
        runs = []
        for (level, (first, every)), seed in product({"0": one, "1": other}.items(), range(5)):
            steps = np.arange(first, 1000, every)
            loss = Curve(steps, usual(seed) + 3 * np.exp(-steps / 500) + shift * int(level))
            runs.append(Run(id=f"{level}{seed}", axes={"a": level}, seed=str(seed), curves={"loss": loss}))
        return Table(tuple(runs), ("a",), whole=is_whole)

    assert answer(table(0)) == ("within-noise", [])
    assert answer(table(0.1)) == ("diverged", ["a"])


def test_a_level_that_never_started_is_not_taken_for_a_missing_axis():
    findings = judge(sweep(A, lambda at, seed: "environment" if at["a"] == "1" else usual(seed), repeats=2))
    assert (findings.verdict, findings.summary) == ("inconclusive", "only one configuration got as far as starting.")


def whole(table):
    return replace(table, whole=True)


def test_a_script_that_stops_early_is_judged_where_it_stops():
    findings = judge(whole(sweep(A, lambda at, seed: (usual(seed) - STEPS / 200)[: 100 - 40 * int(at["a"])])))
    assert (findings.verdict, findings.culprits, findings.aspect) == ("diverged", ("a",), "final")
    assert "a=1 (ending after 60 steps)" in findings.evidence and "a=0 (ending after 100 steps)" in findings.evidence


def test_stopping_sooner_on_a_plateau_changes_no_outcome():
    findings = judge(whole(sweep(A, lambda at, seed: (usual(seed, at) + 0.5**STEPS)[: 100 - 40 * int(at["a"])])))
    assert findings.verdict == "within-noise"
    assert "60 to 100 steps" in findings.warnings[0]


def test_needing_more_steps_to_reach_the_goal_is_a_change_of_speed():
    table = sweep(A, lambda at, seed: usual(seed, at) + np.linspace(1, 0, 50 + 50 * int(at["a"])))
    findings = judge(whole(table))
    assert (findings.culprits, findings.aspect) == (("a",), "speed")


def test_a_progress_bar_that_is_drawn_more_often_on_a_slow_machine_changes_nothing():
    table = sweep(A, lambda at, seed: usual(seed, at) + np.linspace(1, 0, 50 + 50 * int(at["a"])))
    runs = tuple(replace(run, curves={"loss": replace(run.curves["loss"], redrawn=True)}) for run in table.runs)
    findings = judge(Table(runs, table.axes, whole=True))
    assert (findings.verdict, findings.warnings) == ("within-noise", ())


def test_one_short_run_does_not_hide_a_late_fault():
    def outcome(at, seed):
        return (usual(seed, at) + 0.2 * int(at["a"]) * (STEPS > 70))[: 30 if (at["a"], seed) == ("0", 1) else 100]

    assert answer(sweep(A, outcome)) == ("diverged", ["a"])


def test_copies_without_seeds_are_still_no_replicates():
    table = sweep(grid(a="01", b="0123"), lambda at, seed: usual(seed, at["a"]) + 0.012 * int(at["a"]))
    seedless = Table(tuple(replace(run, seed=None) for run in table.runs), table.axes)
    assert judge(seedless).ranking[0].p > 0.5 * judge(table).ranking[0].p


@pytest.mark.parametrize(
    ("outcome", "verdict", "asked"),
    [
        (lambda at, seed: usual(seed, at) + int(at["a"]), "diverged", [3]),
        (lambda at, seed: usual(seed), "identical", [3]),
        (lambda at, seed: usual(seed) + 1e-5 * noise(at, seed), "within-noise", [3]),
        (lambda at, seed: "crash", "inconclusive", [3]),
        (
            lambda at, seed: 1 + 0.01 * (seed % 5) * (1 - 2 * int(at["a"])) + 0.06 * int(at["a"]),
            "diverged",
            [3, 5, 10, 20],
        ),
    ],
)
def test_auto_seeds_stop_once_the_answer_is_in(outcome, verdict, asked):
    counts = []
    findings = judge_sequentially(lambda count: counts.append(count) or sweep(A, outcome, count), 20)
    assert (findings.verdict, counts) == (verdict, asked)


@given(st.integers(1, 500))
def test_the_looks_end_at_the_cap_and_share_one_budget(cap):
    assert max(looks(cap)) == cap
    assert sum(looks(cap).values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([9] * 8 + [1, 3], 2), ([5], 5), ([1, np.nan], np.nan), ([9] * 12 + [1, np.inf, 3], 2), ([], np.nan)],
)
def test_final_value(values, expected):
    assert final_value(curve(values)) == pytest.approx(expected, nan_ok=True)


def test_what_a_metrics_name_says():
    assert all(map(is_outcome, ["loss_2", "val/acc", "train_loss_step", "breaks", "memory_loss", "episode_steps"]))
    assert not any(map(is_outcome, ["grad_norm_2", "lr-Adam", "epoch", "step_time", "loss_scale", "train/global_step"]))
    assert all(map(is_cost, ["host_memory", "train_runtime", "eval_samples_per_second"]))
    assert [direction(name) for name in ("valAcc", "test_loss", "breaks", "step_time")] == [1, -1, 0, -1]


odd_values = st.sampled_from([0.0, 1.0, 1e-300, 1e300, np.nan, np.inf]) | st.floats(-10, 10)
odd_runs = st.builds(
    Run,
    id=st.just("run"),
    axes=st.dictionaries(st.sampled_from("abc"), st.sampled_from("012")),
    seed=st.sampled_from([None, "0", "1", "2"]),
    curves=st.dictionaries(st.sampled_from(["loss", "acc", "step_time"]), st.lists(odd_values, max_size=7).map(curve)),
    failure=st.sampled_from([None, None, None, None, "crash", "environment"]),
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=120)
@given(st.lists(odd_runs, max_size=30))
def test_any_runs_get_a_coherent_verdict(runs):
    table = Table(tuple(runs), ("a", "b", "c"))
    findings = judge(table)
    assert json.dumps(findings.to_dict(), allow_nan=False) == json.dumps(judge(table).to_dict())
    assert findings.summary and findings.evidence
    assert findings.verdict == "diverged" or not findings.culprits
    assert findings.verdict != "inconclusive" or findings.next_steps
    for found in findings.metrics:
        assert sum(term.share for term in found.ranking) + found.noise_share == pytest.approx(1)
