"""Symptoms, reproducibility and doubts, from real runs to findings."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.analysis.differences.evidence import add_evidence, quick_findings
from orchestrator.analysis.differences.mismatches import mismatches_of
from orchestrator.analysis.verdict.judging import judge
from orchestrator.report.text.notes import worded
from orchestrator.store.traces import read_trace
from orchestrator.workflows.compare import is_unfinished
from orchestrator.workflows.sweep.locate import locate
from orchestrator.workflows.sweep.next_commands import run_command
from orchestrator.workflows.sweep.replays import Replays
from orchestrator.workflows.sweep.views import read_traces, table_of
from tests.probe.bench import HERE, curve, printed
from tests.probe.scripts import LOOPS, PLAIN, script

SWEEP = SimpleNamespace(matrix=SimpleNamespace(cluster_flags=(), invocation=("matrix.yaml",)))


def findings_for(bench, cells):
    traces = read_traces(cells)
    table = table_of(cells, traces)
    return worded(add_evidence(Replays(bench, None), cells, traces, table.runs, judge(table)))


def quick_findings_for(bench, cells):
    traces = read_traces(cells)
    return quick_findings(Replays(bench, SWEEP), cells, traces, table_of(cells, traces).runs, run_command(SWEEP.matrix))


def sweep(bench, source, axis, values, seeds=2, repeats=1, setting=None):
    """The axis's value is the script's argument, and with `setting`, that setting's value too."""
    path = bench.script(source)
    cells = [
        bench.run(
            path, str(value), axes={axis: str(value)}, seed=seed, repeat=repeat, **{axis: value} if setting else {}
        )
        for seed in range(seeds)
        for value in values
        for repeat in range(repeats)
    ]
    assert all(stored.result.status == "done" for stored in cells), [stored.result.log_tail for stored in cells]
    return findings_for(bench, cells)


def symptoms(bench, body, **options):
    stored = bench.run(bench.script(script(body, **options)))
    assert stored.result.status == "done", stored.result.log_tail
    return {(symptom.kind, symptom.where) for symptom in findings_for(bench, [stored]).symptoms}


FIRST_LAYER = {"0.weight", "0.bias"}


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("model[1].register_forward_hook(lambda module, inputs, output: output.detach())", "no-gradient"),
        ("optimizer = torch.optim.SGD(model[3].parameters(), 0.1)", "no-update"),
        (
            "optimizer = torch.optim.SGD([dict(params=model[i].parameters(), lr=i / 30) for i in (0, 3)], 0.1)",
            "no-update",
        ),
        ("model[0].requires_grad_(False)", None),
    ],
)
def test_a_layer_that_does_not_learn_is_a_symptom_unless_it_is_frozen(bench, change, kind):
    body = change + PLAIN.replace("p.grad.double()", "p.double()")
    assert symptoms(bench, body) == {(kind, name) for name in FIRST_LAYER if kind}


def test_a_bias_that_batchnorm_takes_away_and_masked_logits_are_no_symptoms(bench):
    body = "model[1] = nn.BatchNorm1d(16)\noptimizer = torch.optim.SGD(model.parameters(), 1e-3)" + PLAIN
    body += "model[3].register_forward_hook(lambda m, i, out: out.masked_fill(y > 0, -torch.inf))\nmodel.eval()(x)"
    assert symptoms(bench, body) == set()


def test_a_bias_that_a_loss_of_differences_cancels_is_no_symptom(bench):
    body = "def loss_of():\n    return model(torch.randn(8, 6)).mean() - model(torch.randn(8, 6) + 1).mean()\n"
    body += "for _ in range(30):\n    optimizer.zero_grad()\n    loss_of().backward()\n    optimizer.step()\n"
    assert symptoms(bench, body + "assert not model[3].bias.grad.any()") == set()


def test_a_script_that_forgets_to_step_is_told_so(bench):
    found = symptoms(bench, PLAIN.replace("optimizer.step()", "pass"))
    assert found == {("no-update", name) for name in FIRST_LAYER | {"3.weight", "3.bias"}}


def test_a_teacher_is_no_symptom(bench):
    teacher = "teacher = nn.Linear(6, 1)\ndef batch():\n    with torch.no_grad():\n        return x, teacher(x)\n"
    assert symptoms(bench, teacher + PLAIN) == set()


