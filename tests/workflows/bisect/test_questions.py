"""What `--good` and `--bad` mean, which releases lie between, and the command that a verdict offers."""

import math
import shlex
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from orchestrator.analysis.verdict.judging import judge
from orchestrator.environments.bisect.candidate_releases import Releases
from orchestrator.environments.platforms import local_platform
from orchestrator.errors import InputError
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.bisection import Change
from orchestrator.records.runs import Curve, Run, Table
from orchestrator.report.text.notes import worded
from orchestrator.workflows.bisect.endpoints import resolve_ends
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.sweep.bisect_command import bisect_command
from orchestrator.workflows.sweep.session import Session
from tests.wheels import offline_variables, write_wheel

COMMAND = ["python", "-c", "pass"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in offline_variables(tmp_path / "wheels").items():
        monkeypatch.setenv(name, value)
    return tmp_path


def test_words_are_files_axes_or_pins():
    Path("a=b.txt").write_text("numpy==1.26.4\n")
    question = read_question(
        None,
        ["a=b.txt", "env.LIST=1,2", "Python=3.10", "Pillow==10.2.0"],
        ["environment=a=b.txt", "env.LIST=", "python=3.11", "pkg.pillow=10.3.0"],
        command=COMMAND,
    )
    assert question.good.environment == question.bad.environment == Path("a=b.txt").absolute()
    assert question.good.axes == {"env.LIST": "1,2", "python": "3.10", "pkg.pillow": "10.2.0"}
    assert question.bad.axes == {"env.LIST": "", "python": "3.11", "pkg.pillow": "10.3.0"}


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ([], ["torch=2.0.1"], "Give --good"),
        (["old.txt"], ["torch=2.0.1"], "--good old.txt: there is no such file"),
        (["torch=1.0", "torch=1.1"], ["torch=2.0.1"], "gives torch twice"),
        (["torch=1.0"], ["torch=new"], "^--good/--bad torch: .*exact version"),
        (["trch=1.0"], ["trch=2.0"], "Did you mean 'torch'"),
        (["torch=1.0"], ["torch=2.0", "precision=fp8"], "^--good/--bad precision: "),
    ],
)
def test_bad_ends_are_refused_with_the_fix(good, bad, message):
    with pytest.raises(InputError, match=message):
        read_question(None, good, bad, command=COMMAND)


def test_of_several_environments_the_most_alike_pair_is_taken():
    for name, text in {"far": "a==0\nb==0\n", "near": "a==1\nb==2\n", "bad": "a==2\nb==2\n"}.items():
        Path(f"{name}.txt").write_text(text)
    question = read_question(None, ["far.txt", "near.txt"], ["bad.txt"], command=COMMAND)
    assert question.good.environment.name == "near.txt"
    assert "near.txt and bad.txt" in worded(question.notes[0])


def ends_of(matrix_text, good, bad):
    Path("matrix.yaml").write_text(f"command: python -c pass\n{matrix_text}")
    question = read_question(Path("matrix.yaml"), good, bad)
    with Session() as session:
        return resolve_ends(session, question.matrix, question.good, question.bad, refresh=False)


def test_unnamed_axes_take_the_first_values_that_can_run():
    found = ends_of("axes: {backend: [mps, cpu], accelerator: [none], threads: [2, 1]}", ["env.A=1"], ["threads=2"])
    assert found.ends["good"].axes == {"backend": "cpu", "accelerator": "none", "threads": "1", "env.A": "1"}
    assert found.ends["bad"].axes == {"backend": "cpu", "accelerator": "none", "threads": "2"}
    assert worded(found.warnings) == ("Axes that neither end names are fixed at backend=cpu.",)


def test_files_overrule_the_versions_in_the_matrix_and_keep_its_other_packages():
    for name, release in product("abc", "123"):
        write_wheel("wheels", name, release)
    Path("good.txt").write_text("a==1\nb==1\n")
    Path("bad.txt").write_text("a==2\nb==2\n")
    found = ends_of("packages: [a==3, c==2]\naxes: {pkg.b: [3, 1]}", ["good.txt"], ["bad.txt"])
    assert [end.resolved.environment.packages for end in found.ends.values()] == [
        {"a": "1", "b": "1", "c": "2"},
        {"a": "2", "b": "2", "c": "2"},
    ]


