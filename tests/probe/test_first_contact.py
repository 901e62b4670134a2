"""What only a GPU would bring about. It is simulated by further CPU generators, and by its operators' CPU kernels."""

import pytest
import torch

from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.probe.inside.operators import shadows, twins
from orchestrator.records.cells import Interruption
from orchestrator.records.lockstep import Question, Sharing
from orchestrator.workflows.sweep.replays import Replays, leading
from tests.analysis.explain.test_operators import answer_for
from tests.probe.bench import log_of, warnings_of
from tests.probe.resuming_bench import ResumingBench

SIMULATED = """
import sys, torch
from torch import nn
from torch.nn.attention.bias import causal_lower_right
words = sys.argv[1:]
stream = torch.Generator().manual_seed(1 + ("other" in words))
if "second-card" in words:
    torch.cuda.default_generators = (torch.Generator(), stream)
if "mps" in words:
    torch.backends.mps.is_available = lambda: True
    torch.mps.get_rng_state, torch.mps.set_rng_state = stream.get_state, stream.set_state

class Device(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func.__name__ == "randn":
            return func(*args, generator=stream)
        with torch.random.fork_rng(devices=[], enabled=func.__name__ == "lstm"):  # cuDNN keeps a stream of its own
            if func.__name__ == "lstm":
                torch.default_generator.manual_seed(stream.initial_seed())
            return func(*args, **(kwargs or {}))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4, 2, dropout=0.5 * ("lstm" in words))
    def forward(self, x):
        if "causal" in words:
            return nn.functional.scaled_dot_product_attention(self.lstm(x)[0][:, :2], x, x, causal_lower_right(2, 3))
        with Device():
            return self.lstm(x if "lstm" in words else x + torch.randn(2, 3, 4) - torch.randn(2, 3, 4))[0]

torch.manual_seed(0)
net, first = Net(), 0
optimizer = torch.optim.SGD(net.parameters(), 0.1)
if "resumed" in words:
    net.load_state_dict(torch.load("last.pt"))
    first = 2
for step in range(first, 4):
    optimizer.zero_grad()
    net(torch.linspace(-1, 1, 24).view(2, 3, 4)).square().mean().backward()
    optimizer.step()
    if step == 1 and "saves" in words:
        torch.save(net.state_dict(), "last.pt")
"""


@pytest.mark.parametrize(
    ("words", "stepped_over"),
    [
        ("second-card", "other-random-draws"),
        ("mps", "other-random-draws"),
        ("lstm", "dropout-turned-off"),
        ("causal", ""),
    ],
)
def test_a_devices_random_numbers_and_masks_are_no_difference(bench, words, stepped_over):
    script = bench.script(SIMULATED)
    tasks = [bench.task(script, words, side, axes={"side": side}) for side in ("one", "other")]
    with Replays(bench, None) as replays:
        result = compare_runs(replays, tuple(map(replays.unrun, tasks)), Question())
    assert (result.verdict, result.steps) == ("same", 4), result
    assert stepped_over in ["", *(note.code for note in result.stepped_over)]


def test_a_resume_that_loses_a_devices_rng_state_is_told_so(tmp_path):
    lab = ResumingBench(tmp_path)
    script = str(lab.script(SIMULATED))
    for device in ("second-card", "mps"):
        killed = {"axes": {"interrupt": "2"}, "interruption": Interruption(step=2, resume=(script, device, "resumed"))}
        answer = lab.compare(lab.task(script, device, "saves"), lab.task(script, device, "saves", **killed), 4)
        assert answer.lost == ("random",), answer
    lab.close()


SWITCHES = """
import torch
backends, net = torch.backends, torch.nn.Linear(2, 2)
{}
net(torch.ones(2)).sum().backward()
print("read", backends.cuda.matmul.allow_tf32, backends.cudnn.allow_tf32, torch.get_float32_matmul_precision())
"""


@pytest.mark.parametrize(
    ("precision", "line", "read"),
    [
        ("tf32", "backends.cuda.matmul.fp32_precision = 'ieee'", "False True highest"),
        ("fp32", "backends.cuda.matmul.fp32_precision = 'tf32'", "True False high"),
        ("lifted", "torch.set_float32_matmul_precision('medium')", "False False highest"),
        ("lifted", "backends.fp32_precision = 'tf32'", "False False highest"),
    ],
)
def test_both_sets_of_tf32_switches_can_still_be_read(bench, precision, line, read):
    task = bench.task(bench.script(SWITCHES.format(line)), precision=None if precision == "lifted" else precision)
    stored = bench.start(leading(task, Sharing(lifted=True)) if precision == "lifted" else task)
    assert f"read {read}\n" in log_of(stored)


CHOOSES = """
import os, types, torch
os.environ["CUDA_VISIBLE_DEVICES"] = "1"
torch.cuda.is_initialized, torch.cuda.get_device_name, torch.cuda.current_device = lambda: True, lambda: "V100", int
torch.cuda.get_arch_list, torch.cuda.get_device_capability = list, lambda: (7, 0)
torch.cuda.is_current_stream_capturing = bool
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(uuid="b2")
torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
"""


@pytest.mark.parametrize(("given", "is_told"), [("GPU-a1", True), ("GPU-b2", False), ("0", True), ("0,1", False)])
def test_a_card_that_the_script_chose_itself_is_noticed(bench, given, is_told):
    stored = bench.run(bench.script(CHOOSES), env={"ORCH_PROBE_GPUS": given})
    assert ["V100 (CUDA_VISIBLE_DEVICES=1)" in text for text in warnings_of(stored)] == [True] * is_told


@pytest.mark.parametrize(("is_causal", "heads"), [(True, 4), (False, 2)])
def test_fused_attention_by_its_formula_is_what_a_float64_kernel_gives(is_causal, heads):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, count, 5, 8, dtype=torch.float64) for count in (4, heads, heads))
    forward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    given = (query, key, value, 0.0, is_causal)
    output, sums = forward(*given)
    back = (torch.randn_like(output), *given[:3], output, sums, *given[3:])
    found = [*twins.by_formula(forward, given, {}), *twins.by_formula(backward, back, {})]
    torch.testing.assert_close(found, [output, *backward(*back)])


def test_a_fused_optimizers_counters_stay_in_float32():
    adam, seen = torch.ops.aten._fused_adam_.default, []

    class Kernel:
        _schema = adam._schema

        def __call__(self, *args, **kwargs):
            seen.extend(each[0].dtype for each in args if each)

    state = [[torch.ones(3)] for _ in range(4)]
    shadows.in_float64(Kernel(), (*state, [], [torch.tensor(1.0)]), {}, shadows.widened)
    assert seen == [torch.float64] * 4 + [torch.float32]


DROPS = """
import sys, torch
from torch import nn
class Net(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        x = (x.to(getattr(torch, sys.argv[1])) + 300).float() - 300  # here
        return torch.native_dropout(x, 0.2, True)[0]
torch.manual_seed(0)
net = Net(16, 16)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range(3):
    net(torch.randn(32, 16)).square().mean().backward()
    optimizer.step()
"""


def test_a_loss_of_precision_is_followed_through_a_fused_dropout(bench):
    found = answer_for(bench, DROPS, ["float32"], ["bfloat16"]).explanation
    assert found.code.endswith("# here") and found.cause == "precision-lost"
