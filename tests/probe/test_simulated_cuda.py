"""What the probe does on a GPU that its torch can't use. The GPU is simulated by torch.cuda's answers."""

from dataclasses import replace

import pytest

from orchestrator.analysis.differences.mismatches import mismatches_of
from orchestrator.analysis.verdict.confounders import with_confounders
from orchestrator.execution.worker.outcomes import classify
from orchestrator.records.runs import Run, Table
from orchestrator.records.tasks import Placement
from orchestrator.report.text.notes import words
from orchestrator.store.traces import read_trace
from tests.gpu.runner import HERE
from tests.probe.bench import log_of
from tests.probe.scripts import LOOPS

CARD = """
import torch
torch.cuda.is_initialized, torch.cuda.get_device_name = lambda: True, lambda: "Card"
torch.cuda.get_arch_list, torch.cuda.get_device_capability = lambda: {}, lambda: {}
torch.nn.Linear(2, 2)(torch.ones(2))
print("ran")
"""


@pytest.mark.parametrize(
    ("built", "capability", "runs"),
    [
        (["sm_75", "sm_80", "sm_120", "compute_120"], (7, 0), False),
        (["sm_70", "sm_86"], (9, 0), False),
        (["sm_70", "sm_86", "compute_86"], (9, 0), True),
        (["sm_80"], (8, 9), True),
        (["gfx90a"], (9, 0), True),
    ],
)
def test_torchs_own_list_decides_whether_it_has_kernels(bench, built, capability, runs):
    stored = bench.run(bench.script(CARD.format(built, capability)))
    assert ("ran\n" in log_of(stored)) == runs
    if not runs:
        failure, reason = classify(stored.result.exit_code, log_of(stored), short_of_memory=False)
        assert failure == "environment" and "has no kernels for the Card" in reason


def test_a_run_on_the_cpu_is_a_mismatch_where_an_accelerator_was_asked_for(bench):
    stored = bench.run(bench.script(LOOPS["plain"]))
    task = replace(stored.task, placement=Placement(backend="cuda"))
    assert list(mismatches_of(task, read_trace(stored.folder), True)) == []
    task = replace(task, settings=replace(task.settings, accelerator="A100"))
    (caveat,) = mismatches_of(task, read_trace(stored.folder), True)
    assert words(caveat.what) == "backend=cuda was asked for, and the script ran with its parameters on cpu"


def test_a_device_that_moved_unasked_is_a_confounder(bench):
    cells = [bench.run(bench.script(LOOPS["plain"]), axes={"torch": version}) for version in ("1", "2")]
    table = Table(tuple(Run(id=stored.id, axes=stored.cell.axes) for stored in cells), ("torch",))
    traces = {stored.id: read_trace(stored.folder) for stored in cells}
    assert with_confounders(table, cells, traces, ()).bystanders == ()
    traces[cells[0].id].observed["device"] = "cuda"
    assert with_confounders(table, cells, traces, ()).bystanders == ("device",)


def test_steps_in_a_cuda_graph_rule_out_agreement(bench):
    stored = bench.run(HERE / "scripts/captured.py", "cpu")
    (caveat,) = mismatches_of(stored.task, read_trace(stored.folder), True)
    assert caveat.what.code == "graph-steps-unseen"
