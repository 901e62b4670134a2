"""What a verdict covers, and that the checks leave the run as it was."""

import pytest

from benchmarks.checks.cases import Case, healthy, run_check
from orchestrator.workflows.check import checked, checking
from tests.probe.bench import curve
from tests.support import orch_json

START = """
import gc, torch
from torch import nn
from torch.nn import functional as F
def network():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3))
def train(model, optimizer, steps=8):
    for _ in range(steps):
        x = torch.randn(12, 8)
        optimizer.zero_grad()
        F.cross_entropy(model(x), x[:, :3].argmax(1)).backward()
        optimizer.step()
"""
TRAINING = "model = network()\ntrain(model, torch.optim.Adam(model.parameters()))\n"
LEFT_PADDED = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)
    def forward(self, tokens, mask):
        return self.head((self.embed(tokens) * mask[..., None]).cumsum(1))
model = Model()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5):
    mask = torch.arange(12) >= torch.tensor([0, 3, 5, 6])[:, None]
    tokens = torch.randint(1, 20, (4, 12)) * mask
    optimizer.zero_grad()
    F.cross_entropy(model(tokens, mask)[:, :-1].transpose(1, 2), tokens[:, 1:], ignore_index=IGNORED).backward()
    optimizer.step()
"""
ONE_CHANNEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.GRU(8, 3)
    def forward(self, x):
        return self.rnn(LAYOUT)[0].mean(1)
model = Model()
train(lambda x: model(x[:, None]), torch.optim.Adam(model.parameters()))
"""
SHARDED = """
import os
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
def rank_main(rank, url):
    torch.distributed.init_process_group("gloo", init_method=url, rank=rank, world_size=2)
    torch.manual_seed(0)
    plan = {"0": ColwiseParallel(), "3": RowwiseParallel()}
    model = parallelize_module(network(), init_device_mesh("cpu", (2,)), plan)
    train(model, torch.optim.Adam(model.parameters(), foreach=False))
if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.spawn(rank_main, args=(f"file://{os.getcwd()}/store",), nprocs=2)
"""


def check(bench, body, steps=None):
    return run_check(bench, Case("", START + body), steps)


def results(run):
    return {each.name: each.result for each in run.checks}


@pytest.mark.parametrize("name", ["gpt", "cnn", "tagger", "amp", "moco"])
def test_the_experiments_change_no_bit_of_the_run(bench, name):
    task = bench.task(bench.script(next(case.source for case in healthy() if case.name == name)))
    assert curve(bench.start(checking(task))) == curve(bench.start(task))


def test_a_check_without_its_premise_is_skipped_with_the_reason(bench):
    run = check(bench, TRAINING)
    skipped = {each.name: each.summary.code for each in run.checks if each.result == "skipped"}
    assert (run.verdict, run.steps, run.is_cut_short) == ("passed", 8, False)
    assert skipped == {"ranks": "one-rank"} | {
        name: f"no-premise-for-{name}" for name in ("future", "padding", "data", "checkpoint")
    }


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (f"{TRAINING}raise ValueError('no such column')", "checked-run-failed"),
        ("network()(torch.randn(2, 8))", "checked-run-does-not-train"),
        (TRAINING.replace("()))", "()), steps=1)"), "checks-unanswered"),
        (SHARDED, "checks-unanswered"),
    ],
    ids=["crash", "no-training", "one-step", "sharded"],
)
def test_what_could_not_be_checked_does_not_pass(bench, body, code):
    run = check(bench, body)
    assert (run.verdict, run.summary.code) == ("inconclusive", code), run.failures


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lightning_lm", "hf_trainer"])
def test_a_trainer_on_two_ranks_gets_its_experiments(name, tmp_path):
    source = next(case.source for case in healthy() if case.name == name)
    (tmp_path / "train.py").write_text(
        source.replace('accelerator="cpu",', 'accelerator="cpu", devices=2, strategy="ddp",')
    )
    result = orch_json("check", "--axis", "world_size=2", "--", "python", "train.py", cwd=tmp_path)
    assert {"batch", "future", "ranks"} <= {each["name"] for each in result["checks"] if each["result"] == "passed"}


@pytest.mark.parametrize(("mode", "result"), [("eval", "passed"), ("train", "failed")])
def test_predictions_that_leave_for_numpy_are_an_evaluation(bench, mode, result):
    loop = "for x in torch.utils.data.DataLoader(torch.randn(20, 8), 5):\n    model(x).argmax(1).numpy()"
    body = f"{TRAINING}model.{mode}()\ntorch.set_grad_enabled(False)\n{loop}"
    assert results(check(bench, body))["evaluation"] == result


@pytest.mark.parametrize(("layout", "result"), [("x", "passed"), ("x.view(12, 2, 4).repeat(1, 1, 2)", "failed")])
def test_rows_of_one_sequence_may_interact_and_examples_with_one_channel_may_not(bench, layout, result):
    body = ONE_CHANNEL.replace("LAYOUT", layout)
    assert check(bench, body).verdict == result


def test_a_model_that_is_gone_by_the_end_is_still_judged(bench):
    body = "def main():\n    model = network()\n    train(model, torch.optim.Adam(model[3].parameters()))\n"
    (failure,) = check(bench, f"{body}main()\ngc.collect()").failures
    assert (failure.name, list(failure.summary.fields["names"])) == ("updates", ["0.weight", "0.bias"])


def test_an_endless_loop_that_never_steps_is_stopped(bench):
    body = TRAINING.replace("train(model, ", "own = ").replace(
        "()))", "())\nown.step = lambda: None\ntrain(model, own, 10**9)"
    )
    assert [each.summary.code for each in check(bench, body).failures] == ["never-stepped"]


def test_the_budget_ends_a_long_run(bench):
    script = bench.script(START + TRAINING.replace("()))", "()), 10**9)"))
    run = checked(bench.start(checking(bench.task(script), budget=0.05)))
    assert (run.verdict, run.is_cut_short, run.steps >= 6) == ("passed", True, True)


@pytest.mark.parametrize(("ignored", "result"), [(0, "passed"), (-100, "failed")])
def test_the_last_padding_on_the_left_may_predict_the_first_token(bench, ignored, result):
    assert results(check(bench, LEFT_PADDED.replace("IGNORED", str(ignored))))["padding"] == result


@pytest.mark.parametrize(
    "model",
    [
        "torch.compile(network(), fullgraph=True)",
        "torch.jit.script(network())",
        "nn.Sequential(nn.LazyLinear(16), nn.LazyBatchNorm1d(), nn.utils.spectral_norm(nn.Linear(16, 3)))",
    ],
    ids=["compiled", "scripted", "lazy"],
)
def test_a_model_of_any_make_is_checked(bench, model):
    run = check(bench, TRAINING.replace("network()", model))
    assert (run.verdict, results(run)["batch"]) == ("passed", "passed"), run.summary


@pytest.mark.parametrize(("dtype", "result"), [("float32", "passed"), ("bfloat16", "failed")])
def test_small_updates_are_rounded_away_in_bf16(bench, dtype, result):
    body = f"torch.set_default_dtype(torch.{dtype})\n" + TRAINING.replace("parameters()", "parameters(), 1e-5")
    assert results(check(bench, body))["updates"] == result
