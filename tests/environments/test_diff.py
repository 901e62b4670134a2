from pathlib import Path

import pytest

from orchestrator.environments.diffing import diff_descriptions
from orchestrator.environments.formats.descriptions import parse_description
from orchestrator.matrix.cells import configurations
from orchestrator.matrix.loading import load_matrix
from orchestrator.report.text.notes import worded
from orchestrator.workflows.diff import diff
from tests.support import ROOT, orch, orch_json


def compare(good, bad):
    return diff_descriptions(*([parse_description(text, Path("env.txt")) for text in side] for side in (good, bad)))


def names(contrasts):
    return [contrast.name for contrast in contrasts]


def test_the_a100_report(shared, tmp_path):
    folder = shared / "data/collect_env"
    sides = [
        "--good",
        folder / "good-rtx3080.txt",
        "--good",
        folder / "good-v100.txt",
        "--bad",
        folder / "bad-a100.txt",
    ]
    result = orch_json("diff", *sides, cwd=tmp_path)
    suspects = {suspect["name"]: suspect["bad"] for suspect in result["suspects"]}
    assert "torch" in [cleared["name"] for cleared in result["cleared"]]
    assert "torch" not in suspects
    assert list(suspects.items())[:3] == [("gpu", ["NVIDIA A100-SXM4-80GB"]), ("cuda", ["11.2"]), ("numpy", ["1.21.2"])]
    assert suspects["torchvision"] == ["0.12.0a0"]
    assert "RTX 3080 Laptop GPU has it too" in result["hints"][0]
    assert result["hint_codes"][0] == "tf32-on-one-side"
    matrix = load_matrix(Path(result["matrix"]))
    assert (matrix.axes["accelerator"], matrix.axes["precision"]) == (("V100", "A100"), ("fp32", "tf32"))


def test_a_value_that_any_good_side_shares_is_cleared():
    found = compare(
        ["aaa==1\nnumpy==1.0\nsix==1", "aaa==2\nnumpy==3\nsix==2.0"], ["aaa==3\nnumpy==2\nsix==2", "numpy==1"]
    )
    assert [(one.name, one.good, one.bad) for one in found.suspects] == [
        ("numpy", ("1.0", "3"), ("2",)),
        ("aaa", ("1", "2"), ("3", "not installed")),
        ("six", ("1", "2.0"), ("not installed",)),
    ]
    assert names(compare(["a==1\nb==1", "a==2\nb==2.0"], ["a==1\nb==2"]).cleared) == ["a", "b"]


def test_torchs_version_is_apart_from_its_build_in_any_mix():
    conda = "dependencies: [pytorch=2.0.1=py3.10_cuda11.7_cudnn8.5.0_0, torchvision=0.15.2]"
    found = compare([conda], ["torch==2.0.1+cu118\ntorchvision==0.15.2+cu118"])
    assert [(one.name, one.good, one.bad) for one in found.suspects] == [("cuda", ("11.7",), ("11.8",))]
    assert names(found.cleared) == ["torch", "torchvision"]


def test_what_a_file_does_not_state_is_never_cleared():
    found = compare(["torch==2.0.1\nimageio==2.19.3\nnumpy==1"], ["PyTorch version: 2.0.1\n[pip3] numpy==1"])
    assert (names(found.suspects), names(found.unknown)) == ([], ["imageio"])
    assert names(compare(["numpy>=1"], ["numpy>=1"]).unknown) == ["numpy"]
    assert names(compare(["numpy\nsix==1"], ["numpy\nsix==1"]).unknown) == ["numpy"]


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [(["1.13.1"], "2.0.1", ["bad"]), (["1.12.0"], "1.11.0", ["good"]), (["1.13.1", "2.1.0"], "2.0.1", [])],
)
def test_a_change_of_default_is_a_hint_only_between_the_sides(good, bad, expected):
    hints = compare([f"torch=={version}" for version in good], [f"torch=={bad}"]).hints
    assert [hint.split()[-4] for hint in worded(hints)] == [hint.fields["side"] for hint in hints] == expected


def test_the_matrix_tests_the_suspects_and_replaces_nothing(tmp_path):
    (tmp_path / "train.py").write_text("")
    (tmp_path / "suspects.yaml").write_text("mine")
    (tmp_path / "good é.txt").write_text("torch==1.13.1\nimageio==2.19.3\nsix==1")
    (tmp_path / "bad.yml").write_text(
        "dependencies: [pytorch=2.0.1, imageio=2.31.1, six=1=py_0]\nvariables: {A: '[red]'}"
    )
    printed = orch("diff", "--good", "good é.txt", "--bad", "bad.yml", "--", "python", "train.py", cwd=tmp_path).stdout
    assert printed.startswith("3 suspects, 1 cleared. Look first at torch, imageio")
    assert "[red]" in printed
    assert (tmp_path / "suspects.yaml").read_text() == "mine"
    matrix = load_matrix(tmp_path / "suspects-2.yaml")
    assert matrix.axes == {"torch": ("1.13.1", "2.0.1"), "pkg.imageio": ("2.19.3", "2.31.1")}
    assert (matrix.base.name, matrix.command) == ("good é.txt", ("python", "train.py"))


