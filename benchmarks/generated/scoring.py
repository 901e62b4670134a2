"""Runs a pair under the real probe, and compares each of orch's answers with the truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from benchmarks.generated.pairs import SIDES, ScriptPair
from orchestrator.analysis.explain.search import explain
from orchestrator.records.differences import Comparison
from orchestrator.records.lockstep import Question
from orchestrator.records.tasks import StoredCell
from orchestrator.workflows.compare import is_unfinished
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.investigating import Investigation
from orchestrator.workflows.sweep.locate import locate
from orchestrator.workflows.verify.checks import Checks

Grade = Literal["right", "can't tell", "wrong"]
_NO_SWEEP: Any = None
_DOUBTS = ("jump-may-be-rounding", "gap-hides-faults", "parted-unwatched")


@dataclass(frozen=True)
class Score:
    grade: Grade
    answer: str  # what orch said, for the list of misses


class PairRun:
    """A pair's two runs. `bench` is a `tests.probe.bench.Bench`, which stands in for a session."""

    def __init__(self, bench: Any, pair: ScriptPair) -> None:
        self.bench, self.pair, self.truth = bench, pair, pair.truth
        self.script = bench.script(pair.source)
        self.tasks = [bench.task(self.script, side, axes={"side": side}) for side in SIDES]

    @cached_property
    def cells(self) -> tuple[StoredCell, StoredCell]:
        first, second = map(self.bench.start, self.tasks)
        for stored in (first, second):
            if stored.result.status != "done":
                raise RuntimeError(f"The script of seed {self.pair.seed} failed:\n{stored.result.log_tail}")
        return first, second

    @cached_property
    def comparison(self) -> Comparison:
        return locate(self.bench, _NO_SWEEP, *self.cells)


def score_compare(run: PairRun) -> Score:
    """A fault needs its step and its stage. A rewriting needs no material difference, or word that it is harmless."""
    comparison, truth = run.comparison, run.truth
    first, codes = comparison.first_difference, [note.code for note in comparison.notes]
    answer = f"{first.kind} at step {first.step}, {first.stage}, {first.where}" if first else "no place"
    answer += "".join(f"; {code}" for code in codes)
    if first and first.kind == "material" and "weights-end-alike" not in codes:
        return Score("right" if (first.step, first.stage) == (truth.step, truth.stage) else "wrong", answer)
    if is_unfinished(comparison) or (comparison.differ and comparison.first_difference is None):
        return Score("can't tell", answer)
    if not truth.is_fault:
        return Score("right", answer)
    return Score("can't tell" if any(code in _DOUBTS for code in codes) else "wrong", answer)


def score_explain(run: PairRun) -> Score | None:
    """The fault's own line, or that of the `if` that leads to it, at the fault's step."""
    if not run.truth.is_fault:
        return None
    with Investigation(run.bench, _NO_SWEEP) as replays:
        answer = explain(replays, run.cells, run.comparison)
    if (found := answer.explanation) is None:
        return Score("can't tell", "; ".join(note.code for note in answer.notes))
    is_right = found.line in run.truth.lines and found.step == run.truth.step
    return Score("right" if is_right else "wrong", f"step {found.step}, line {found.line}: {found.code}")


def score_verify(run: PairRun) -> Score:
    """A rewriting is `same`, and a fault is `different` from its own step on."""
    with Checks(run.bench, _NO_SWEEP, Question()) as checks:
        found = checks.compare(*map(identify, run.tasks)).answer
    first = found.first_difference
    answer = f"{found.verdict} at step {first.step}, {first.stage}, {first.where}" if first else found.verdict
    answer += "".join(f"; {note.code}" for note in (found.summary, *found.notes))
    if found.verdict == "inconclusive":
        return Score("can't tell", answer)
    is_right = (found.verdict == "different") == run.truth.is_fault and (first and first.step) == run.truth.step
    return Score("right" if is_right else "wrong", answer)


# A scorer gives None for a pair that asks it nothing.
SCORERS: dict[str, Callable[[PairRun], Score | None]] = {
    "compare": score_compare,
    "explain": score_explain,
    "verify": score_verify,
}