def test_parameters_on_two_devices_are_a_symptom(bench):
    body = "model[3].spare = nn.Parameter(torch.empty(1, device='meta'))\nloss_of().backward()\noptimizer.step()\n"
    assert symptoms(bench, body + "del model[3].spare") == {("mixed-devices", "cpu and meta")}


@pytest.mark.parametrize("kept", ["torch.ones(100_000)", "loss.item()"])
def test_memory_that_grows_by_the_step_is_a_symptom(bench, kept):
    body = "import time\nkept = []" + PLAIN.replace("range(8)", "range(60)")
    found = symptoms(bench, f"{body}    kept.append({kept})\n    time.sleep(0.005)\n")
    assert found == ({("memory-growth", "host")} if "ones" in kept else set())


def test_the_first_non_finite_value_is_named_with_its_step(bench):
    stored = bench.run(HERE / "planted.py", "--fault", "nan", "--at", "6", "--steps", "9")
    (symptom,) = findings_for(bench, [stored]).symptoms
    assert (symptom.kind, symptom.where, symptom.step) == ("non-finite", "the first input of head", 6)


def test_repeats_say_where_they_first_differ_and_which_setting_ends_it(bench):
    jitter = "import os\nif sys.argv[1] == 'racy':\n"
    # A factor for each element: float32 has so few this near 1 that two runs would often draw the same single one.
    jitter += "    noise = lambda g: torch.tensor(list(os.urandom(g.numel()))).view_as(g) * 2.5e-8\n"
    jitter += "    model[0].weight.register_hook(lambda g: g * (1 + noise(g)))\n"
    jitter += "torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))\n"
    found = sweep(bench, script(jitter + PLAIN), "mode", ["safe", "racy"], seeds=3, repeats=2)
    first, repeats = found.first_difference, found.reproducibility
    assert (found.verdict, found.reproducible) == ("within-noise", False)
    assert (first.step, first.stage, first.where, first.kind) == (0, "gradients", "0.weight", "rounding")
    assert (repeats.ended_by, repeats.changes_outcome, repeats.operations) == (("mode=safe",), False, ("put_",))
    assert repeats.gap[0] == (0, 0.0)


def test_equal_runs_are_identical_and_reproducible(bench):
    found = sweep(bench, LOOPS["plain"], "mode", ["a", "b"], repeats=2)
    assert (found.verdict, found.reproducible, found.first_difference, found.warnings) == ("identical", True, None, ())


@pytest.mark.parametrize(
    ("source", "axis", "values", "words"),
    [
        (script("torch.set_num_threads(1)" + PLAIN), "threads", [1, 2], "threads=2 was asked for"),
        (script("torch.use_deterministic_algorithms(False)" + PLAIN), "deterministic", [False, True], "ran with det"),
        (script("model.double(); x, y = x.double(), y.double()" + PLAIN), "precision", ["bf16", "fp16"], "float64"),
        (script("model(x)"), "threads", [1, 2], "no training step"),
    ],
    ids=["threads", "deterministic", "precision", "no step"],
)
def test_a_cell_that_was_not_as_asked_is_not_cleared(bench, source, axis, values, words):
    found = sweep(bench, source, axis, values, setting=True)
    assert found.verdict == "inconclusive"
    assert any(words in warning for warning in found.warnings), found.warnings


def test_the_tf32_flags_count_only_on_cuda(bench):
    source = script("torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True" + PLAIN)
    stored = bench.run(bench.script(source), precision="fp32")
    trace = read_trace(stored.folder)
    simulated_cuda = replace(trace, observed=trace.observed | {"device": "cuda"})
    assert list(mismatches_of(stored.task, trace, True)) == []
    assert "TF32 on" in worded(next(mismatches_of(stored.task, simulated_cuda, True)).what)


def test_a_metric_that_steps_cut_off_leaves_the_verdict_open_but_not_a_quick_run(bench):
    path = bench.script(script(PLAIN + "print('test_loss', 0.5)"))
    tasks = [bench.task(path, axes={"x": value}, seed=seed, steps=2) for seed in range(2) for value in "ab"]
    cells = [bench.start(replace(task, metrics={"test_loss": None})) for task in tasks]
    findings = findings_for(bench, cells)
    assert findings.verdict == "inconclusive" and "before it printed test_loss" in findings.summary
    assert quick_findings_for(bench, cells[:2]).verdict == "identical"


