import math
import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.analysis.explain.proof import gap_closed, smallest_modules
from orchestrator.analysis.metrics import BY_NAME, final_value
from orchestrator.records.explanations import Explanation
from orchestrator.store.traces import read_trace
from orchestrator.workflows.explain.proving import with_proof
from tests.analysis.explain.operator_faults import marked_line, script
from tests.probe.bench import HERE

NAN = math.nan


@pytest.mark.parametrize(
    ("good", "bad", "changed", "direction", "wanted"),
    [
        ([1, 1], [3, 3], [1.5, 1.5], -1, 0.75),
        ([1, 1], [3, 3], [0.5, 0.5], -1, 1),
        ([1, 1], [3, 3], [0, 0], 0, 0.5),
        ([1, 1], [3, 3], [9, 9], -1, 0),
        ([1, 1], [3, 3], [1, NAN], -1, 0),
        ([0.9, 0.9], [0.1, 0.1], [0.7, 0.7], 1, 0.75),
        ([1, 1], [NAN, NAN], [1, NAN], -1, 0.5),
        ([1, 1], [NAN, NAN], [4, 4], -1, 0.25),
        ([1, 1], [NAN, NAN], [NAN, NAN], -1, 0),
    ],
)
def test_the_share_of_the_gap_that_closes(good, bad, changed, direction, wanted):
    assert gap_closed(good, bad, changed, direction) == pytest.approx(wanted)


@pytest.mark.parametrize("seed", range(40))
def test_the_search_finds_just_the_modules_that_are_needed(seed):
    chance, parents = random.Random(seed), {"m0": None}
    for number in range(1, chance.randint(2, 30)):
        parents[f"m{number}"] = chance.choice(list(parents))

    def lineage(name):
        return [name, *lineage(parents[name])] if name else []

    needed = chance.sample(list(parents), chance.randint(1, 2))
    found = smallest_modules(parents, lambda names: all(set(lineage(name)) & set(names) for name in needed))
    assert sorted(found) == sorted(name for name in needed if not set(lineage(name)[1:]) & set(needed))


def test_no_modules_are_named_where_none_help():
    assert smallest_modules({"net": None, "head": "net"}, lambda names: False) == []


def proven(bench, source, sides, line, seeds=(0, 1), **facts):
    path = bench.script(source)
    cells = [
        bench.run(path, *words, axes={"side": str(side)}, seed=seed, **options)
        for side, (words, options) in enumerate(sides)
        for seed in seeds
    ]
    facts = {"stage": "forward", "cause": "precision-lost", "code": source.splitlines()[line - 1].strip(), **facts}
    found = Explanation(file=path.name, line=line, step=0, cells=(cells[0].id, cells[-1].id), **facts)
    sweep = SimpleNamespace(matrix=SimpleNamespace(notebooks=()))
    return with_proof(bench, sweep, cells, replace(found, labels=("one", "other")), None, BY_NAME)


def test_the_product_in_float32_closes_the_gap_and_so_do_the_lines_to_paste(bench):
    source = (HERE / "cases" / "rope-autocast" / "train.py").read_text()
    sides = [(["--seed", "{seed}", "--precision", name], {}) for name in ("bf16", "fp32")]
    proof = proven(bench, source, sides, 27, seeds=(0,)).proof
    assert (proof.change.code, proof.modules) == ("line-in-float32", ("attention",))
    assert proof.gap_closed > 0.95
    lines = source.splitlines()
    lines[26:27] = [f"        {line}" for line in proof.paste.splitlines()]
    fixed = bench.run(bench.script("\n".join(lines)), "--precision", "bf16")
    assert final_value(read_trace(fixed.folder).curves["loss"]) < 0.05


@pytest.mark.slow
def test_where_the_line_is_not_enough_the_modules_are_found_and_can_be_pasted(bench):
    source = (HERE / "cases" / "sqrt-backward" / "train.py").read_text()
    sides = [(["--seed", "{seed}", "--precision", name], {}) for name in ("fp32", "bf16")]
    found = proven(bench, source, sides, 29)
    assert found.proof.modules == ("Sequential.0", "Sequential.2.score")  # after which the gate stays in float32
    assert found.proof.gap_closed > 0.9
    assert found.notes[0].fields["gap_closed"] == 0
    fixed = bench.run(bench.script(source.replace("optimizer =", f"{found.proof.paste}\noptimizer =")), *sides[1][0])
    assert final_value(read_trace(fixed.folder).curves["loss"]) < 1


def test_turning_emulated_tf32_off(bench):
    source = script("h = h * (torch.tensor([[4097.0, 1]]) @ torch.tensor([[1], [-4096.0]]))  # here", steps=40)
    sides = [(["fp32"], {"precision": name}) for name in ("fp32", "tf32-emulated")]
    proof = proven(bench, source, sides, marked_line(source), seeds=(0,)).proof
    assert (proof.change, proof.gap_closed) == ("emulated TF32 off", 1)


def test_a_deterministic_kernel_makes_repeats_match(bench):
    source = (HERE / "cases" / "threads-index" / "train.py").read_text()
    sides = [(["--steps", "3"], {"threads": 2})] * 2
    proof = proven(bench, source, sides, 28, seeds=(0,), cause="nondeterministic").proof
    assert (proof.change.code, proof.gap_closed) == ("deterministic-kernels", 1)


@pytest.mark.parametrize(
    ("stage", "setup", "code"),
    [
        ("init", "nn.init.constant_(model[0].bias, -9 if SIDE == 'bad' else 0)  # here", "good-initial-weights"),
        ("data", "x_all = x_all / (255 if SIDE == 'bad' else 1)  # here", "good-data"),
    ],
)
def test_the_good_side_lends_its_weights_or_data(bench, stage, setup, code):
    source = script(setup=setup, steps=40)
    sides = [([name], {}) for name in ("good", "bad")]
    proof = proven(bench, source, sides, marked_line(source), seeds=(0,), stage=stage, cause="result-differs").proof
    assert (proof.change.code, proof.gap_closed) == (code, 1)
