"""What earlier formats stored by rules that no run follows any more."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.analysis.differences.scalar_gaps import marks_of
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.events import DiscardedPasses, SummedLoss
from orchestrator.report.text.notes import words
from orchestrator.store.baselines import read_baseline
from orchestrator.store.traces import read_trace
from tests.analysis.nightly.made_up import configuration

HERE = Path(__file__).parent


def test_only_a_trace_of_format_1_is_taken_to_sum_discarded_passes():
    for version, sums in ((1, True), (2, False)):
        traces = [read_trace(path.parent) for path in HERE.glob(f"format-{version}/*/cells/*/trace.jsonl")]
        assert {bool(trace.all(SummedLoss)) for trace in traces} == {sums}


def test_the_sums_that_format_2_kept_beside_a_loss_only_say_that_passes_were_discarded(tmp_path):
    lines = [
        {"type": "header", "format": 2},
        {"type": "loss-rule"},
        {"type": "steps", "first": 0, "values": {"loss": [1.0]}},
        {"type": "marks", "first": 0, "values": {"inputs": [0.5], "summed_loss": [3.0]}},
        {"type": "end", "bits": "ab", "summed_bits": "cd", "steps": 1},
    ]
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    trace = read_trace(tmp_path)
    assert (trace.curves["loss"].values.tolist(), list(marks_of(trace)), trace.bits) == ([1.0], ["inputs"], "ab")
    assert trace.all(DiscardedPasses)


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_a_baseline_that_summed_discarded_passes_gives_neither_an_alarm_nor_an_all_clear(shift):
    (old,) = read_baseline(HERE / "baseline-format-1.json").configurations
    losses = [value + shift for value in old.values("loss").values()]
    tonight = configuration(old.axes, loss=losses, fields={"discards": True})
    judgement = judge_night([old], [tonight], Rules())
    assert judgement.status == "broken" and "orch accept" in words(judgement.troubles[0].description)
    assert judge_night([tonight], [tonight], Rules()).status == "ok"
    comparable = judge_night([old], [replace(tonight, discards=False)], Rules())
    assert comparable.status == {-1: "improved", 0: "ok", 1: "regressed"}[shift]


def test_private_values_in_a_baseline_of_format_1_are_masked_as_it_is_read(tmp_path):
    stored = json.loads((HERE / "baseline-format-1.json").read_text())
    stored["configurations"][0]["facts"]["env.HF_TOKEN"] = "planted-value"
    (tmp_path / "old.json").write_text(json.dumps(stored))
    facts = read_baseline(tmp_path / "old.json").configurations[0].facts
    assert "env.HF_TOKEN" in facts and "planted-value" not in str(facts)
