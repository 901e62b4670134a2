"""Everything that leaves a run is compared, in every phase, and only rounding is let pass."""

from pathlib import Path

import pytest

from orchestrator.analysis.lockstep import reach
from orchestrator.records.lockstep import Question
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.replays import Replays

SCRIPT = Path(__file__).with_name("whole_run.py")


def compared(bench, both, second, changed=({}, {}), **asked):
    tasks = [bench.task(SCRIPT, *f"{both} {own}".split(), axes={"side": side}) for side, own in ("a ", ("b", second))]
    with Replays(bench, None) as replays:
        return worded(reach.compare_runs(replays, tuple(map(replays.unrun, tasks)), Question(**asked), changed))


def told(result):
    first = result.first_difference
    return " ".join([*((first.description, *first.notes) if first else ()), *result.notes, *result.stepped_over])


@pytest.mark.parametrize(
    ("both", "second", "words"),
    [
        ("", "rounding regrouped rekeyed reworded eval-batch=24", ""),
        ("", "parts=2", "That is the loss of one batch or one rank"),
        ("bias=3", "seed=2", "The initial weights are different samples"),
        ("bf16", "rounding", "compared in float32"),
        ("bf16-weights", "rounding", "compared in float32"),
        ("sgd", "summed", "the two changes cancel"),
        ("decay=0.5", "by-hand", ""),
        ("tie", "rounding", "differ by rounding"),
    ],
)
def test_a_harmless_change_is_the_same_to_the_end(bench, both, second, words):
    result = compared(bench, both, second)
    assert (result.verdict, result.steps, result.training_same) == ("same", 8, True), told(result)
    assert result.phases == ("training", "second-epoch", "evaluation", "save", "reload", "end")
    assert result.could_miss < 1e-4 and words in told(result)


@pytest.mark.parametrize(
    ("both", "second", "step", "stage", "words"),
    [
        ("", "bias=1.5", 0, "init", "another distribution"),
        ("bias=2", "seed=2 bias=3", 0, "init", "another distribution"),
        ("sgd", "lr=0.02", 0, "update", "has norm"),
        ("lr=1e-6", "decay=0", 0, "update", "weight_decay is 0.01 against 0"),
        ("bf16", "smoothing=0.01", 0, "forward", "The loss is"),
        ("bf16-weights", "smoothing=0.01", 0, "forward", "The loss is"),
        ("lr=1e-4", "bf16-weights", 0, "update", "loses far more accuracy than that dtype has to"),
        ("dropout", "frozen-mode", 0, "forward", "body is in eval mode with side=b"),
        ("", "no-reshuffle", 4, "data", ""),
        ("", "eval-scale=1.01 eval-batch=24", 3, "evaluation", "input"),
        ("", "count", 3, "reported", "The printed `validation accuracy`"),
        ("", "parts=2 count", 3, "reported", "The printed `validation accuracy`"),
        ("", "silent", 3, "reported", "exists only with side=a"),
        ("", "percent", 7, "reported", "in metrics.json"),
        ("", "average=0", 7, "reported", "own copy"),
        ("", "no-biases", 7, "reported", "bias` in last.pt exists only with side=a"),
        ("labels=abcd", "labels=bcda", 7, "reported", "A line of labels.txt"),
        ("scripted=float32", "scripted=bfloat16", 7, "reported", "in head.pt is float32"),
        ("bf16 bf16-sum=float32", "bf16-sum=bfloat16", 3, "reported", "loses far more"),
        ("rows=448 epochs=3 faint", "faint=2", 56, "gradients", "head.bias"),
        ("silent", "no-reload", 8, "init", ""),
        ("", "epochs=3", 7, "update", "with side=b training goes on"),
    ],
)
def test_a_fault_is_found_in_whichever_phase_it_waits_for(bench, both, second, step, stage, words):
    result = compared(bench, both, second)
    first = result.first_difference
    assert (result.verdict, first and first.step, first and first.stage) == ("different", step, stage), told(result)
    assert result.training_same == (stage in ("evaluation", "reported")) and words in told(result)


@pytest.mark.parametrize(
    ("both", "second", "asked", "code"),
    [
        ("", "chatty", {}, "second-side-adds"),
        ("", "export=other", {}, "unread-files-differ"),
        ("unseeded", "", {}, "floor-too-high"),
        ("", "rounding", {"tolerance": 1e-9}, "floor-too-high"),
    ],
)
def test_what_cannot_be_judged_is_left_open(bench, both, second, asked, code):
    result = compared(bench, both, second, **asked)
    assert (result.verdict, result.notes[0].code) == ("inconclusive", code), told(result)


def test_a_fault_in_a_step_that_was_watched_briefly_gets_its_tensor(bench):
    first = compared(bench, "rows=448 epochs=3 rounding", "late=2").first_difference
    assert (first.step, first.stage, first.where) == (56, "gradients", "head.bias")


def test_an_early_fault_does_not_wait_for_a_long_run(bench, monkeypatch):
    monkeypatch.setattr(reach, "_FIRST_SECONDS", 0.01)
    bench.replays.clear()
    assert compared(bench, "rows=8000", "smoothing=0.1", steps=500).first_difference.step == 0
    assert max(task.steps for task in bench.replays[1:]) < 10


def test_long_epochs_are_shortened_to_reach_the_second(bench):
    result = compared(bench, "rows=160000 sleep=0.01", "no-reshuffle", budget=0.5)
    assert (result.verdict, result.first_difference.stage) == ("different", "data"), told(result)
    assert "Epochs were cut" in told(result)


@pytest.mark.parametrize(("code", "verdict"), [("optimizer.step()", "same"), ("torch.save(", "inconclusive")])
def test_changed_code_must_have_run_when_the_time_is_up(bench, tmp_path, code, verdict):
    line = next(number for number, text in enumerate(SCRIPT.read_text().splitlines(), 1) if code in text)
    result = compared(bench, "epochs=1000", "", ({}, {str(SCRIPT): [[line, line]]}), budget=0.01)
    assert (result.verdict, result.steps, "end" in result.phases) == (verdict, reach.LEAST_STEPS, False), told(result)
