"""Real scripts under the real probe: the operator and line that are named, and the reproducer that is offered."""

import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.analysis.differences.locating import compare_cells
from orchestrator.analysis.explain.operators import by_operators
from orchestrator.analysis.explain.replaying import Suspect
from orchestrator.records.differences import Difference
from orchestrator.records.lockstep import Sharing
from orchestrator.records.notes import NOTHING
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.investigating import Investigation
from tests.analysis.explain.operator_faults import FAULTS, HARMLESS, marked_line, script
from tests.probe.bench import HERE, Bench, curve, warnings_of

EVERY_COMMIT = ("variance by squares", "overflow that stays inside", "detached branch", "another activation", "masked")
TORCH_2_0 = ("torch==2.0.1", "numpy==1.26.4")


class ForkingInvestigation(Investigation):
    """Runs a reproducer in a fork, which saves importing torch twice."""

    def offer(self, cells, reproducer):
        folder = Path(tempfile.mkdtemp(dir=self._session.folder))
        for name, data in {"repro.py": reproducer.script.encode(), **reproducer.inputs}.items():
            (folder / name).write_bytes(data)
        ran = [self._session.bare(folder / "repro.py", *words).result for words in (reproducer.first_arguments, ())]
        assert not any("Traceback" in result.log_tail for result in ran)
        return str(folder / "repro.py") if [result.exit_code for result in ran] == [0, 1] else None


def answer_for(bench, source, first, second, suspect=lambda found: found, **options):
    path = bench.script(source)
    sides = enumerate((first, second))
    cells = tuple(bench.run(path, *words, axes={"side": words[-1]}, repeat=n, **options) for n, words in sides)
    replays = ForkingInvestigation(bench, None)
    compared = compare_cells(replays, cells)
    found = Suspect(cells=cells, labels=compared.labels, difference=compared.first_difference)
    return worded(by_operators(replays, suspect(found)))


def cases(names):
    return [name if name in EVERY_COMMIT else pytest.param(name, marks=pytest.mark.slow) for name in names]


def shared_case(name):
    return (HERE / "cases" / name / "train.py").read_text(), ["--precision", "fp32"], ["--precision", "bf16"]


@pytest.mark.parametrize("name", cases(FAULTS))
def test_a_fault_gets_its_line_and_operator(bench, name):
    source, side, wanted = FAULTS[name]
    found = answer_for(bench, source, ["fp32"], [side]).explanation
    assert (found.line, found.cause, found.operator, found.backward) == (marked_line(source), *wanted)
    assert found.code.endswith("# here")
    if found.cause == "precision-lost":
        assert found.closer_to_float64 == "side=fp32"
        assert bool(found.reproducer) == (found.stage != "update")


@pytest.mark.parametrize("name", cases(HARMLESS))
def test_ordinary_bf16_training_gets_no_fault(bench, name):
    assert answer_for(bench, HARMLESS[name], ["fp32"], ["bf16"]).explanation is None


def test_rotary_positions_lose_their_bits_in_the_product(bench):
    found = answer_for(bench, *shared_case("rope-autocast")).explanation
    assert (found.line, found.cause, found.operator) == (27, "precision-lost", "aten.mm")
    assert (found.module, found.module_class) == ("attention", "Attention")
    assert [caller.line for caller in found.stack] == [47, 53, 60]
    assert "aten.cos" in found.summary
    reproducer = Path(found.reproducer)
    assert reproducer.read_text().count("torch.ops.aten") == 2
    assert reproducer.with_name("inputs.safetensors").stat().st_size < 1000


def test_a_nan_in_the_backward_pass_gets_the_forward_line_whichever_side_comes_first(bench):
    source, good, bad = shared_case("sqrt-backward")
    found = answer_for(bench, source, bad, good).explanation
    assert (found.line, found.operator, found.backward, found.stage) == (29, "aten.sqrt", True, "gradients")
    assert (found.module_class, found.closer_to_float64) == ("FrameGate", "side=fp32")


def test_other_data_is_not_blamed_on_the_rounding_that_it_makes_worse(bench):
    source = script("h = F.layer_norm(h, (16,))", setup="x_all = x_all + float(sys.argv[2])", steps=3)
    source = source.replace("h = self.mix(x)", "h = (x * 30).cos()")
    assert answer_for(bench, source, ["bf16", "0"], ["bf16", "500"]).explanation is None


