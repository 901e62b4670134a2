"""Tables that invite a wrong answer, each kind in several shapes. The exports have their tools' own columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import orchestrator

MISREAD = Path(__file__).parent / "misread"
NOISE = np.array([-1.2, 0.3, 1.1, -0.4, 0.2, 0.9, -1.0, 0.1, 0.5, -0.6]) / 100 + np.arange(10) / 1e4
SIDE, SEED = np.repeat(["a", "b"], 5), [*range(5)] * 2
IS_B = SIDE == "b"
LOSS = (0.3 + NOISE).round(4)


@pytest.fixture
def analyzed(tmp_path):
    def analyze(columns, axes="side", **options):
        pd.DataFrame(columns).to_csv(tmp_path / "runs.csv", index=False)
        return orchestrator.analyze(tmp_path / "runs.csv", axes, **options)

    return analyze


@pytest.mark.parametrize(
    ("name", "axes", "verdict", "outcome"),
    [
        ("log_interval", "env", "within-noise", ("loss", "final")),
        ("dup_twice", "env", "inconclusive", ("loss", "final")),
        ("params_seed", "params.torch,params.workers", "within-noise", ("metrics.loss", "final")),
        ("loss_weight", "model", "within-noise", ("val_acc", "final")),
        ("wandb_state", "torch", "diverged", ("loss", "failure")),
        ("yolo_map", "torch", "diverged", ("metrics/mAP50(B)", "final")),
        ("random_search", "a0,a1,a2,a3,a4,a5,a6,a7", "inconclusive", ("loss", "final")),
        ("one_in_five", "a", "diverged", ("loss", "learners")),
        ("dies_early", "env", "diverged", ("loss", "length")),
        ("summary_epoch", "torch", "diverged", ("val_loss", "final")),
    ],
)
def test_the_known_misreads(name, axes, verdict, outcome):
    findings = orchestrator.analyze(MISREAD / f"{name}.csv", axes)
    assert (findings.verdict, (findings.metric, findings.aspect)) == (verdict, outcome)
    assert findings.culprits == ((axes,) if verdict == "diverged" else ())


def wandb(ending):
    return {
        "Name": [f"run-{n}" for n in range(10)],
        "State": np.where(IS_B, ending, "finished"),
        "Notes": "-",
        "User": "ann",
        "Tags": "",
        "Created": [f"2024-01-{n + 10}T10:00:00.000Z" for n in range(10)],
        "Runtime": 60 + NOISE * 100,
        "Sweep": "",
        "side": SIDE,
        "seed": SEED,
        "_step": 999,
        "val/loss": LOSS,
    }, "side"


def mlflow(ending):
    return {
        "run_id": [f"{n:032x}" for n in range(10)],
        "experiment_id": 1,
        "status": np.where(IS_B, ending, "FINISHED"),
        "artifact_uri": "file:///a",
        "start_time": 1.7e12 + np.arange(10),
        "end_time": 1.8e12 + np.arange(10),
        "metrics.loss": LOSS,
        "params.side": SIDE,
        "params.seed": SEED,
        "tags.mlflow.runName": "bold-owl",
    }, "params.side"


def optuna(ending):
    return {
        "number": range(10),
        "value": LOSS,
        "datetime_start": "2024-01-10 10:00:00",
        "duration": "0 days 00:00:01",
        "params_side": SIDE,
        "user_attrs_seed": SEED,
        "state": np.where(IS_B, ending, "COMPLETE"),
    }, "params_side"


def tune(ending):
    return {
        "loss": LOSS,
        "timestamp": 1.7e9 + np.arange(10),
        "done": np.where(IS_B, ending, "True"),
        "training_iteration": 20,
        "trial_id": [f"ab_{n:05}" for n in range(10)],
        "pid": range(500, 510),
        "time_total_s": 9 + NOISE,
        "iterations_since_restore": 20,
        "config/side": SIDE,
        "config/seed": SEED,
    }, "config/side"


def tune_status(ending):
    return {"Trial name": range(10), "status": np.where(IS_B, ending, "TERMINATED"), "side": SIDE, "loss": LOSS}, "side"


def exit_codes(ending):
    return {"side": SIDE, "exit_code": np.where(IS_B, ending, "0"), "loss": LOSS}, "side"


@pytest.mark.parametrize(
    ("export", "fine", "failed"),
    [
        (wandb, "finished", ["crashed", "failed", "killed"]),
        (mlflow, "FINISHED", ["FAILED", "KILLED"]),
        (optuna, "COMPLETE", ["FAIL", "PRUNED", "TrialState.FAIL"]),
        (tune, "True", ["False"]),
        (tune_status, "TERMINATED", ["ERROR"]),
        (exit_codes, "0", ["137"]),
    ],
)
def test_a_trackers_status_column(analyzed, export, fine, failed):
    assert analyzed(*export(fine)).verdict == "within-noise"
    for ending in failed:
        columns, axis = export(ending)
        for axes in (axis, ()):
            findings = analyzed(columns, axes)
            assert (findings.culprits, findings.aspect) == ((axis,), "failure")


@pytest.mark.parametrize("ending", ["running", "on fire"])
def test_a_side_that_is_not_known_to_be_over_is_not_cleared(analyzed, ending):
    findings = analyzed(*wandb(ending))
    assert findings.verdict == "inconclusive" and f"5 runs marked {ending}" in findings.warnings[0]


@pytest.mark.parametrize("name", ["config/seed", "params_seed", "train.random_state", "rngSeed", "seed_everything"])
def test_the_seed_under_its_usual_names(analyzed, name):
    columns = {"side": SIDE, name: SEED, "loss": LOSS + 0.012 * IS_B, "data_seed": 0}
    copies = pd.concat(pd.DataFrame(columns).assign(workers=count) for count in range(4))
    assert analyzed(copies, "side,workers").ranking[0].p == pytest.approx(analyzed(columns).ranking[0].p)


@pytest.mark.parametrize("extra", [{}, {"Name": range(10)}, {"run_id": range(10), "epoch": 5}])
@pytest.mark.parametrize("times", [2, 3])
def test_a_run_that_is_listed_again_counts_once(analyzed, extra, times):
    once = pd.DataFrame({"side": SIDE, "loss": LOSS + 0.01 * IS_B, **extra})
    again = analyzed(pd.concat([once] * times))
    assert (again.cells.done, again.ranking) == (10, analyzed(once).ranking)


def test_rounded_results_that_tie_are_still_runs(analyzed):
    assert analyzed({"side": SIDE, "acc": [0.97, 0.98, 0.98, 0.97, 0.96] * 2}).cells.done == 10


@pytest.mark.parametrize("extra", [{}, {"Name": range(10)}, {"ID": list("qwertyuiop")}, {"seed": SEED}])
@pytest.mark.parametrize("steps", [[31, 24, 18, 35, 17, 23, 27, 11, 40, 22], [9] * 10, [9, 9, 7, 9, 9, 9, 8, 9, 9, 9]])
def test_one_row_a_run_is_not_a_curve(analyzed, extra, steps):
    findings = analyzed({"side": SIDE, "epoch": steps, "val_loss": LOSS + 0.1 * IS_B, **extra})
    assert (findings.cells.done, findings.culprits, findings.aspect) == (10, ("side",), "final")


def test_checkpoints_with_names_of_their_own_are_still_a_curve(analyzed):
    findings = analyzed({"name": range(10), "side": SIDE, "step": np.array(SEED) * 100, "loss": LOSS + 0.1 * IS_B})
    assert (findings.cells.done, findings.verdict) == (2, "inconclusive")


@pytest.mark.parametrize("name", ["kl_coef", "top_k", "reward_scale", "aux_loss", "precision", "config.max_error"])
def test_a_column_that_is_constant_in_each_configuration_is_a_setting(analyzed, name):
    assert analyzed({"side": SIDE, "loss": LOSS, name: 16 + 16 * IS_B, "loss_fn": "mse"}).verdict == "within-noise"


@pytest.mark.parametrize(
    ("values", "verdict"), [(LOSS[::-1] + 0.3 * IS_B, "diverged"), (np.array(SEED) + 40 * IS_B, "inconclusive")]
)
@pytest.mark.parametrize("name", ["spearman", "hits@10", "mean_rank", "rand_index", "正确率"])
def test_any_other_column_that_differs_is_judged_or_rules_out_agreement(analyzed, name, values, verdict):
    findings = analyzed({"side": SIDE, "loss": LOSS, name: values, "job_id": range(10)})
    assert findings.verdict == verdict and name in findings.summary
    assert analyzed({"side": SIDE, "loss": LOSS, name: values}, metric="loss").verdict == "within-noise"


@pytest.mark.parametrize("repeated", [1, 2, 3])
def test_a_few_repeated_rows_clear_nothing(analyzed, repeated):
    random = np.random.default_rng(repeated)
    rows = pd.DataFrame(random.integers(0, 6, (120, 7)), columns=list("abcdefg"))
    rows = pd.concat([rows, rows[:repeated]]).assign(loss=random.normal(1, 0.02, 120 + repeated))
    assert analyzed(rows, list("abcdefg")).verdict == "inconclusive"