def test_many_suspects_are_put_back_one_at_a_time(tmp_path):
    for side, version in (("good", 1), ("bad", 2)):
        (tmp_path / side).write_text("".join(f"lib{number}=={version}\n" for number in range(40)))
    sweep = diff([tmp_path / "good"], [tmp_path / "bad"], output=tmp_path / "next/matrix.yaml").next_sweep
    matrix = load_matrix(sweep.path)
    assert (matrix.base, len(configurations(matrix)), len(sweep.untested)) == (tmp_path / "bad", 13, 28)
    assert set(configurations(matrix)[0].values()) == {"2"}


def test_equal_environments_give_no_suspect_and_no_matrix(tmp_path):
    (tmp_path / "same.txt").write_text("numpy==1")
    result = orch_json("diff", "--good", "same.txt", "--bad", "same.txt", cwd=tmp_path)
    assert (result["suspects"], result["matrix"]) == ([], None)


@pytest.mark.parametrize(
    ("good", "bad", "suspects"),
    [
        ("blas=1.0=mkl\nidna=3.10=py38_0", "blas=1.0=openblas\nidna=3.10=py39h06a4308_1", ["blas"]),
        ("libblas=3.9.0=16_linux64_mkl", "libblas=3.9.0=16_linux64_openblas", ["libblas"]),
        ("dependencies: [libblas=*=*mkl]", "dependencies: [libblas=*=*openblas]", ["libblas"]),
        ("dependencies: [libblas=*=*mkl]", "libblas=3.9.0=16_linux64_mkl", []),
        ("dependencies: [libblas=*=*mkl]", "libblas=3.9.0=16_linux64_openblas", ["libblas"]),
        ("numpy=1.22.1=py38h20f2e39_0", "numpy=1.22.1=py38h14f4228_0", ["numpy"]),
        ("pytorch=2.0.1=cpu_mkl_py310_0", "pytorch=2.0.1=cpu_generic_py310_0", ["torch build"]),
        ("idna=3.10=pyhd8ed1ab_0\nblas=1.0=mkl", "dependencies: [idna=3.10, blas=1.0]", []),
        ("dependencies: [idna=3.10.1, numpy=1.22.1, snappy=1.1.9]", "idna==3.10.1\nnumpy==1.22.1", []),
        ("dependencies: [numpy=1.21]", "dependencies: [numpy=1.22]", ["numpy"]),
        ("numpy @ file:///croot/numpy_1682520569166/work", "numpy==1.24.3", []),
        ("numpy", "numpy==1.24.3", []),
        ("numpy>=1.20", "numpy==1.24.3", []),
        ("numpy<1.20", "numpy==1.24.3", ["numpy"]),
        ("torch==1.11.0", "PyTorch version: 1.11.0\nIs debug build: No\nPython version: 3.8", []),
        (
            "PyTorch version: 1.11.0\nIs debug build: No\nIs CUDA available: Yes",
            "PyTorch version: 1.11.0\nIs debug build: False\nIs CUDA available: True",
            [],
        ),
    ],
)
def test_only_what_is_known_to_differ_is_a_suspect(good, bad, suspects):
    assert names(compare([good], [bad]).suspects) == names(compare([bad], [good]).suspects) == suspects


def test_an_unstated_version_is_not_cleared_either():
    found = compare(["torch==2.0.1\nnumpy @ file:///croot/work"], ["torch==2.0.1\nnumpy==1.24.3"])
    assert (names(found.cleared), names(found.unknown)) == (["torch"], ["numpy"])


def test_conda_files_that_differ_only_in_their_blas_become_an_axis(tmp_path):
    good, bad = (ROOT / "matrices/blas" / name for name in ("mkl.yml", "openblas.yml"))
    result = orch_json("diff", "--good", good, "--bad", bad, cwd=tmp_path)
    assert [(one["name"], one["good"], one["bad"]) for one in result["suspects"]] == [
        ("libblas", ["*mkl"], ["*openblas"])
    ]
    matrix = load_matrix(Path(result["matrix"]))
    assert (matrix.base, sorted(matrix.environment_paths.values())) == (None, [good, bad])
