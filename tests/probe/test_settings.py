"""What the probe applies in a cell, and what it leaves alone."""

import math
import pickle
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.differences.mismatches import autocast_complaint
from orchestrator.probe.inside.process.seeds import shift
from orchestrator.report.text.notes import words
from orchestrator.store.traces import read_trace
from tests.probe.bench import HERE, curve, events, log_of, printed, warnings_of
from tests.probe.scripts import LOOPS, PLAIN, script

DRAWS = """
import pickle, random, numpy, torch
{}
print("draws", random.random(), numpy.random.rand(), torch.rand(1).item(), numpy.random.default_rng(3).random())
pickle.dumps([random.seed, numpy.random.seed])
"""
FIXED = "random.seed(42); numpy.random.seed(42); torch.manual_seed(42)"


def draws(stored):
    assert stored.result.status == "done", stored.result.log_tail
    return log_of(stored).split()[1:]


def test_a_fixed_seed_is_shifted_and_seed_zero_leaves_it(bench):
    path = bench.script(DRAWS.format(FIXED))
    zero, one, again, two = (draws(bench.run(path, seed=seed)) for seed in (0, 1, 1, 2))
    assert zero == draws(bench.bare(path))
    assert one == again
    assert all(len(set(values)) == 3 for values in zip(zero, one, two, strict=True))


def test_an_unseeded_script_is_seeded(bench):
    path = bench.script(DRAWS.format(""))
    zero, again, one = (draws(bench.run(path, seed=seed)) for seed in (0, 0, 1))
    assert zero == again
    assert not set(zero) & set(one)


def test_a_script_that_takes_the_seed_is_left_alone(bench):
    path = bench.script(DRAWS.format(FIXED))
    assert draws(bench.run(path, "{seed}", seed=3)) == draws(bench.bare(path))


@given(st.integers(0, 2**63 - 1), st.integers(1, 10_000), st.integers(-1000, 1000))
def test_a_shifted_seed_stays_in_range_and_meets_no_neighbour(value, seed, offset):
    assert shift(value, 0) == value
    assert shift(value, seed) >> 32 == value >> 32
    assert shift(value, seed) != shift(max(value + offset, 0), seed - 1)
    assert pickle.loads(pickle.dumps(shift(None, seed))) is None


