"""Where two recordings aren't enough, the commands that orch prints get the rest."""

import subprocess
import sys

import pytest

from orchestrator.errors import InputError
from orchestrator.workflows.recordings.pairs import compare_recordings, explain_recordings, verify_recordings
from tests.recorder.machines import manifest
from tests.workflows.recordings.toy import ACTIVATE, LOAD, SCRIPT, Machine, obeyed


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("quirks", "line", "stage"), [("load@5000", LOAD, "data"), ("rounds activate@5000", ACTIVATE, "forward")]
)
def test_a_late_fault_takes_one_more_recording_a_side(inbox, quirks, line, stage):
    machines = Machine("a", inbox), Machine("b", inbox, quirks)
    for machine in machines:
        machine.record(arguments=["5100"])
    answer, comparison, about = explain_recordings(["a.orch", "b.orch"])
    assert answer.explanation is None
    assert (comparison.first_difference.step, comparison.first_difference.stage) == (5000, stage)
    assert compare_recordings(["a.orch", "b.orch"])[1].next_steps == about.next_steps
    words = obeyed(about.next_steps, *machines)
    assert words == ["explain", "a-2.orch", "b-2.orch"]
    assert (manifest("b-2.orch")["holds"], manifest("b-2.orch")["follows"]) == (["values"], None)
    answer, comparison, about = explain_recordings(words[1:])
    assert (answer.explanation.line, answer.explanation.step, answer.explanation.stage) == (line, 5000, stage)
    assert comparison.first_difference.location
    assert not about.next_steps


def test_lockstep_steps_over_other_initial_weights(inbox):
    reseeded = Machine("b", inbox, "activate@20")
    reseeded.script = reseeded.script.replace("manual_seed(0)", "manual_seed(1)")
    machines = Machine("a", inbox), reseeded
    for machine in machines:
        machine.record()
    assert verify_recordings(["a.orch", "b.orch"], None, explain=False)[0].verdict == "inconclusive"
    answer, _, about = explain_recordings(["a.orch", "b.orch"])
    assert answer.explanation is None
    words = obeyed(about.next_steps, *machines)
    assert (manifest("a-2.orch")["holds"], manifest("b-2.orch")["holds"]) == (["tensors", "values"], ["values"])
    answer, comparison, about = explain_recordings(words[:0:-1])
    assert (comparison.first_difference.step, comparison.first_difference.stage) == (20, "forward")
    assert "other-initial-draws" in [note.code for note in comparison.notes]
    assert verify_recordings(words[1:], None, explain=False)[0].verdict == "different"
    assert (answer.explanation.line, answer.explanation.step, about.next_steps) == (ACTIVATE, 20, ())
    with pytest.raises(InputError, match="took its weights from another recording"):
        compare_recordings(["a.orch", "b-2.orch"])


SMALL_CAUSE = SCRIPT.replace("toylib.load(rows)", "rows * toylib.load(torch.ones(6))")
SMALL_BATCH = SCRIPT.replace("randn(32, 6)", "randn(2, 6)")


@pytest.mark.parametrize(
    "script", [SMALL_CAUSE, pytest.param(SMALL_BATCH, marks=pytest.mark.slow)], ids=["small cause", "small batch"]
)
def test_a_line_that_needs_small_values_asks_for_them_and_is_not_guessed(inbox, script):
    machines = Machine("a", inbox, script=script), Machine("b", inbox, "load@0", script=script)
    for machine in machines:
        machine.record()
    answer, comparison, about = explain_recordings(["a.orch", "b.orch"])
    assert (answer.explanation, comparison.first_difference.step) == (None, 0)
    assert all("single numbers and small tensors from the data" in step.reason for step in about.next_steps[:2])
    answer, _, about = explain_recordings(obeyed(about.next_steps, *machines)[1:])
    assert (answer.explanation.line, answer.explanation.call, about.next_steps) == (LOAD, "toylib.load", ())


ONE_ITEM = SCRIPT.replace("toylib.load(rows)", "torch.stack([toylib.load(row) for row in rows.repeat(2, 1)])[31:63]")


@pytest.mark.slow
def test_a_late_fault_in_a_small_value_of_a_late_visit_takes_one_round(inbox):
    quirk = f"load@{64 * 20 + 45}"
    machines = Machine("a", inbox, script=ONE_ITEM), Machine("b", inbox, quirk, script=ONE_ITEM)
    for machine in machines:
        machine.record()
    about = explain_recordings(["a.orch", "b.orch"])[2]
    answer, _, about = explain_recordings(obeyed(about.next_steps, *machines)[1:])
    assert (answer.explanation.line, answer.explanation.step, about.next_steps) == (LOAD, 20, ())


def test_no_recording_is_offered_that_would_end_the_same_way(inbox):
    script = "import sys; sys.settrace(lambda *_: None)\n" + SCRIPT
    for machine in (Machine("a", inbox, script=script), Machine("b", inbox, "load@0", script=script)):
        machine.record()
    answer, _, about = explain_recordings(["a.orch", "b.orch"])
    assert ([note.code for note in answer.notes], about.next_steps) == (
        ["script-has-a-tracer", "no-closer-look-helps"],
        (),
    )
    assert answer.notes[1].endswith("Ruled out, as equal on both sides: the code; the command.")


def test_small_evaluations_that_were_withheld_are_not_called_the_same(inbox):
    script = SCRIPT.replace("toylib.load(rows)", "rows") + "with torch.no_grad():\n    model(toylib.load(rows))\n"
    machines = Machine("a", inbox, script=script), Machine("b", inbox, "load@0", script=script)
    for machine in machines:
        machine.record()
    result, about = verify_recordings(["a.orch", "b.orch"], None, explain=False)
    assert (result.verdict, result.summary.code) == ("inconclusive", "evaluation-withheld")
    assert compare_recordings(["a.orch", "b.orch"])[1].next_steps[:2] == about.next_steps[:2]
    assert verify_recordings(obeyed(about.next_steps, *machines)[1:], None, explain=False)[0].verdict == "different"


KERNEL = """import os
import torch
from torch import nn

if os.environ["MACHINE"]:  # a simulated card, one of whose kernels is wrong
    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl("cumsum", lambda x, dim, dtype=None: x @ torch.ones(x.shape[1], x.shape[1]).triu(1), "CPU")
torch.manual_seed(0)
model = nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step in range(20):
    hidden = model(torch.randn(16, 8)).cumsum(1)
    optimizer.zero_grad()
    hidden.square().mean().backward()
    optimizer.step()
"""


def test_a_wrong_kernel_is_named_and_then_cut_out(inbox):
    machines = Machine("v100", inbox, script=KERNEL), Machine("a100", inbox, "wrong", script=KERNEL)
    for machine in machines:
        machine.record("--steps", "10")
    answer, _, about = explain_recordings(["v100.orch", "a100.orch"])
    assert (answer.explanation.line, answer.explanation.operator) == (12, "aten.cumsum")
    assert answer.explanation.closer_to_float64 in (None, "recording=v100")
    answer, _, about = explain_recordings(obeyed(about.next_steps, *machines)[1:])
    assert not about.next_steps
    broken = "\n".join(KERNEL.splitlines()[5:7]).replace("    ", "")
    run = "import runpy, sys, torch\n{}\nrunpy.run_path(sys.argv[1], run_name='__main__')"
    for prelude, status in (("", 0), (broken, 1)):
        done = subprocess.run(
            [sys.executable, "-c", run.format(prelude), answer.explanation.reproducer], capture_output=True
        )
        assert (done.returncode, b"Traceback" in done.stderr) == (status, False)
