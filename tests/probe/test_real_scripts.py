"""Every usual kind of training loop gets the right steps and losses, and the same numbers as without the probe."""

import re

import pytest

from orchestrator.store.traces import read_trace
from tests.probe import scripts
from tests.probe.bench import curve, events, log_of, printed, warnings_of
from tests.probe.scripts import LOOPS, STEPS

slow = pytest.mark.slow
OLD, MIDDLE = ("torch==1.13.1", "numpy<2"), ("torch==2.0.1", "numpy<2")
TRAINERS = ("lightning==2.1.4", "transformers==4.35.2", "accelerate==0.24.1", "setuptools<80")


def torches(*options):
    return [
        pytest.param(packages, id=packages[0] if packages else "newest", marks=marks) for packages, marks in options
    ]


def numbers(stored):
    assert stored.result.status == "done", stored.result.log_tail
    return re.findall(r"^(?:loss|loss_2|test|weights|draw|graphs) .*", log_of(stored), re.MULTILINE)


def check(bench, *command, exact=True):
    watched = bench.run(*command)
    assert numbers(watched) == numbers(bench.bare(*command))
    assert read_trace(watched.folder).steps == STEPS
    assert curve(watched) == (printed(watched) if exact else pytest.approx(printed(watched), abs=1e-4))
    assert warnings_of(watched) == []
    return watched


@pytest.mark.parametrize("packages", torches(((), ()), (OLD, ()), (MIDDLE, ())))
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_recorded_and_left_alone(benches, packages, loop):
    bench = benches(*packages)
    watched = check(bench, bench.script(LOOPS[loop]))
    for name in ("grad_norm", "lr", "loss_2"):
        if expected := printed(watched, name):
            assert curve(watched, name) == pytest.approx(expected, rel=1e-5)
    assert len(curve(watched, "step_time")) == STEPS
    if loop != "two optimizers":  # a critic's last bias truly has no gradient
        assert events(watched, "symptom") == []


def test_steps_that_the_scaler_skips_count_but_have_no_gradient_norm(bench):
    watched = bench.run(bench.script(scripts.GRAD_SCALER))
    norms = read_trace(watched.folder).curves["grad_norm"]
    assert norms.steps.tolist() == list(range(1, STEPS))
    assert norms.values.max() < 100


@pytest.mark.parametrize(
    ("packages", "backend"),
    [((), "aot_eager"), pytest.param((), "inductor", marks=slow), pytest.param(MIDDLE, "aot_eager", marks=slow)],
)
def test_torch_compile_builds_the_same_graphs(benches, packages, backend):
    bench = benches(*packages)
    check(bench, "python", str(bench.script(scripts.COMPILED)), backend)


@pytest.mark.parametrize("packages", torches(((), ()), (OLD, slow), (MIDDLE, slow)))
def test_a_shell_script_that_trains_twice_with_python_dash_m(benches, packages):
    bench = benches(*packages)
    module = bench.script(LOOPS["plain"].replace("range(8)", "range(4)"))
    stage = f"PYTHONPATH=$PYTHONPATH:{bench.folder} python -m {module.stem}"
    watched = bench.run("sh", "-c", f"python -c 'import json' && {stage} && {stage}")
    assert curve(watched) == printed(watched) == 2 * printed(bench.bare(module))


@pytest.mark.parametrize("packages", torches(((), ()), ((*OLD, *TRAINERS), slow), ((*MIDDLE, *TRAINERS), slow)))
@pytest.mark.parametrize("trainer", ["LIGHTNING", "HUGGING_FACE"])
def test_a_trainer(benches, packages, trainer):
    bench = benches(*packages)
    watched = check(bench, bench.script(getattr(scripts, trainer)), exact=trainer == "LIGHTNING")
    assert events(watched, "symptom") == []
    expected = "3.weight" if trainer == "LIGHTNING" else "classifier.weight"
    assert f'"name":"{expected}"' in (watched.folder / "close.jsonl").read_text()


@slow
@pytest.mark.parametrize(
    "loop", ["plain", "two optimizers", "lbfgs", "workers", "sparse", "manual sgd", "bare tensors"]
)
def test_the_oldest_python_and_torch(benches, loop):
    bench = benches("torch==1.8.1", "numpy<1.22", python="3.8")
    check(bench, bench.script(LOOPS[loop].replace(".square()", ".pow(2)")))