def test_a_script_without_torch_pays_for_no_import_and_keeps_its_sitecustomize(bench, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("VALUE = 7\n")
    source = "import sys, sitecustomize; print(sitecustomize.VALUE, sys.path, *sorted(sys.modules))"
    runs = [run("python", "-c", source, env={"PYTHONPATH": str(tmp_path)}) for run in (bench.run, bench.bare)]
    watched, bare = (set(log_of(stored).split()) for stored in runs)
    assert "7" in bare
    assert {name for name in watched ^ bare if not name.startswith("_orch_probe")} <= {"__future__"}
    assert set(read_trace(runs[0].folder).observed) == {"python"}


def test_seeds_reach_a_script_without_torch(bench):
    source = "import random; random.seed(1); print('draw', random.random())"
    assert len({printed(bench.run("python", "-c", source, seed=seed), "draw")[0] for seed in range(3)}) == 3


def test_threads_determinism_and_tf32_are_applied_and_observed(bench):
    stored = bench.run(bench.script(LOOPS["plain"]), threads=2, deterministic=True, precision="tf32")
    expected = {"threads": 2, "deterministic": True, "tf32_matmul": True, "device": "cpu", "dtype": "float32"}
    assert expected.items() <= read_trace(stored.folder).observed.items()


def test_a_setting_in_the_command_is_only_observed(bench):
    stored = bench.run(bench.script(LOOPS["plain"]), precision="bf16", script_applies=("precision",))
    assert read_trace(stored.folder).observed["autocast"] is None


@pytest.mark.parametrize("backend", ["cuda", "mps"])
@pytest.mark.parametrize("source", [LOOPS["plain"], "import torch"], ids=["training", "no training"])
def test_a_cell_without_its_device_fails(bench, backend, source):
    guarded = f"try:\n    exec({source!r})\nexcept BaseException:\n    pass"
    stored = bench.run(bench.script(guarded), backend=backend)
    assert stored.result.status == "failed"
    assert f"this cell is for {backend}" in log_of(stored)
    assert "loss" not in log_of(stored)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", "bfloat16"), ("fp16", "float16")])
def test_a_healthy_model_learns_in_half_precision(bench, precision, dtype):
    words = ["--model", "tanh", "--steps", "60", "--loss", "by-hand"]
    full, half = bench.run(HERE / "planted.py", *words), bench.run(HERE / "planted.py", *words, precision=precision)
    assert read_trace(half.folder).observed["autocast"] == dtype
    assert curve(half) == printed(half) != curve(full)
    ends = [statistics.mean(curve(stored)[-10:]) for stored in (full, half)]
    assert ends[1] == pytest.approx(ends[0], rel=0.02)
    assert ends[1] < 0.7 * curve(half)[0]


POLICY = """
import numpy, torch

class Policy(torch.nn.Linear):
    def forward(self, x):
        self.logits = super().forward(x)
        return torch.distributions.Independent(torch.distributions.Normal(self.logits, 1.0), 1)

policy = Policy(3, 2)
action = policy(torch.randn(8, 3))
assert (policy.logits.dtype, action.mean.dtype) == (torch.bfloat16, torch.float32)
assert policy.logits.detach().numpy().dtype == numpy.asarray(policy.logits.detach()).dtype == numpy.float32
action.log_prob(action.sample()).sum().backward()
assert policy.weight.grad.any()
policy.logits @ torch.ones(2, 2)
"""


def test_bf16_reaches_the_script_only_where_it_cannot_be_widened_and_a_crash_there_is_explained(bench):
    stored = bench.run(bench.script(POLICY), precision="bf16")
    assert "policy.logits @ torch.ones" in log_of(stored)
    assert "orch's autocast" in words(autocast_complaint(stored.task, log_of(stored).splitlines()[-1]))
    assert "no bf16 kernel" in words(
        autocast_complaint(stored.task, "RuntimeError: could not create a primitive descriptor")
    )
    assert autocast_complaint(stored.task, "KeyError: 'behalf'") is None


CHECKPOINTED = """
import sys, torch
from torch.utils.checkpoint import checkpoint

where, reentrant = sys.argv[1], sys.argv[2] == "True"

def through(part, x, here):
    return checkpoint(part, x, use_reentrant=reentrant) if where == here else part(x)

class Net(torch.nn.Sequential):
    def forward(self, x):
        return self[2](through(self[1], self[0](x), "inside"))

torch.manual_seed(0)
net = Net(*(torch.nn.Linear(8, 8) for _ in range(3)))
through(lambda x: net(x).tanh(), torch.randn(4, 8, requires_grad=True), "around").sum().backward()
print("loss", net[1].weight.grad.norm().item())
"""


@pytest.mark.parametrize("where", ["around", "inside"])
@pytest.mark.parametrize("reentrant", ["True", "False"])
def test_activation_checkpointing_recomputes_in_the_same_precision(bench, where, reentrant):
    plain, saving = (bench.run(bench.script(CHECKPOINTED), at, reentrant, precision="bf16") for at in ("no", where))
    assert printed(saving) == printed(plain)


@pytest.mark.parametrize("size", [1e-7, 1e3])
def test_fp16_gradients_neither_vanish_nor_overflow(bench, size):
    body = PLAIN.replace("loss_of()", f"loss_of() * {size * 10}").replace("range(8)", "range(12)")
    path = bench.script(script(f"optimizer = torch.optim.Adam(model.parameters(), 1e-4, eps=1e-20)\n{body}"))
    full, half = bench.run(path), bench.run(path, precision="fp16")
    assert all(map(math.isfinite, curve(half) + curve(half, "grad_norm")))
    assert printed(half, "grad_norm")[-1] == pytest.approx(printed(full, "grad_norm")[-1], rel=0.02)


@pytest.mark.parametrize("loop", ["plain", "accumulation", "two optimizers", "lbfgs", "manual sgd"])
def test_steps_stops_a_script_cleanly(bench, loop):
    source = f"try:\n    exec({LOOPS[loop]!r})\nfinally:\n    print('cleaned up')"
    stored = bench.run(bench.script(source), steps=5)
    assert curve(stored) == printed(stored)
    assert len(curve(stored)) == 5
    assert len(printed(stored, "loss_2")) in (0, 5)
    assert "cleaned up" in log_of(stored)
    assert events(stored, "end")


def test_steps_stops_a_script_that_catches_everything(bench):
    body = "while True:\n    try:\n        loss_of().backward(); optimizer.step()\n    except:\n        pass\n"
    stored = bench.run(bench.script(script(body)), steps=3)
    assert (stored.result.status, len(curve(stored))) == ("done", 3)


def test_only_a_checkpoint_that_was_there_before_gives_a_warning(bench, tmp_path):
    own = "import torch\ntorch.save({'a': 1}, 'last.pt')\ntorch.load('last.pt')\n"
    assert warnings_of(bench.run(bench.script(own))) == []
    saving = bench.script(own.replace("last.pt", f"{tmp_path}/last.pt"))
    assert warnings_of(bench.run(saving)) == []
    bench.bare(saving)
    (loading,) = warnings_of(bench.run(bench.script(f"import torch\ntorch.load('{tmp_path}/last.pt')")))
    assert "last.pt, which is older than the cell" in loading


def test_a_fault_in_the_probe_becomes_a_warning(bench):
    sabotage = "import sys\nfor name in ('closeup', 'models', 'recorder'):\n"
    sabotage += "  vars(sys.modules['_orch_probe.recording.' + name]).update(fingerprint=None, mark=None, Norms=None)\n"
    stored = bench.run(bench.script(sabotage + LOOPS["plain"]))
    assert curve(stored) == printed(stored) == printed(bench.bare(bench.script(LOOPS["plain"])))
    assert warnings_of(stored)
    assert all("The probe failed in" in text for text in warnings_of(stored))


def test_a_script_that_trains_in_a_child_process_is_recorded(bench):
    source = f"import multiprocessing\nchild = multiprocessing.Process(target=exec, args=({LOOPS['plain']!r}, {{}}))\n"
    stored = bench.run(bench.script(source + "child.start(); child.join()"))
    assert curve(stored) == printed(stored)
    assert len(events(stored, "end")) == 1


def test_a_dropped_model_is_freed(bench):
    body = PLAIN + "import weakref\nweight = weakref.ref(model[0].weight)\ndel model, optimizer, loss, loss_of\n"
    body += "import gc; gc.collect()\nprint('freed', int(weight() is None))\nmodel = nn.Identity()"
    assert printed(bench.run(bench.script(script(body))), "freed") == [1]


# With no GPU at hand, the probe is told that the CPU is a device, and each read of a tensor counts as a wait.
SIMULATED_DEVICE = """
import gc
for name, module in list(sys.modules.items()):
    if name.startswith("_orch_probe") and hasattr(module, "on_host"):
        module.on_host = lambda tensor: False
waits = [0] * 605
def counting(read):
    def counted(*args, **kwargs):
        waits[step] += 1
        return read(*args, **kwargs)
    return counted
for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
    setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
losses = torch.zeros(605)
for step in range(605):
    optimizer.zero_grad()
    loss = loss_of()
    loss.backward()
    optimizer.step()
    losses[step] = loss.detach()
    with torch.no_grad():
        model(x)
    if step in (204, 604):
        gc.collect()
        sys._clear_type_cache()  # it keeps up to 4,096 names that torch looked up, by their chance addresses
        print("blocks", sys.getallocatedblocks())
for at, count in enumerate(waits):
    print(f"wait {at}\\n" * count, end="")
for value in losses.tolist():
    print("loss", value)
"""


def test_a_simulated_device_is_read_once_in_100_steps_and_memory_stays_flat(bench):
    stored = bench.run(bench.script(script(SIMULATED_DEVICE)))
    waits = [step for step in printed(stored, "wait") if step >= 5]
    assert len(waits) >= 5
    assert min(later - earlier for earlier, later in zip(waits, waits[1:], strict=False)) >= 100  # noqa: RUF007
    assert curve(stored) == printed(stored)
    early, late = printed(stored, "blocks")
    assert late - early < 40


def test_the_count_of_memory_blocks_shows_a_leak_of_one_object_a_step(bench):
    leaking = "kept = []" + SIMULATED_DEVICE.replace("    loss.backward()", "    loss.backward(); kept += [object()]")
    early, late = printed(bench.run(bench.script(script(leaking))), "blocks")
    assert late - early > 360