def test_a_command_that_picks_its_own_python_gets_the_trials_or_is_refused():
    for release in "12":
        write_wheel("wheels", "a", release)

    def ends_with(program):
        question = read_question(None, ["a==1"], ["a==2"], settings=["packages=a"], command=[program, *COMMAND[1:]])
        with Session() as session:
            return resolve_ends(session, question.matrix, question.good, question.bad, refresh=False).ends.values()

    assert {end.task.command[0] for end in ends_with(sys.executable)} == {"python"}
    with pytest.raises(InputError, match="Start it with `python`"):
        ends_with("python3.7")


def test_yanked_releases_are_searched_and_pre_releases_are_not():
    releases = ["1.0", "1.1", "1.2rc1", "1.2", "1.10", "2.0", "2.1", "2.2", "3.0b1"]
    wheels = [write_wheel("wheels", "lib", release) for release in releases]
    links = [f"<a href='{w.name}' {'data-yanked' * ('-1.2-' in w.name or '-2.2-' in w.name)}></a>" for w in wheels]
    Path("wheels/index.html").write_text("".join(links))
    listing = Releases([], local_platform())
    assert listing.between(Change(name="pkg.lib", good="1.0", bad="2.0+cpu")) == ["1.1", "1.2", "1.10"]
    assert listing.between(Change(name="pkg.lib", good="2.0", bad="1.1")) == ["1.10", "1.2"]
    assert listing.between(Change(name="pkg.lib", good=None, bad="2.0")) == []
    assert listing.newest(Change(name="pkg.lib", good="2.0", bad="1.1"), "3.11.0") == ["2.1", "2.0"]
    assert listing.is_yanked("pkg.lib", "1.2")
    assert not listing.is_yanked("pkg.lib", "1.1")


def offered(axes, outcome, metric="loss"):
    matrix = load_matrix(None, axes=[f"{axis}={','.join(values)}" for axis, values in axes.items()], command=COMMAND)
    noise = np.random.default_rng(0)
    runs = [
        Run(
            id=f"{values}{seed}",
            axes=dict(zip(axes, values, strict=True)),
            seed=str(seed),
            curves={metric: Curve(np.array([0]), np.array([5 + outcome(*values) + noise.normal(0, 0.01)]))},
        )
        for values in product(*axes.values())
        for seed in range(5)
    ]
    table = Table(tuple(runs), tuple(axes))
    command = bisect_command(matrix, judge(table), table)
    if command is None:
        return None
    words = shlex.split(command)
    assert (words[:2], words[-3:]) == (["orch", "bisect"], COMMAND)
    return [{words[place + 1] for place, word in enumerate(words) if word == flag} for flag in ("--good", "--bad")]


def test_the_offered_command_knows_which_side_is_bad():
    torch = {"torch": ["1.0", "2.0"], "threads": ["1", "2"]}
    assert offered(torch, lambda version, _: version == "2.0") == [{"torch=1.0"}, {"torch=2.0"}]
    assert offered(torch, lambda version, _: version == "2.0", "accuracy") == [{"torch=2.0"}, {"torch=1.0"}]
    assert offered(torch, lambda version, _: math.nan if version == "1.0" else 0) == [{"torch=2.0"}, {"torch=1.0"}]


def test_the_offered_command_moves_both_of_a_pair():
    ends = offered({"pkg.a": ["1", "2"], "pkg.b": ["1", "2"]}, lambda a, b: a == b == "2")
    assert ends == [{"pkg.a=1", "pkg.b=1"}, {"pkg.a=2", "pkg.b=2"}]


def test_no_command_is_offered_where_there_are_no_releases_to_search():
    assert offered({"torch": ["1.0", "2.0"], "threads": ["1", "2"]}, lambda _, threads: threads == "2") is None
    assert offered({"torch": ["1.0", "2.0"]}, lambda _: 0) is None
