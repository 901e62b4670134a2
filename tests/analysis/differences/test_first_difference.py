"""Faults planted at a known step and stage are found there, and rounding is never taken for one."""

from dataclasses import replace

import pytest

from orchestrator.analysis.differences import locating
from orchestrator.analysis.differences.tensors.scanning import scan
from orchestrator.workflows.sweep.locate import locate, side_taken, watch_until
from orchestrator.workflows.sweep.replays import tensor_trace_of
from tests.probe.bench import HERE
from tests.probe.scripts import LOOPS

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def planted(bench):
    made = {}

    def run(precision=None, **options):
        key = str((precision, options))
        if key not in made:
            words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
            axes = {"side": str(len(made))}
            made[key] = bench.run(HERE / "planted.py", *words, axes=axes, precision=precision)
        return made[key]

    return run


def place(difference):
    return difference.step, difference.stage, difference.where, difference.kind


FAULTS = [
    ("init", 0, "init", "head.weight", "RNG state of torch differs"),
    ("data", 0, "data", "the first input of Net", "RNG states agree"),
    ("draw", 1, "data", "the first input of Net", "RNG state of torch differs"),
    ("order", 7, "data", "the first input of Net", "the same values in another order"),
    ("target", 7, "data", "the target of cross_entropy", ""),
    ("shape", 5, "data", "the first input of Net", "[63, 12]"),
    ("crash", 5, "data", "the first input of Net", "[64, 11]"),
    ("forward", 7, "forward", "the first input of head", "has mean"),
    ("nan", 7, "forward", "the first input of head", "NaN"),
    ("gradients", 7, "gradients", "head.weight", ""),
    ("detach", 7, "gradients", "body.1.bias", "None"),
    ("lr", 7, "update", "body.0.weight", "lr is 0.01 against 0.015"),
    ("update", 7, "update", "head.weight", ""),
    ("buffer", 5, "update", "body.1.running_var", ""),
    ("evaluation", 9, "evaluation", "the first input of head", ""),
]


