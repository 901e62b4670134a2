"""A large model's tensors are handed over only where the answer needs them."""

import pytest

from orchestrator.analysis.lockstep import reach
from orchestrator.records.lockstep import Question
from orchestrator.workflows.sweep.replays import Replays

# 36 MiB of frozen weights, and 5 MiB that are trained.
SCRIPT = """
import sys, time, torch
from torch import nn
words = sys.argv[1:]
torch.manual_seed(int("seed" in words))
frozen, head = nn.Embedding(9 * 1024, 1024).requires_grad_(False), nn.Linear(1024, 1280)
model = nn.Sequential(frozen, head).to(torch.bfloat16 if "bf16" in words else torch.float32)
optimizer = torch.optim.SGD(head.parameters(), 0.1)
for step in range(60 if "slow" in words else 6):
    output = model(torch.arange(8) + step).float()
    if "tight" in words and frozen.weight.dtype == torch.float32:
        raise MemoryError("simulated: no room for the frozen weights in float32")
    loss = (output * 3).square().mean() / 9 if "rounding" in words else output.square().mean()
    optimizer.zero_grad()
    (loss * (1.01 if f"fault={step}" in words else 1)).backward()
    optimizer.step()
    time.sleep(0.3 * ("slow" in words))
"""


class Counting(Replays):
    def lead(self, *args):
        leader = super().lead(*args)
        self.sent.append(round(sum(path.stat().st_size for path in leader.folder.glob("files/*/*/*")) / 2**20))
        return leader


def compared(bench, both, second, **asked):
    script = bench.script(SCRIPT)
    tasks = [bench.task(script, *f"{both} {own}".split(), axes={"side": own}) for own in ("first", second)]
    with Counting(bench, None) as replays:
        replays.sent = []
        result = reach.compare_runs(replays, tuple(map(replays.unrun, tasks)), Question(**asked))
    return result, replays.sent, {note.code: note.fields for note in (*result.notes, *result.stepped_over)}


@pytest.mark.parametrize(
    ("second", "verdict", "mebibytes", "code"),
    [
        ("fault=0", "different", [15], None),
        ("rounding", "same", [15], "steps-not-held"),
        ("seed", "same", [15, 56], "other-initial-draws"),
        ("rounding fault=5", "different", [15, 30], None),
    ],
)
def test_what_is_equal_is_never_copied_and_a_drift_is_told_or_taken_away(bench, second, verdict, mebibytes, code):
    result, sent, notes = compared(bench, "", second)
    assert (result.verdict, sent) == (verdict, mebibytes) and code in (None, *notes)


def test_a_lift_that_does_not_fit_leaves_the_frozen_weights_narrow(bench):
    result, _, notes = compared(bench, "bf16 tight", "fault=1")
    assert (result.verdict, result.first_difference.step, result.sharing.lean) == ("different", 1, True)
    assert "lifted-to-float32" in notes


def test_slow_steps_are_fewer_and_it_says_so(bench, monkeypatch):
    monkeypatch.setattr(reach, "_FIRST_SECONDS", 0.5)
    result, _, notes = compared(bench, "slow", "second", budget=0.5)
    assert result.verdict == "same" and notes["few-steps"]["steps"] == result.steps < 10
