"""The probe on CUDA or MPS, or with ORCH_TEST_DEVICE=cpu on the CPU. See docs/internals/gpu-tests.md."""

import math
from itertools import pairwise

import pytest

pytestmark = pytest.mark.gpu
EPSILON = {"bf16": 2**-7, "fp16": 2**-10}
DTYPE = {"bf16": "bfloat16", "fp16": "float16"}


@pytest.fixture(scope="module")
def full(run):
    return run("train.py", precision="fp32")


@pytest.mark.parametrize("variation", ["dropout", "scaler"])
def test_the_probe_changes_no_bit(run, device, variation):
    bare = run("train.py", "repeatable", variation, probed=False)
    watched = run("train.py", "repeatable", variation)
    if device == "mps" and bare.log != run("train.py", "repeatable", variation, probed=False).log:
        pytest.skip("two runs differ on this MPS even without the probe")
    assert watched.curve() == watched.printed() == bare.printed()
    assert watched.printed("weights") == bare.printed("weights") != []


def test_the_device_and_the_gradients_norm_are_recorded(full, device):
    assert full.observed["device"] == device
    assert ("compute_capability" in full.observed) == (device == "cuda")
    assert any(full.curve("device_memory")) == (device != "cpu")
    assert full.curve("grad_norm") == pytest.approx(full.printed("grad_norm"), rel=1e-4)
    assert full.warnings == full.lines("symptom") == []


def test_tf32_rounds_only_where_it_is_asked_for_and_the_card_has_it(run, is_ampere):
    exact, rounded = run("products.py", precision="fp32"), run("products.py", precision="tf32")
    assert max(exact.printed("error")) < 2e-5
    assert (rounded.printed("error")[0] > 5e-5) == is_ampere
    assert max(rounded.printed("error")) < 2e-3
    assert [one.observed[f"tf32_{kind}"] for one in (exact, rounded) for kind in ("matmul", "cudnn")] == [0, 0, 1, 1]


def test_tf32_is_seen_when_the_script_sets_it_by_the_newest_switch(run):
    assert run("products.py", "new-switch").observed["tf32_matmul"]


def test_a_half_precision_is_really_used_and_learns(run, full, half):
    narrow = run("train.py", precision=half)
    assert (narrow.observed["autocast"], set(narrow.printed("epsilon"))) == (DTYPE[half], {EPSILON[half]})
    assert full.curve() != narrow.curve() == pytest.approx(full.curve(), rel=0.05)
    assert narrow.curve()[-1] < 0.7 * narrow.curve()[0]


def test_half_precision_gradients_get_their_exact_norm(run, half):
    narrow = run("train.py", half)
    assert narrow.curve("grad_norm") == pytest.approx(narrow.printed("grad_norm"), rel=1e-4)


def test_no_half_precision_gradient_is_widened_whole(run, half):
    wide = run("wide.py", half)
    assert wide.printed("largest")[0] < 1  # in gradients; a float32 copy would be 2
    assert wide.curve("grad_norm")[-1] == pytest.approx(1000 / 2**21 * math.sqrt(2**23), rel=0.01)


def test_deterministic_runs_repeat_and_an_operator_that_cannot_is_named(run, device):
    one, other = (run("train.py", "dropout", "put", deterministic=True) for _ in range(2))
    assert "put_ does not have a deterministic implementation" in one.log
    assert "non-deterministic algorithm" not in one.log
    assert one.printed("weights") == other.printed("weights") or device == "mps"  # torch promises nothing there


def test_deterministic_mode_is_strict_for_fused_attention_alone(run, device):
    seen = run("attention.py", deterministic=True)
    assert seen.printed("fused") == [1] or device == "mps"
    assert (set(seen.printed("within")), seen.printed("after")) == (set(seen.printed("fused")), [0])


def test_a_step_never_waits_for_the_device_and_adds_few_operators(run, device, capsys):
    bare, watched = run("steady.py", probed=False, forked=False), run("steady.py")
    waits = watched.printed("wait")
    assert bare.printed("wait") == []
    assert len(waits) == 3 and all(later - earlier >= 100 for earlier, later in pairwise(waits))
    assert watched.printed("operators")[0] - bare.printed("operators")[0] <= 30
    if device != "cpu":
        with capsys.disabled():
            times = [one.printed("milliseconds")[0] for one in (bare, watched)]
            print(f"\nA step on {device}: {times[0]:.3f} ms bare, {times[1]:.3f} ms with the probe")


def test_the_probe_keeps_out_of_a_cuda_graph_and_says_so(run):
    captured = run("captured.py")
    assert len(captured.curve()) == len(captured.curve("grad_norm")) == 3
    assert [note["code"] for note in captured.warnings] == ["steps-in-cuda-graph"]


@pytest.fixture
def replicated(run, device):
    if device == "mps":
        pytest.skip("DataParallel makes no replicas on MPS")
    return lambda count, **settings: run("replicated.py", str(count), **settings)


def test_data_parallels_replicas_run_in_the_precision_that_was_asked_for(replicated, half):
    two = replicated(2, precision=half)
    assert (two.printed("epsilon"), two.observed["autocast"]) == ([EPSILON[half]] * 4, DTYPE[half])


def test_data_parallels_replicas_are_watched_as_one_batch(replicated):
    def outputs(run):
        records = run.lines("close", "close")[0]["records"]
        inner = [one for one in records if (one["role"], one["location"]["role"]) == ("inner", "output")]
        return {one["location"]["module"]: [*one["tensor"]["shape"], one["tensor"]["norm"]] for one in inner}

    one, three = outputs(replicated(1, precision="fp32")), outputs(replicated(3, precision="fp32"))
    assert list(three) == list(one) == ["first", "relu", "last"]
    assert all(three[name] == pytest.approx(one[name], rel=1e-5) for name in one)