def test_a_kernel_that_gives_another_result_is_compared_with_float64(bench):
    """A registered kernel stands in for a release that broke one."""
    setup = """
        if SIDE == "broken":
            kernels = torch.library.Library("aten", "IMPL")
            good = lambda x: x / (1 + x.neg().exp())
            kernels.impl("silu", lambda x: good(x) if x.dtype == torch.float64 else good(x).round(decimals=1), "CPU")
    """
    source = script("h = F.silu(h)  # here", setup=setup, steps=3)
    found = answer_for(bench, source, ["sound"], ["broken"]).explanation
    assert (found.line, found.cause, found.operator) == (marked_line(source), "result-differs", "aten.silu")
    assert found.closer_to_float64 == "side=sound"
    assert found.reproducer is None  # torch's own kernel is sound, so it shows nothing


def test_a_late_fault_is_found_in_lockstep_behind_other_random_numbers(bench):
    setup = "torch.manual_seed(len(SIDE))\nnn.init.normal_(model[0].weight, std=0.2)"
    forward = """
        h = F.dropout(h, 0.2)
        h = (torch.tanh if SIDE == "other" and step >= 20 else F.gelu)(h)  # here
    """
    source = script(forward, setup=setup, steps=22)
    late = Difference(step=20, stage="forward", where=NOTHING, kind="material")
    held = answer_for(bench, source, ["fp32"], ["other"], lambda s: replace(s, difference=late, sharing=Sharing.at(20)))
    assert (held.explanation.line, held.explanation.step) == (marked_line(source), 20)
    assert answer_for(bench, source, ["fp32"], ["other"], lambda s: replace(s, difference=late)).explanation is None


def test_two_threads_that_add_in_any_order_are_named(bench):
    source = (HERE / "cases" / "threads-index" / "train.py").read_text()
    start = Difference(step=0, stage="gradients", where=NOTHING, kind="rounding")
    words = ["--steps", "2"]
    answers = (
        answer_for(bench, source, words, words, lambda s: replace(s, difference=start, are_repeats=True), threads=2)
        for _ in range(20)  # on a busy machine the threads may take turns, and then there is no race to see
    )
    found = next(answer.explanation for answer in answers if answer.explanation)
    assert (found.line, found.cause, found.operator, found.backward) == (28, "nondeterministic", "aten.index", True)


@pytest.mark.slow
def test_weights_that_autocast_cached_under_no_grad(benches):
    found = answer_for(benches(*TORCH_2_0), *shared_case("autocast-nograd")).explanation
    assert (found.line, found.operator, found.module_class) == (28, "aten._to_copy", "Linear")
    assert found.summary.fields["at"].line == 30


@pytest.mark.slow
def test_torch_1_13_finds_the_forward_line_of_a_backward_pass(benches):
    found = answer_for(benches("torch==1.13.1", "numpy==1.26.4"), *shared_case("sqrt-backward")).explanation
    assert (found.line, found.operator, found.backward) == (29, "aten.sqrt", True)


def test_watching_leaves_the_numbers_alone(bench: Bench):
    task = bench.task(bench.script(HARMLESS["batch norm"]), "bf16", steps=2)
    watched = bench.start(replace(task, watch={"steps": [[0, 1]], "operators": {"steps": [0, 1]}}))
    assert (watched.folder / "operators.jsonl").stat().st_size
    assert (curve(watched), warnings_of(watched)) == (curve(bench.start(task)), [])


@pytest.mark.slow
def test_a_fully_masked_row_is_a_nan_of_the_older_release(bench, benches):
    class TwoReleases(Bench):
        def __init__(self):
            self.folder = bench.folder

        def execute(self, sweep, tasks, track=True):
            return [releases[task.cell.axes["torch"]].start(task) for task in tasks]

    releases = {"new": bench, "old": benches(*TORCH_2_0)}
    source = (HERE / "cases" / "sdpa-masked-row" / "train.py").read_text()
    for release in releases.values():
        (release.folder / "basket.py").write_text(source)
    cells = tuple(release.run(release.folder / "basket.py", axes={"torch": name}) for name, release in releases.items())
    replays = Investigation(TwoReleases(), None)
    compared = compare_cells(replays, cells)
    suspect = Suspect(cells=cells, labels=compared.labels, difference=compared.first_difference)
    found = by_operators(replays, suspect).explanation
    assert (found.line, found.operator, found.cause) == (32, "aten._softmax", "code-differs")
