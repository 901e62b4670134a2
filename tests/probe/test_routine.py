"""The probe's short ways through a routine step record what its general ways do."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.probe.inside.inspection.fingerprints import weights_for
from orchestrator.probe.inside.recording.marks import INPUT_SAMPLES, WeightsMark, mark
from orchestrator.probe.inside.recording.models import Tracked
from orchestrator.store.traces import read_lines
from tests.probe.bench import printed, warnings_of
from tests.probe.scripts import LOOPS, script

RECORDER = "import sys, torch\nRecorder = sys.modules['_orch_probe.recording.recorder'].Recorder\n"
NEVER_ROUTINE = RECORDER + "Recorder.is_routine = property(lambda _: False, lambda *_: None)\n"
LATE_CHANGES = {
    "a layer is added": "model.append(nn.Linear(1, 1)); optimizer.add_param_group({'params': model[4].parameters()})",
    "a layer is frozen": "model[0].requires_grad_(False)",
    "a weight is replaced": "optimizer.param_groups[0]['params'][0] = model[0].weight = nn.Parameter(x[:16].clone())",
    "all is cast": "model.double(); optimizer.state.clear(); x, y = x.double(), y.double()",
    "a pass is discarded": "loss_of().backward()",
    "an evaluation has gradients": "model.eval()(x); model.train()",
    "the rate is a tensor": "optimizer.param_groups[0]['lr'] = torch.tensor(0.01)",
    "the model is traced": "torch.jit.trace(model, x, check_trace=False)",
    "a NaN comes": "y = y * float('nan')",
}
CHANGING = """
for step in range(10):
    if step == 7:
        {}
    optimizer.zero_grad()
    loss_of().backward()
    optimizer.step()
"""
SCRIPTS = LOOPS | {name: script(CHANGING.format(change)) for name, change in LATE_CHANGES.items()}


def recorded(stored):
    assert stored.result.status == "done", stored.result.log_tail
    found = {}
    for _, line in read_lines(stored.folder / "trace.jsonl"):
        if line["type"] in ("steps", "marks"):
            for name in line["values"].keys() - {"step_time", "host_memory"}:
                steps = enumerate(line["values"][name], line["first"])
                found |= {(name, step): repr(value) for step, value in steps if value is not None}
        elif line["type"] in ("end", "symptom", "warning"):
            found.setdefault(line["type"], []).append(line)
    return found


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_trace_is_the_same_without_the_short_ways(bench, name):
    short, general = (bench.run(bench.script(start + SCRIPTS[name])) for start in ("", NEVER_ROUTINE))
    assert recorded(short) == recorded(general)
    assert not any("The probe failed" in text for text in warnings_of(short))


@pytest.mark.quick
def test_a_plain_loop_takes_the_short_ways(bench):
    general = "del Recorder.add_loss, Recorder.identify, sys.modules['_orch_probe.hooks.forward'].Forward._place"
    stored = bench.run(bench.script(RECORDER + script(CHANGING.format(general))))
    assert printed(stored, "weights")
    assert recorded(stored) == recorded(bench.run(bench.script(script(CHANGING.format("pass")))))


@given(st.integers(0, 5000), st.integers(0, 7), st.sampled_from([torch.float32, torch.int64]))
def test_a_mark_read_from_memory_is_the_one_that_torch_gives(count, offset, dtype):
    values = (torch.arange(count + offset) * 37 % 101).to(dtype)[offset:]
    assert mark(values, INPUT_SAMPLES) == pytest.approx(mark(values.double(), INPUT_SAMPLES), abs=1e-9)


def test_the_weights_mark_follows_a_tensor_that_changes_moves_or_goes():
    table = {0: torch.nn.Parameter(torch.ones(4))}
    weights, factors = WeightsMark([Tracked("weight", table, 0, True)]), weights_for("marks", 4096, 1).view(-1)
    assert weights.take() == pytest.approx(factors[:4].sum().item())
    table[0].data.mul_(2)
    assert weights.take() == pytest.approx(2 * factors[:4].sum().item())
    table[0].data = table[0].data[:3]
    assert weights.take() == pytest.approx(2 * factors[:3].sum().item())
    table[0].data = torch.full((3,), 5.0)
    assert weights.take() == pytest.approx(5 * factors[:3].sum().item())
    table[0].data = table[0].data.half()
    assert weights.take() is None
    del table[0]
    assert weights.take() is None
