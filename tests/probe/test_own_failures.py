"""A newer torch is simulated by taking from the real one something that the probe leans on."""

import sys

import pytest

from orchestrator.execution.worker.outcomes import classify
from orchestrator.recording_file import RecordingFile
from tests.probe.bench import log_of, warnings_of
from tests.probe.scripts import PLAIN, script
from tests.support import orch

ATTENTION = """
query = torch.ones(1, 1, 4, 8, requires_grad=True)
torch.nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()
"""
SETTINGS = "sys.modules['_orch_probe.inspection.settings']"
UNHOOKED = """
from _orch_probe.hooks.compiling import stay_out_of_graphs
del torch._dynamo.eval_frame._TorchDynamoContext
stay_out_of_graphs(print)
"""
PROBES = {
    "compiling": "del torch._dynamo.eval_frame.skip_code\ntry:\n    torch.compile(model)\nexcept Exception:\n    pass",
    "determinism": f"del torch._C._set_deterministic_algorithms\n{ATTENTION}",
    "settings": f"{PLAIN}{SETTINGS}._tracing_state = lambda: torch._C.gone()\n{PLAIN}",
    "deep in torch": f"{PLAIN}{SETTINGS}._tracing_state = lambda: torch.nn.Linear(None, 1)\n{PLAIN}",
    "a crash without a hook": f"{UNHOOKED}raise ValueError('cannot trace')",
}
SCRIPTS = {
    "forward": "model(torch.ones(1, 99))",
    "a later forward": f"{PLAIN}model(torch.ones(1, 99))",
    "backward": "loss = loss_of()\nloss.backward()\nloss.backward()",
    "step": "optimizer.step(lambda: 1 / 0)",
    "optimizer": "torch.optim.SGD([], 0.1)",
    "numpy": "loss_of().numpy()",
    "load": "torch.load('missing.pt')",
    "scaler": "torch.amp.GradScaler('cpu').scale(None)",
    "import": "import torch._dynamo.missing",
    "after the stop": "try:\n    while True:\n        loss_of().backward(); optimizer.step()\nfinally:\n    1 / 0",
}


def ending(stored):
    assert stored.result.exit_code, log_of(stored)
    return classify(stored.result.exit_code, log_of(stored), short_of_memory=False)


@pytest.mark.parametrize("name", PROBES)
def test_a_hook_that_fails_is_orchs_failure(bench, name):
    failure, reason = ending(bench.run(bench.script(script(PROBES[name])), deterministic=True))
    assert failure == "environment" and reason.startswith("orch's probe failed in ")


@pytest.mark.parametrize("name", SCRIPTS)
def test_an_error_that_only_passes_through_a_hook_is_the_scripts(bench, name):
    stored = bench.run(bench.script(script(SCRIPTS[name])), deterministic=True, precision="bf16", steps=20)
    assert ending(stored)[0] == "crash", log_of(stored)


def test_a_script_that_never_needs_a_missing_hook_runs_on(bench):
    stored = bench.run(bench.script(script(UNHOOKED + PLAIN)))
    assert stored.result.status == "done" and "setting up torch._dynamo" in warnings_of(stored)[0]


def test_a_torch_that_the_probe_cannot_attach_to_ends_the_cell_but_not_a_recorded_job(bench, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '9.0'")
    command = ("python", "-c", "import torch; print('went on')")
    stored = bench.run(*command, env={"PYTHONPATH": str(tmp_path)})
    failure, reason = ending(stored)
    assert failure == "environment" and "setting up torch" in reason and "went on" not in log_of(stored)
    (tmp_path / "train.py").write_text("import torch; print('went on'); 1 / 0")
    done = orch("record", "-o", "a.orch", "--", sys.executable, "train.py", cwd=tmp_path, status=None)
    assert "went on" in done.stdout
    assert RecordingFile(tmp_path / "a.orch").manifest["runs"][-1]["failure"] == "environment"
