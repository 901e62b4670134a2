"""A loss that is summed, scaled, weighted or partly thrown away blames no axis, and hides no real gap."""

from dataclasses import replace

import pytest

from orchestrator.analysis.differences.evidence import add_evidence, without_replays
from orchestrator.analysis.differences.losses.last_weights import weights_agree
from orchestrator.analysis.verdict.judging import judge
from orchestrator.matrix.loading import load_matrix
from orchestrator.report.text.notes import worded
from orchestrator.store.traces import read_trace
from orchestrator.workflows.nightly.measuring import measure
from orchestrator.workflows.sweep.judging import judge_comparably
from orchestrator.workflows.sweep.replays import Replays
from orchestrator.workflows.sweep.views import read_traces, table_of
from tests.probe.bench import curve, printed

SCRIPT = """
import sys, torch, torch.nn.functional as F
way, rate = sys.argv[1], float(sys.argv[2])
data = torch.Generator().manual_seed(0)
X = torch.randn(256, 4, generator=data)
Y = X.sum(1, keepdim=True) + 0.5 * torch.randn(256, 1, generator=data)
net = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), rate)
for step in range(30):
    chosen = torch.randint(256, (32,))
    x, y = X[chosen], Y[chosen]
    if way.startswith("discarded"):
        net(x).square().mean().backward()
    if way == "discarded-by-hand":
        for parameter in net.parameters():
            parameter.grad.zero_()
    else:
        optimizer.zero_grad()
    batches = {"parts": zip(x.chunk(4), y.chunk(4)), "more data": [(x, y), (X, -Y)]}.get(way, [(x, y)])
    for some_x, some_y in batches:
        loss = F.mse_loss(net(some_x), some_y)
        loss = loss * {"weighted": 0.1, "late": 1 + 9 * (step > 9)}.get(way, 1)
        loss.backward()
    for parameter in net.parameters():
        parameter.grad /= 4 if way == "parts" else 1
    optimizer.step()
    print("loss", loss.item())
print("error", F.mse_loss(net(X), Y).item())
"""


@pytest.fixture(scope="module")
def cells(bench):
    path, made = bench.script(SCRIPT), {}

    def cells_for(ways, rates=("0.1",), seeds=3):
        keys = [(way, rate, seed) for seed in range(seeds) for way in ways for rate in rates]
        for way, rate, seed in set(keys) - made.keys():
            made[way, rate, seed] = bench.run(path, way, rate, axes={"way": way, "rate": rate}, seed=seed)
        return [made[key] for key in keys]

    return cells_for


def findings_for(bench, cells, with_error=False):
    traces = read_traces(cells)
    for stored in cells if with_error else ():
        loss = traces[stored.id].curves["loss"]
        error = replace(loss, steps=loss.steps[-1:], values=loss.values[-1:] * 0 + printed(stored, "error"))
        traces[stored.id].curves["error"] = error
    table = table_of(cells, traces)

    def with_evidence(judged):
        return add_evidence(Replays(bench, None), cells, traces, table.runs, judge(judged))

    return worded(judge_comparably(table, cells, traces, None, with_evidence))


@pytest.mark.parametrize("way", ["discarded", "discarded-by-hand"])
def test_a_discarded_backward_pass_is_not_the_steps_loss(bench, cells, way):
    plain, other = cells(["plain", way], seeds=1)
    assert curve(other) == printed(other) == curve(plain)
    assert read_trace(other.folder).bits == read_trace(plain.folder).bits


def test_runs_that_end_with_the_same_weights_have_not_diverged(bench, cells):
    found = findings_for(bench, cells(["plain", "parts"]))
    assert (found.verdict, found.warnings[0].code) == ("within-noise", "same-weights-other-loss")


def test_another_axis_is_still_judged_beside_one_that_only_rescales_the_loss(bench, cells):
    found = findings_for(bench, cells(["plain", "parts"], rates=("0.1", "0.001")))
    assert (found.verdict, found.culprits) == ("diverged", ("rate",))


@pytest.mark.parametrize("way", ["weighted", "late"])
def test_a_loss_that_is_defined_differently_is_neither_blamed_nor_cleared(bench, cells, way):
    found = findings_for(bench, cells(["plain", way]))
    assert (found.verdict, found.summary.code) == ("inconclusive", "only-loss-is-incomparable")


def test_a_side_that_also_trains_on_other_data_has_diverged(bench, cells):
    assert findings_for(bench, cells(["plain", "more data"])).culprits == ("way",)


def test_the_other_metrics_then_decide(bench, cells):
    found = findings_for(bench, cells(["plain", "weighted"]), with_error=True)
    assert (found.verdict, found.metric, found.warnings[0].code) == ("diverged", "error", "loss-defined-otherwise")


def test_weights_that_hardly_move_do_not_agree_for_that(cells):
    assert weights_agree(*(read_trace(one.folder) for one in cells(["plain"], ("1e-6", "2e-6"), seeds=1))) is False


def test_a_loss_of_format_1_that_summed_discarded_passes_is_compared_with_no_newer_one(bench, cells):
    def as_format_1(way, seed):
        stored = bench.run(summing, way, "0.1", axes={"way": "stored", "rate": "0.1"}, seed=seed)
        path = stored.folder / "trace.jsonl"
        lines = [line for line in path.read_text().splitlines(keepends=True) if '"type":"weights"' not in line]
        path.write_text("".join(lines).replace('"format": 2', '"format": 1'))
        return stored

    def judged(way):
        both = [*cells([way]), *(as_format_1(way, seed) for seed in range(3))]
        traces = read_traces(both)
        return worded(without_replays(both, traces, judge(table_of(both, traces))))

    summing = bench.script(SCRIPT.replace("way, rate =", f"{SUM_EVERY_PASS}\nway, rate ="))
    assert judged("plain").verdict == "identical"
    found = judged("discarded")
    assert (found.verdict, found.culprits) == ("inconclusive", ()) and "an earlier orch" in found.summary


def test_a_night_notes_which_configurations_discard_passes(cells, tmp_path):
    (tmp_path / "matrix.yaml").write_text("command: python -c pass")
    night = measure(load_matrix(tmp_path / "matrix.yaml"), cells(["plain", "discarded"]), "", ("", False), ())
    assert [(each.discards, each.sums_discarded) for each in night] == [(False, False), (True, False)]


SUM_EVERY_PASS = "sys.modules['_orch_probe.recording.recorder'].Recorder.discard_loss = lambda self: None"
