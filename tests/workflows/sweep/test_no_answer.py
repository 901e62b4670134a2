"""What orch never saw gets no green light."""

from dataclasses import replace
from typing import get_args

import pytest

from orchestrator.analysis.differences.evidence import without_replays
from orchestrator.analysis.verdict.judging import judge
from orchestrator.records.findings import Verdict
from orchestrator.records.signals import signal_of
from orchestrator.records.tasks import CellResult
from orchestrator.report.text.notes import worded
from orchestrator.workflows.compare import verdict_of
from orchestrator.workflows.sweep.locate import locate
from orchestrator.workflows.sweep.views import read_traces, table_of
from tests.probe.scripts import PLAIN, script
from tests.support import orch
from tests.workflows.sweep.test_evidence import findings_for, quick_findings_for

SCORE = '{"type": "printed", "name": "score", "steps": [0], "values": [%s]}\n'
BLINDED = "sys.modules['_orch_probe.recording.closeup'].fingerprint = None\n"


def test_only_a_clean_answer_is_status_0():
    statuses = {verdict: signal_of(verdict) for verdict in get_args(Verdict)}
    assert statuses == {"diverged": 1, "within-noise": 0, "identical": 0, "inconclusive": 3}
    assert [signal_of(), signal_of("new word"), signal_of("ok", "broken"), signal_of("broken", "found")] == [3, 3, 3, 1]


def test_check_exits_with_3_on_too_few_runs(tmp_path):
    (tmp_path / "runs.csv").write_text("lib,seed,loss\na,0,0.5\nb,0,0.6\n")
    done = orch("analyze", tmp_path / "runs.csv", "--axes", "lib", "--check", status=3)
    assert done.stdout.startswith("inconclusive")


def scored(stored):
    (stored.folder / "printed.jsonl").write_text(SCORE % (0.5 + stored.cell.seed / 7))
    return stored


def side(bench, value, seed=0):
    """Each prints the same score."""
    if value == "no torch":
        return scored(bench.run("python", "-c", "pass", axes={"side": value}, seed=seed))
    source = script(BLINDED * (value == "blinded") + PLAIN)
    start = bench.bare if value == "no probe" else bench.run
    return scored(start(bench.script(source), axes={"side": value}, seed=seed))


@pytest.mark.parametrize(
    ("other", "over_seeds"), [("no probe", "inconclusive"), ("no torch", "within-noise"), ("blinded", "within-noise")]
)
def test_a_side_that_was_not_watched_is_not_identical(bench, other, over_seeds):
    cells = [side(bench, value, seed) for seed in range(3) for value in ("watched", other)]
    assert worded(quick_findings_for(bench, cells[:2])).verdict == "inconclusive"
    assert findings_for(bench, cells).verdict == over_seeds
    traces = read_traces(cells)
    assert without_replays(cells, traces, judge(table_of(cells, traces))).verdict == over_seeds
    assert verdict_of(locate(bench, None, *cells[:2]))[0] == "inconclusive"


def test_a_metric_that_one_side_never_printed_is_not_identical(bench):
    cells = [side(bench, value) for value in "ab"]
    assert quick_findings_for(bench, cells).verdict == "identical"
    assert verdict_of(locate(bench, None, *cells))[0] == "same"
    (cells[1].folder / "printed.jsonl").unlink()
    assert "side=b seed=0 has no score" in worded(quick_findings_for(bench, cells)).summary


def test_a_value_that_never_ran_is_not_cleared_with_the_others(bench):
    cells = [side(bench, value, seed) for seed in range(2) for value in "abc"]
    lost = CellResult(status="failed", failure="environment", reason="orch's probe failed")
    assert findings_for(bench, [*cells[:-1], replace(cells[-1], result=lost)]).verdict == "identical"
    found = findings_for(bench, [replace(one, result=lost) if one.cell.axes["side"] == "c" else one for one in cells])
    assert found.verdict == "inconclusive" and "side=c could be made (orch's probe failed)" in found.summary


def test_two_runs_that_crash_alike_are_not_the_same(bench):
    path = bench.script(script(PLAIN + "1 / 0"))
    cells = [bench.run(path, axes={"side": value}) for value in "ab"]
    assert verdict_of(locate(bench, None, *cells))[0] == "inconclusive"
