"""The whole comparison on CUDA or MPS, without Ray. On the CPU, its kernels without oneDNN stand in for the device."""

import os
import time
from dataclasses import replace
from pathlib import Path

import pytest

for package in ("pydantic", "yaml", "rich", "tomlkit"):
    pytest.importorskip(package, reason="needs `pip install pydantic pyyaml rich tomlkit`")

from orchestrator.analysis.explain.operators import by_operators  # noqa: E402
from orchestrator.analysis.explain.replaying import Suspect  # noqa: E402
from orchestrator.records.cells import Interruption  # noqa: E402
from orchestrator.records.differences import Difference  # noqa: E402
from orchestrator.records.notes import NOTHING  # noqa: E402
from orchestrator.store.traces import read_lines, read_trace  # noqa: E402
from orchestrator.workflows.sweep.investigating import Investigation  # noqa: E402
from tests.probe.resuming_bench import ResumingBench  # noqa: E402

pytestmark = pytest.mark.gpu
SCRIPT, JOBS = Path(__file__).parent / "scripts/models.py", Path(__file__).parents[2] / "jobs"


class DeviceBench(ResumingBench):
    def __init__(self, folder, device):
        super().__init__(folder)
        self.operators = []
        self.forks = device == "cpu"  # a GPU's driver doesn't survive a fork
        self.device, self.costs = "plain-cpu" if device == "cpu" else device, []
        self.env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")} if device == "cuda" else {}

    def on(self, device, words, axes=None, **settings):
        axes = axes or {"side": f"{device} {words}"}
        return self.task(SCRIPT, device, *words.split(), axes=axes, env=self.env, **settings)

    def start(self, task, probed=True):
        began = time.monotonic()
        stored = super().start(task, probed)
        memory = read_trace(stored.folder).curves.get("device_memory")
        disk = sum(path.stat().st_size for path in stored.folder.glob("files/**/*.safetensors"))
        self.costs.append((time.monotonic() - began, memory.values.max() if memory else 0, disk))
        steps = (line for _, line in read_lines(stored.folder / "operators.jsonl") if line["type"] == "operators")
        self.operators += [each for line in steps for each in line["operators"]]
        return stored


class WithoutReproducers(Investigation):
    def offer(self, cells, reproducer):
        return None


@pytest.fixture(scope="module")
def lab(tmp_path_factory, device):
    bench = DeviceBench(tmp_path_factory.mktemp("comparison"), device)
    yield bench
    bench.close()


@pytest.fixture
def with_bf16(device, is_ampere):
    if device == "cuda" and not is_ampere:
        pytest.skip("bf16 needs compute capability 8.0")


def shown(answer):
    first = answer.first_difference
    return f"{answer.verdict}, " + (f"at {first.where}" if first else f"could miss {answer.could_miss or 0:.1g}")


@pytest.mark.parametrize("model", ["llama", "resnet", "lstm"])
def test_the_cpu_and_the_device_train_alike(lab, row, model):
    answer = lab.compare(lab.on("cpu", model), lab.on(lab.device, model), steps=None, explain=False)
    row(f"The CPU against the device: {model}", shown(answer))
    assert (answer.verdict, answer.steps) == ("same", 6), answer


def test_flash_and_math_attention_train_alike(lab, row, with_bf16):
    sides = (lab.on(lab.device, f"llama bf16 {kernel}") for kernel in ("flash", "math"))
    answer = lab.compare(*sides, steps=None, explain=False)
    row("Flash against math attention, in bf16", shown(answer))
    assert answer.verdict == "same" and any("float32" in note for note in answer.stepped_over), answer


def test_a_fault_of_one_percent_is_found_in_bf16(lab, row, with_bf16):
    sides = (lab.on(lab.device, f"llama bf16 {words}") for words in ("", "fault"))
    answer = lab.compare(*sides, steps=None, explain=False)
    row("A fault of 1% in one layer, in bf16", shown(answer))
    first = answer.first_difference
    assert (answer.verdict, first.step, first.location.module) == ("different", 0, "Sequential.2"), answer


@pytest.mark.parametrize(("words", "lost"), [("", ()), ("reseeded", ("random",))])
def test_a_resume_needs_the_devices_rng_state(lab, row, words, lost):
    resume = (str(SCRIPT), lab.device, "llama", "math", "resumed", *words.split())
    killed = lab.on(
        lab.device, "llama math saves", {"interrupt": "3"}, interruption=Interruption(step=3, resume=resume)
    )
    answer = lab.compare(lab.on(lab.device, "llama math saves", {"interrupt": "never"}), killed, steps=6)
    row(f"A resume {'without' if lost else 'with'} the device's RNG state", f"{answer.verdict}, lost {list(lost)}")
    assert (answer.verdict, answer.lost) == ("different" if lost else "same", lost), answer


def operators(lab, job, sides, are_repeats=False):
    lab.operators = []
    script = lab.script((JOBS / job / "train.py").read_text())
    tasks = (lab.task(script, "--steps", "3", repeat=number, **side) for number, side in enumerate(sides))
    start = Difference(step=0, stage="gradients", where=NOTHING, kind="rounding", description=NOTHING)
    suspect = Suspect(cells=tuple(map(lab.start, tasks)), labels=("a", "b"), difference=start)
    return by_operators(WithoutReproducers(lab, None), replace(suspect, are_repeats=are_repeats))


def test_the_operators_of_the_precision_job_only_round(lab, row, half):
    answer = operators(lab, "precision", [{"precision": each, "env": lab.env} for each in ("fp32", half)])
    rounded = [each["rounding"] for each in lab.operators if "rounding" in each]
    row(
        f"`precision.yaml`'s operators in {half}",
        f"{len(rounded)} held against float64, off by up to {max(rounded):.1g}",
    )
    assert (answer.explanation, answer.notes) == (None, ()) and len(rounded) > 100 and 1e-5 < max(rounded) < 1


def test_the_operator_that_makes_the_drift_job_drift_is_named(lab, row):
    """That job runs on the CPU. On a busy machine its threads may take turns, and then there is no race to see."""
    tries = (operators(lab, "drift", [{"threads": 2}] * 2, are_repeats=True).explanation for _ in range(20))
    found = next(filter(None, tries))
    row("`drift.yaml`'s operator", found.operator)
    assert (found.operator, found.backward, found.cause) == ("aten.index", True, "nondeterministic")


def test_a_large_models_replays_cost_little_more_than_a_float32_run(lab, row, device, with_bf16):
    if device != "cuda":
        pytest.skip("`python -m benchmarks.large_models` measures this on a CPU")
    lab.costs.clear()
    lab.start(lab.on(device, "llama large", steps=3))
    answer = lab.compare(*(lab.on(device, f"llama large bf16 {words}") for words in ("", "fault")), 3, explain=False)
    seconds, memory, disk = zip(*lab.costs, strict=True)
    row("390 million parameters in bf16: a fault of 1%", shown(answer))
    row("Its longest replay, over a float32 run (target 1.5)", f"{max(seconds[1:]) / seconds[0]:.2f}")
    row("Its peak device memory, over the same (target 1.25)", f"{max(memory[1:]) / memory[0]:.2f}")
    row("Its files, in MiB", f"{max(disk) / 2**20:.0f}")
    assert answer.verdict == "different" and max(memory[1:]) <= 1.25 * memory[0]