def test_a_comparison_whose_replay_cannot_run_is_unfinished_unless_the_stored_numbers_answer(bench):
    path = bench.script(
        script(
            PLAIN + "model.eval()(x * float(sys.argv[1]))",
        )
    )
    cells = [bench.run(path, value, axes={"x": value}) for value in ("1", "1.000001", "2")]
    assert not is_unfinished(locate(bench, None, *cells[:2]))
    path.write_text("raise ValueError")
    assert is_unfinished(locate(bench, None, *cells[:2]))
    plain = locate(bench, None, cells[0], cells[2])
    assert (plain.first_difference.step, plain.first_difference.stage, is_unfinished(plain)) == (7, "evaluation", False)


def test_a_script_that_drops_the_probe_is_told_so(bench):
    stored = bench.run("python", "-E", "-c", "pass", precision="bf16")
    assert any("the probe never loaded" in warning for warning in findings_for(bench, [stored]).warnings)


def test_an_evaluation_that_differs_unseen_by_any_metric_is_not_identical(bench):
    body = PLAIN + "with torch.no_grad():\n    model.eval()(x * float(sys.argv[1]))\n"
    found = sweep(bench, script(body), "scale", [1, 2])
    assert (found.verdict, found.first_difference.stage) == ("inconclusive", "evaluation")


def test_quick_looks_past_an_axis_that_only_rounds_and_witnesses_save_the_replay(bench):
    cells = [
        bench.run(HERE / "planted.py", "--rounding", rounding, "--fault", fault, axes=axes, steps=5)
        for rounding in "01"
        for fault in ("none", "data")
        for axes in [{"rounding": rounding, "fault": fault}]
    ]
    bench.replays.clear()
    found = quick_findings_for(bench, cells)
    assert found.next_steps[0].command == "orch run matrix.yaml"
    assert (found.verdict, found.first_difference.stage) == ("inconclusive", "data")
    assert found.comparison.labels == ("fault=none", "fault=data")
    assert bench.replays == []


# With no attempts, torch's look-up of its own address asks no name server.
LOOPBACK_ONLY = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "RES_OPTIONS": "attempts:0"}
RANKS = """
import os
torch.distributed.init_process_group("gloo", "file://" + os.path.abspath("meeting"), rank=rank, world_size=2)
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(model)
for step in range(8):
    optimizer.zero_grad()
    loss = loss_of(model if sys.argv[1] == "wrapped" else model.module)
    loss.backward()
    optimizer.step()
    if rank == 1:
        print("loss", loss.item(), flush=True)
torch.distributed.barrier()
if rank == 1:
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize("call", ["wrapped", "bypassed"])
def test_each_rank_has_a_trace_and_replicas_must_agree(bench, call):
    path = bench.script(script(f"import os\nrank = int(os.fork() == 0){RANKS}"))
    stored = bench.run(path, call, world_size=2, env=LOOPBACK_ONLY)
    assert curve(stored, rank=1) == printed(stored) != curve(stored)
    assert read_trace(stored.folder).observed["world_size"] == 2
    disagreeing = [text for text in findings_for(bench, [stored]).warnings if "replicas disagree" in text]
    assert len(disagreeing) == (call == "bypassed")


STAGED = """
import subprocess, sys, torch
if sys.argv[1] == "staged":
    for stage in ("first", "second"):
        subprocess.run([sys.executable, sys.argv[0], stage], check=True)
    sys.exit()
torch.manual_seed(0)
x, model = torch.randn(8, 4), torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
if sys.argv[1] == "second":
    model.load_state_dict(torch.load("weights.pt"))
for _ in range(12 if sys.argv[1] == "straight" else 6):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()
torch.save(model.state_dict(), "weights.pt")
"""


def test_a_run_in_two_processes_is_identical_to_the_same_run_in_one(bench):
    path = bench.script(STAGED)
    cells = [bench.run(path, mode, axes={"mode": mode}) for mode in ("straight", "staged")]
    assert [read_trace(stored.folder).steps for stored in cells] == [12, 12]
    assert quick_findings_for(bench, cells).verdict == "identical"
