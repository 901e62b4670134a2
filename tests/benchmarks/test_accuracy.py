"""The generator's scripts are what their answers say, and orch gets a quick sample of them right."""

import pytest

from benchmarks.generated.changes import FAULTS, REWRITINGS
from benchmarks.generated.pairs import generate
from benchmarks.generated.scoring import SCORERS, PairRun
from benchmarks.generated.templates import ARCHITECTURES, EXTRAS, LOOPS

PAIRS = [generate(seed) for seed in range(1000)]


def test_every_script_compiles_and_has_its_fault_on_the_stated_line():
    for pair in PAIRS:
        compile(pair.source, "train.py", "exec")
        if pair.truth.is_fault:
            assert pair.source.splitlines()[pair.truth.line - 1].strip() == FAULTS[pair.truth.kind].code
            assert pair.truth.step < pair.steps


def test_a_seed_gives_one_pair_and_the_seeds_cover_every_part():
    assert generate(7) == PAIRS[7]
    assert {pair.truth.kind for pair in PAIRS} == {*FAULTS, *REWRITINGS}
    assert {part for pair in PAIRS for part in pair.parts} >= {*ARCHITECTURES, *LOOPS, *EXTRAS}


@pytest.mark.parametrize("pair", [pair for pair in PAIRS if not pair.imports][:6], ids=lambda pair: pair.truth.kind)
def test_a_sample_is_answered_rightly(bench, pair):
    run = PairRun(bench, pair)
    scores = {name: scorer(run) for name, scorer in SCORERS.items()}
    assert scores["compare"].grade == "right", scores
    assert all(score.grade != "wrong" for score in scores.values() if score), scores


@pytest.mark.parametrize(
    ("seed", "kind", "grade"),
    [
        (20112, "evaluation-mode", "right"),
        (20120, "discarded-backward", "can't tell"),
        (20122, "more-workers", "right"),
    ],
)
def test_pairs_that_can_mislead_verify(bench, seed, kind, grade):
    pair = generate(seed)
    assert (pair.truth.kind, SCORERS["verify"](PairRun(bench, pair)).grade) == (kind, grade)
