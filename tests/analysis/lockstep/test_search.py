"""Correct rewritings are the same, and planted faults are found where they are, whatever noise comes before."""

from pathlib import Path

import pytest

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.analysis.lockstep.search import find_fault
from orchestrator.records.lockstep import Question
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.replays import Replays

SCRIPT = Path(__file__).with_name("rewritten.py")
slow = pytest.mark.slow


def task(bench, words, side, script=SCRIPT):
    words = words.split()
    precision = "bf16" if "bf16" in words else None
    if ranks := next((word for word in words if word.startswith("ranks=")), None):
        words = [ranks.removeprefix("ranks="), str(script), *(word for word in words if word != ranks)]
        script = SCRIPT.with_name("forked_ranks.py")
    return bench.task(script, *words, axes={"side": side}, precision=precision)


def verify(bench, both, second, steps=12, first="", script=SCRIPT):
    with Replays(bench, None) as replays:
        tasks = task(bench, f"{both} {first}", "a", script), task(bench, f"{both} {second}", "b", script)
        return worded(compare_runs(replays, tuple(map(replays.unrun, tasks)), Question(steps=steps)))


def codes(notes):
    return {note.code for note in notes}


def told(result):
    first = result.first_difference
    return [result.verdict, first and (first.step, first.description, *first.notes), *result.notes]


@pytest.mark.parametrize(
    ("both", "second", "stepped_over"),
    [
        ("", "", None),
        ("relu", "rounding foreach", "rounding-stepped-over"),
        ("batchnorm", "rounding kernel", "rounding-stepped-over"),
        ("tiny", "rounding by-hand", "rounding-stepped-over"),
        ("", "fused reversed", "rounding-stepped-over"),
        ("relu", "bf16", "rounding-stepped-over"),
        ("bf16 batchnorm", "rounding by-hand", None),
        ("bf16 relu sgd", "parts=4", None),
        ("padded", "parts=3", None),
        ("dropout=0.2", "parts=4", None),
        ("dropout=0.2", "parts=4 strided", "dropout-turned-off"),
        ("dropout=0.2", "checkpoint seed=1", "other-random-draws"),
        ("dropout=0.2 fused", "seed=1", "dropout-turned-off"),
        ("one-stream", "redraw", "other-data-order"),
        ("dropout=0.2", "refactored", "renamed-parameters"),
        ("", "refactored run-otherwise", "other-initial-draws"),
        ("dropout=0.2 padded", "ranks=2 parts=2", "dropout-turned-off"),
    ],
)
def test_a_correct_rewriting_is_the_same(bench, both, second, stepped_over):
    result = verify(bench, both, second)
    assert (result.verdict, result.steps) == ("same", 12), told(result)
    assert stepped_over is None or stepped_over in codes(result.stepped_over)
    assert "dropout" in both or "other-random-draws" not in codes(result.stepped_over)
    assert result.could_miss < 1e-4


@pytest.mark.parametrize(
    ("both", "second", "step", "stage", "code"),
    [
        ("", "parts=4 scale=4", 0, "gradients", "gradient-multiple"),
        ("relu", "rounding scale=1.002 at=7 once", 7, "gradients", "gradient-multiple"),
        ("padded", "parts=4 means", 0, "gradients", "mean-of-means"),
        ("", "parts=3 means", 0, "gradients", "mean-of-means"),
        ("", "parts=2 twice", 0, "data", "samples-seen-twice"),
        ("", "parts=2 other-rows at=3", 3, "data", "other-samples"),
        ("", "order=1", 0, "data", "other-samples"),
        ("", "never-reshuffled", 8, "data", None),
        ("batchnorm", "parts=4", 0, "forward", "batch-norm-smaller-batch"),
        ("", "seed=1 normal=0.15", 0, "init", "another-distribution"),
        ("normal=0.1", "seed=1 normal=0.102", 0, "init", "another-distribution"),
        ("", "scaled-init", 0, "init", None),
        ("load=1", "load=2", 0, "init", None),
        ("", "no-bias", 0, "init", None),
        ("dropout=0.2", "dropout=0.21", 0, "forward", "another-distribution"),
        ("dropout=0.2", "parts=4 strided dropout=0.1", 0, "forward", "another-distribution"),
        ("dropout=0.2", "seed=1 dropout-in-eval", 4, "evaluation", "another-distribution"),
        ("dropout=0.2", "seed=1 stays-in-eval", 5, "forward", "another-distribution"),
        ("", "refactored softmax", 0, "forward", None),
        ("relu", "rounding epsilon", 0, "forward", None),
        ("relu", "rounding smoothing at=5", 5, "forward", None),
        ("relu", "rounding gradient=1.003 at=4", 4, "gradients", None),
        ("tiny", "rounding detach at=2", 2, "gradients", None),
        ("", "rounding decay=0.01", 0, "update", "optimizer-differs"),
        ("", "bf16 forget at=6 once", 6, "update", None),
        ("", "bf16 data=1.01 at=6 once", 6, "data", None),
        ("relu", "bf16 clamp at=6 once", 6, "update", None),
        ("", "ranks=2 bypass", 0, "gradients", "gradients-not-averaged"),
        ("", "ranks=2 twice", 0, "data", "samples-seen-twice"),
    ],
)
def test_a_fault_is_found_and_named(bench, both, second, step, stage, code):
    result = verify(bench, both, second)
    first = result.first_difference
    assert (result.verdict, first and first.step, first and first.stage) == ("different", step, stage), told(result)
    assert code is None or code in codes(first.notes), told(result)
    assert result.gradient_scale == {"parts=4 scale=4": 4.0, "rounding scale=1.002 at=7 once": 1.002}.get(second)


