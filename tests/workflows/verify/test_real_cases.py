"""Faults from public reports, and unmodified frameworks, through the real command."""

import shutil
from pathlib import Path

import pytest

from tests.support import orch_json

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
MENDS = {
    "resume-optimizer": [('state["step"]\n        self.configure_optimizer()', 'state["step"]')],
    "resume-rng": [
        ('"step": step + 1}', '"step": step + 1, "random": torch.get_rng_state()}'),
        ('start = state["step"]', 'start = state["step"]\n    torch.set_rng_state(state["random"])'),
    ],
    "accum-unscaled": [("loss.backward()", "(loss / args.accum).backward()")],
    "ddp-bypass": [("unwrap(model).compute_loss(x_all[idx], y_all[idx])", "F.mse_loss(model(x_all[idx]), y_all[idx])")],
}


@pytest.mark.parametrize(
    ("case", "step", "stage", "expected"),
    [
        ("resume-optimizer", 170, "update", {"lost": ["optimizer"]}),
        ("resume-rng", 120, "forward", {"lost": ["random"]}),
        ("accum-unscaled", 0, "gradients", {"gradient_scale": pytest.approx(4)}),
        ("ddp-bypass", 0, "gradients", {"gradient_scale": None}),
    ],
)
def test_a_real_fault_is_different(shared, case, step, stage, expected):
    result = orch_json("verify", shared / "cases" / case / "matrix.yaml", status=1)
    assert (result["first_difference"]["step"], result["first_difference"]["stage"]) == (step, stage)
    assert {key: result[key] for key in expected} == expected


@pytest.mark.parametrize("case", MENDS)
def test_it_is_the_same_once_fixed(shared, tmp_path, case):
    source = (shared / "cases" / case / "train.py").read_text()
    for old, new in MENDS[case]:
        source = source.replace(old, new)
    (tmp_path / "train.py").write_text(source)
    shutil.copyfile(shared / "cases" / case / "matrix.yaml", tmp_path / "matrix.yaml")
    assert orch_json("verify", tmp_path / "matrix.yaml")["steps"] >= 50


@pytest.mark.parametrize("script", ["ddp-equal", "accum-loss-scale", "fgsm-backward"])
def test_a_correct_rewriting_is_the_same(shared, script):
    assert orch_json("verify", shared / "misreads/scripts" / script / "matrix.yaml")["verdict"] == "same"


def test_a_fault_behind_a_renaming_gets_its_line(shared):
    result = orch_json("verify", shared / "misreads/scripts/rename-refactor/matrix.yaml", status=1)
    assert result["explanation"]["file"] == "train.py"


@pytest.fixture
def verified(tmp_path):
    def verified(script, *flags, words="", status=0):
        shutil.copy(HERE / script, tmp_path / "train.py")
        command = ["python", "train.py", *words.split()]
        return orch_json("verify", "--no-explain", *flags, "--", *command, cwd=tmp_path, status=status)

    return verified


@pytest.mark.parametrize(("words", "lost"), [("", []), ("--dropout 0.2", ["random"])])
def test_lightning_resumes_without_its_rng_states(verified, words, lost):
    resume = f"python train.py {words} --resume saved/last.ckpt"
    result = verified("under_lightning.py", "--resume-at", 15, "--resume", resume, words=words, status=len(lost))
    assert (result["resumed_at"], result["lost"]) == (20, lost)


def test_an_rng_state_that_only_another_rank_lost_is_found(verified):
    flags = ["--axis", "world_size=2", "--resume-at", 5, "--resume", "python train.py resume"]
    result = verified("on_ranks.py", *flags, status=1)
    assert (result["resumed_at"], result["lost"]) == (10, ["random"])


def test_the_trainer_resumes_exactly(verified):
    result = verified("under_trainer.py", "--resume-at", 15, "--resume", "python train.py --resume")
    assert (result["resumed_at"], result["could_miss"]) == (20, 0)


@pytest.mark.parametrize("script", ["under_lightning.py", "under_trainer.py"])
def test_accumulation_under_a_framework_is_the_same(verified, script):
    assert verified(script, "--axis", "accum=1,4", words="--accum {accum}")["phases"][-1] == "end"


def test_the_trainer_once_took_a_mean_of_means(verified):
    packages = "packages=[torch==2.13.0, transformers==4.45.2, accelerate==0.34.2]"
    result = verified("under_trainer.py", "--axis", "accum=1,4", "--set", packages, words="--accum {accum}", status=1)
    assert "mean-of-means" in result["first_difference"]["note_codes"]
