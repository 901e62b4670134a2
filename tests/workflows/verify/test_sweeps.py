"""What `orch run` makes of a resumed cell."""

from pathlib import Path

import pytest

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.differences.unverified import caveats_among
from orchestrator.analysis.verify.in_sweeps import with_lost_state
from orchestrator.records.cells import Interruption
from orchestrator.records.findings import Findings
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.replays import Replays

SCRIPT = str(Path(__file__).with_name("resumable.py"))


@pytest.fixture(scope="module")
def straight(lab):
    return lab.run(SCRIPT, axes={"interrupt": "never"})


def resumed(lab, flags="", at=15):
    interruption = Interruption(step=at, resume=(SCRIPT, "--resume", "last.pt", *flags.split()))
    return lab.run(SCRIPT, axes={"interrupt": str(at)}, interruption=interruption)


def test_the_joined_trace_of_a_whole_checkpoint_is_the_straight_runs(lab, straight):
    one, other = read_trace(straight.folder), read_trace(resumed(lab).folder)
    assert one.bits == other.bits
    for name in ("loss", "grad_norm", "lr"):
        assert one.curves[name].values.tolist() == other.curves[name].values.tolist()


def test_lost_adam_state_is_neither_rounding_nor_another_start(lab, straight):
    cells, replays = (straight, resumed(lab, "--forget optimizer")), Replays(lab, None)
    comparison = compare_cells(replays, cells)
    assert comparison.first_difference.step >= 20 and comparison.first_difference.stage != "init"
    findings = with_lost_state(replays, Findings(verdict="diverged", comparison=comparison), cells)
    first = findings.first_difference
    assert (findings.lost, first.step, first.stage, first.kind) == (("optimizer",), 20, "update", "material")


def test_a_run_that_was_never_interrupted_rules_out_agreement(lab):
    stored = resumed(lab, at=55)
    (caveat,) = caveats_among([stored], {stored.id: read_trace(stored.folder)})
    assert (caveat.what.code, caveat.what.fields["step"]) == ("no-later-checkpoint", 50)