@pytest.mark.parametrize("rounding", [0, 1], ids=["alone", "after rounding"])
@pytest.mark.parametrize(("fault", "at", "stage", "where", "words"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_planted_fault_is_placed(bench, planted, fault, at, stage, where, words, rounding):
    common = {"model": "batchnorm", "steps": 10}
    comparison = locate(bench, None, planted(**common), planted(**common, fault=fault, at=at, rounding=rounding))
    first = comparison.first_difference
    assert place(first) == (at, stage, where, "material")
    assert words in " ".join([first.description, *first.notes])
    if rounding and at:
        assert place(comparison.first_bit_difference) == (0, "forward", "the output of body.0", "rounding")
    elif not rounding:
        assert comparison.first_bit_difference == first


@pytest.mark.parametrize("loss", ["module", "by-hand"])
def test_a_target_is_seen_whatever_form_the_loss_has(bench, planted, loss):
    runs = [planted(steps=3, loss=loss, fault=fault, at=1) for fault in ("none", "target")]
    assert place(locate(bench, None, *runs).first_difference)[:2] == (1, "data")


DROPOUT = """
import sys, torch
from torch import nn

class Dropout(nn.Module):
    def forward(self, x):
        kept = torch.rand_like(x) < 0.8
        return x * {"usual": kept, "mirrored": kept.flip(0), "scaled": kept * 2}[sys.argv[1]]

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), Dropout(), nn.Linear(32, 1))
model(torch.randn(16, 8)).square().mean().backward()
"""


@pytest.mark.parametrize(("other", "hinted"), [("mirrored", True), ("scaled", False)])
def test_other_dropout_masks_are_said_to_act_like_another_seed(bench, other, hinted):
    runs = [bench.run(bench.script(DROPOUT), masks, axes={"masks": masks}) for masks in ("usual", other)]
    first = locate(bench, None, *runs).first_difference
    assert place(first) == (0, "forward", "the output of Sequential.1", "material")
    assert any("like another seed" in note for note in first.notes) == hinted


WRAPPED = """
import sys, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Linear(8, 1)

    def forward(self, batch):
        x = batch[0] if isinstance(batch, list) else batch
        return self.body(2 * x if sys.argv[1] == "doubled" else x)

torch.manual_seed(0)
net, x = Net(), torch.randn(16, 8)
net([x + 1] if sys.argv[1] == "packed" else x).sum().backward()
"""


@pytest.mark.parametrize(("other", "stage"), [("packed", "data"), ("doubled", "forward")])
def test_data_is_data_where_one_side_hands_the_model_a_whole_batch(bench, other, stage):
    """As Lightning does under DDP, and not on one device."""
    runs = [bench.run(bench.script(WRAPPED), form, axes={"form": form}) for form in ("plain", other)]
    assert place(locate(bench, None, *runs).first_difference) == (0, stage, "the first input of body", "material")


def test_data_is_seen_in_a_script_with_no_module(bench):
    scripts = [bench.script(LOOPS["bare tensors"].replace("- y)", f"- y * {scale})")) for scale in (1, 2)]
    runs = [bench.run(path, axes={"script": path.name}) for path in scripts]
    assert place(locate(bench, None, *runs).first_difference)[:2] == (0, "data")


def test_a_parameter_that_one_side_lacks_counts_only_if_it_changes_the_output(bench):
    sources = [LOOPS["plain"].replace("nn.Tanh()", layer) for layer in ("nn.Tanh()", "nn.LayerNorm(16)")]
    sources.append(LOOPS["plain"].replace("def batch", "model.register_buffer('cache', torch.ones(3))\ndef batch"))
    plain, other, same = (bench.run(bench.script(text), axes={"script": str(at)}) for at, text in enumerate(sources))
    comparison = locate(bench, None, plain, other)
    assert place(comparison.first_difference) == (0, "init", "1.weight", "material")
    assert comparison.first_bit_difference == comparison.first_difference
    assert locate(bench, None, plain, same).first_difference is None


def test_a_second_optimizers_pass_belongs_to_the_step_that_it_follows(bench):
    source = LOOPS["two optimizers"].replace("other = -model", "other = -{} * model")
    runs = [bench.run(bench.script(source.format(factor)), axes={"f": factor}) for factor in ("1", "(1 + (step == 5))")]
    assert place(locate(bench, None, *runs).first_difference)[:2] == (5, "forward")


@pytest.mark.parametrize(("fault", "at", "stage"), [("gradients", 131, "gradients"), ("buffer", 141, "update")])
def test_a_late_fault_is_exact_although_few_steps_are_watched(bench, planted, monkeypatch, fault, at, stage):
    monkeypatch.setattr(locating, "_RECORDS_A_REPLAY", 100)
    runs = [planted(model="batchnorm", steps=150, **more) for more in ({}, {"fault": fault, "at": at})]
    bench.replays.clear()
    assert place(locate(bench, None, *runs).first_difference)[:2] == (at, stage)
    assert len(bench.replays) <= 6
    assert all(sum(last - first + 1 for first, last in task.watch["steps"]) < 50 for task in bench.replays)


def closely(bench, model, optimizer, seed, steps, rounding=0, precision=None):
    words = f"--model {model} --optimizer {optimizer} --seed {seed} --steps {steps} --rounding {rounding}".split()
    task = bench.task(HERE / "planted.py", *words, precision=precision)
    return tensor_trace_of(bench.start(replace(task, watch={"steps": [[0, steps]]})))


MODELS = ["relu", "batchnorm", "convolutions", "attention", "experts"]
CASES = [(model, "Adam", 0, 20) for model in MODELS]
CASES += [pytest.param(m, o, seed, 150, marks=slow) for m in MODELS for o in ("Adam", "SGD") for seed in (1, 2)]


@pytest.mark.parametrize(("model", "optimizer", "seed", "steps"), CASES)
def test_rounding_is_never_material(bench, model, optimizer, seed, steps):
    """Among these are a bias before BatchNorm and an attention key's bias, whose gradients are pure noise."""
    plain = closely(bench, model, optimizer, seed, steps)
    others = [closely(bench, model, optimizer, seed, steps, rounding=1)]
    if model != "experts":  # it mixes dtypes under autocast
        others.append(closely(bench, model, optimizer, seed, min(steps, 30), precision="bf16"))
    for other in others:
        found = scan(plain, other)
        assert found.material is None
        assert found.first_bit.pair.one.stage == "forward"


def test_a_run_that_does_not_match_its_own_replay_blames_no_axis(bench, planted):
    comparison = locate(bench, None, planted(steps=4), planted(steps=4, fault="unseeded"))
    assert comparison.first_difference is None
    assert "doesn't match its own replay" in comparison.notes[0]


def test_equal_runs_need_no_replay(bench, planted):
    bench.replays.clear()
    comparison = locate(bench, None, planted(steps=4), planted(steps=4, at=1))
    assert (comparison.first_difference, comparison.first_bit_difference, bench.replays) == (None, None, [])


def test_layers_give_the_distance_and_norms_that_one_would_compute_by_hand(bench, planted):
    options = {"steps": 3, "optimizer": "SGD"}
    comparison = locate(bench, None, planted(**options), planted(**options, fault="gradients"))
    gradients, update = comparison.layers
    row = gradients.layers.index("head.weight")
    assert [distances[0] for distances in gradients.distances] == pytest.approx([0, 0, 0, 0, 2, 0], rel=0.25)
    assert update.distances[row][0] == pytest.approx(2, rel=1e-3)
    assert update.norms[0][row][0] == pytest.approx(0.1 * gradients.norms[0][row][0], rel=1e-3)


@pytest.mark.parametrize("fault", ["data", "detach"])
def test_a_candidate_takes_the_side_whose_tensor_it_shares(bench, planted, fault):
    good, bad = planted(steps=8), planted(steps=8, fault=fault, at=4)
    difference = locate(bench, None, good, bad).first_difference
    others = [planted(steps=8, rounding=1), planted(steps=8, rounding=1, fault=fault, at=4), planted(steps=8, seed=1)]
    *ends, like_good, like_bad, reseeded = watch_until(bench, None, [c.task for c in (good, bad, *others)], difference)
    assert [side_taken(cell, *ends, difference) for cell in (like_good, like_bad)] == ["good", "bad"]
    assert side_taken(reseeded, *ends, difference) == (None if fault == "data" else "good")
    assert like_good.task.steps == 5
