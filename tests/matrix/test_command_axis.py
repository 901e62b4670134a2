"""A command that varies along an axis, and --against."""

import shlex

import pytest

from orchestrator.analysis.causes.mixes import Aspect, aspects_of, mixed
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import first_cells
from orchestrator.matrix.loading import load_matrix
from orchestrator.matrix.writing import to_yaml
from orchestrator.records.environments import Environment
from orchestrator.records.tasks import CellTask, Placement
from orchestrator.store.sweeps import Store
from orchestrator.workflows.sweep.next_commands import run_command

GROUP = """
command: python train.py
axes:
  side:
    own: {}
    port: {command: 'torchrun port.py --seed {seed} --lr {lr}', lr: 0.1}
"""


@pytest.fixture(autouse=True)
def port(project):
    (project / "port.py").touch()


def commands(matrix):
    return [" ".join(matrix.command_for(cell.axes)) for cell in first_cells(matrix)]


def test_an_axis_needs_no_command_beside_it(load, project):
    matrix = load("axes: {command: [python  train.py, 'python \"train.py\"', 'python port.py --lr {lr}'], lr: 1}")
    assert commands(matrix) == ["python train.py", "python port.py --lr {lr}"]
    assert first_cells(matrix)[0].label == "command=python train.py lr=1 seed=0"
    assert commands(load(to_yaml(matrix, project))) == commands(matrix)


def test_each_cell_is_set_up_for_its_own_command(load):
    matrix = load(GROUP + "  interrupt: 5")
    own, port = (settings_for(matrix, cell) for cell in first_cells(matrix))
    assert (own.script_applies, port.script_applies) == ((), ("seed",))
    assert (own.resume[1], port.resume[1]) == ("train.py", "port.py")


def test_a_command_that_holds_the_name_keeps_it(load):
    matrix = load("command: python train.py {command}\naxes: {command: [fit, 'it''s']}")
    assert (matrix.commands, matrix.axes) == ({}, {"command": ("fit", "it's")})


def test_against_comes_first_and_other_commands_get_it_as_an_axis(load, project):
    matrix = load("axes: {threads: [1, 2]}", against="python  port.py --sizes 1,2")
    assert commands(matrix) == ["python port.py --sizes 1,2"] * 2 + ["python train.py"] * 2
    _, _, path, flag, axis = shlex.split(run_command(matrix))
    assert flag == "--axis" and load_matrix(project / path, axes=[axis]).commands == matrix.commands


def test_a_secret_is_in_no_label_and_is_not_stored(load, tmp_path):
    matrix = load("command: python train.py --token first-one-123", against="python train.py --token 'second one 45'")
    assert len(matrix.axes["command"]) == 2 and "second one 45" in commands(matrix)[0]
    sweep = Store(tmp_path / "store").open(matrix, key="k", kind="verify", fresh=False)
    shown = (sweep.folder / "sweep.json").read_text() + repr([settings_for(matrix, c) for c in first_cells(matrix)])
    assert "first-one" not in shown and "second one" not in shown


def test_an_ignored_script_of_any_command_is_packed(load, project):
    (project / ".gitignore").write_text("port.py")
    request = load(against="python port.py").snapshot_request
    before = take_snapshot(request).digest
    (project / "port.py").write_text("changed = 1")
    assert take_snapshot(request).digest != before


@pytest.mark.parametrize("order", [1, -1])
def test_a_trial_takes_a_command_whole_with_what_fills_it(load, order):
    matrix = load(GROUP)
    shared = {"snapshot": take_snapshot(matrix.snapshot_request), "environment": Environment(kind="inherited", key="")}
    good, bad = [
        CellTask(
            id="",
            cell=cell,
            settings=settings_for(matrix, cell),
            command=matrix.command_for(cell.axes),
            placement=Placement(),
            **shared,
        )
        for cell in first_cells(matrix)
    ][::order]
    aspects = list(aspects_of(good, bad))
    assert aspects == [Aspect("machine", "command")]
    undone = mixed(good, bad, aspects)
    assert undone.command == good.command and undone.settings.values.keys() >= good.settings.values.keys()


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        ("", {"against": " "}, "--against: the command names no program"),
        ("", {"against": "python 'port.py"}, "--against: the command can't be split"),
        ("", {"against": "python 'train.py'"}, "the two commands are the same"),
        ("", {"against": "python prot.py"}, "--against: the command runs 'prot.py'"),
        ("", {"against": "python port.py {lr}"}, "nothing fills {lr}"),
        ("axes: {command: [python train.py]}", {"against": "python port.py"}, "no `command` axis"),
        ("axes: {command: [python train.py, '']}", {}, "line 1: the command names no program"),
        ("axes: {command: [python train.py]}", {"command": ["python", "port.py"]}, "none would run this one"),
        ("axes: {side: {a: {command: python port.py}, b: {threads: 1}}}", {}, "side=b has no command"),
    ],
)
def test_mistakes(refusal, text, flags, said):
    assert said in refusal(text, **flags)