@pytest.mark.parametrize(("second", "replays"), [("seed=1", 2), ("seed=1 parts=2", 4)])
def test_controls_run_only_where_there_is_a_gap_to_judge(bench, second, replays):
    """The gradient of an attention key's bias is all rounding."""
    before = len(bench.replays)
    assert verify(bench, "dropout=0.2", second).verdict == "same"
    assert len(bench.replays) - before == replays


def test_runs_of_other_lengths_are_not_cleared(bench):
    result = verify(bench, "", "steps=9")
    assert (result.verdict, codes(result.notes)) == ("inconclusive", {"lengths-differ"})


@pytest.mark.parametrize(
    ("both", "noise", "fault", "stage", "stepped_over"),
    [
        ("", "redraw", "gradient=1.5", "gradients", "other-initial-draws"),
        ("dropout=0.2", "seed=1", "forward=1.1", "forward", "other-random-draws"),
        ("relu", "bf16", "forward=1.5", "forward", "rounding-stepped-over"),
        ("numpy-order=0", "numpy-order=1", "data=2", "data", "other-data-order"),
    ],
)
@pytest.mark.parametrize("step", [24, pytest.param(240, marks=slow)])
def test_a_late_fault_is_found_behind_noise(bench, both, noise, fault, stage, stepped_over, step):
    both = f"{both} steps={step + 8}"
    cells = bench.start(task(bench, both, "a")), bench.start(task(bench, f"{both} {noise} {fault} at={step} once", "b"))
    with Replays(bench, None) as replays:
        result = worded(find_fault(replays, cells))
    first = result.first_difference
    assert first and (first.step, first.stage) == (step, stage), told(result)
    assert stepped_over in codes(result.stepped_over)


@pytest.mark.parametrize(
    ("second", "kind", "stage", "code"),
    [
        ("parts=4", "rounding", None, None),
        ("parts=4 scale=4", "material", "gradients", "gradient-multiple"),
        ("parts=2 twice", "material", "data", "samples-seen-twice"),
    ],
)
def test_a_sweep_compares_whole_steps_too(bench, second, kind, stage, code):
    cells = bench.start(task(bench, "", "a")), bench.start(task(bench, second, "b"))
    first = worded(compare_cells(Replays(bench, None), cells)).first_difference
    assert first.kind == kind, first
    assert stage is None or (first.stage == stage and code in codes(first.notes))


@pytest.mark.parametrize(
    ("script", "first", "second", "verdict", "stage", "scale"),
    [
        ("cases/accum-unscaled", "--accum 1", "--accum 4", "different", "gradients", 4.0),
        ("cases/ddp-bypass", "", "ranks=2", "different", "gradients", None),
        ("misreads/scripts/ddp-equal", "ranks=1 ok", "ranks=2 ok", "same", None, None),
        ("misreads/scripts/accum-loss-scale", "1", "4", "same", None, None),
        ("misreads/scripts/fgsm-backward", "backward", "grad", "same", None, None),
        ("misreads/scripts/rename-refactor", "old", "bug", "different", "forward", None),
        ("misreads/scripts/rename-refactor", "old", "new", "same", None, None),
    ],
)
def test_known_cases(bench, shared, script, first, second, verdict, stage, scale):
    result = verify(bench, "", second, 50, first, shared / script / "train.py")
    found = result.first_difference
    assert (result.verdict, found and found.stage, result.gradient_scale) == (verdict, stage, scale), told(result)
    assert found is None or found.step == 0


@pytest.mark.parametrize(
    ("case", "wrong", "right", "second"),
    [
        ("accum-unscaled", "loss.backward()", "(loss / args.accum).backward()", "--accum 4"),
        ("ddp-bypass", "unwrap(model).compute_loss(x_all[idx], ", "F.mse_loss(model(x_all[idx]), ", "ranks=2"),
    ],
)
def test_known_cases_are_the_same_once_corrected(bench, shared, case, wrong, right, second):
    script = bench.script((shared / "cases" / case / "train.py").read_text().replace(wrong, right))
    result = verify(bench, "", second, 50, script=script)
    assert (result.verdict, result.steps) == ("same", 50), told(result)


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ("head-bias", "init"),
        ("decay", "update"),
        ("evaluation", "evaluation"),
        ("printed", "reported"),
        ("average", "reported"),
        ("saved", "reported"),
        ("smoothing", "forward"),
    ],
)
def test_changes_that_barely_move_the_training_are_different(bench, shared, change, stage):
    half = {"HALF": "1"} if change == "smoothing" else {}
    script = shared / "misreads/same/train.py"
    tasks = [bench.task(script, axes={"change": name}, env={"CHANGE": name, **half}) for name in ("none", change)]
    with Replays(bench, None) as replays:
        first = compare_runs(replays, tuple(map(replays.unrun, tasks)), Question()).first_difference
    assert first and first.stage == stage


def test_the_stage_is_the_earliest_that_differs(bench, shared):
    assert (
        verify(bench, "", "1", first="0", script=shared / "misreads/stress/stage.py").first_difference.stage == "data"
    )


def test_a_fault_deep_in_a_model_is_placed_where_it_begins(bench, shared):
    result = verify(bench, "", "1 16 300 2 0", 2, "0 16 300 2 0", shared / "misreads/stress/growth.py")
    assert (result.first_difference.stage, result.first_difference.where) == ("forward", "the output of Sequential.150")
