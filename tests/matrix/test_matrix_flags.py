import pytest

from orchestrator.errors import InputError
from orchestrator.matrix.cells import configurations
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.cells import Resources
from tests.support import orch

FILE = """\
axes: {Torch: [1.13.1], pkg.scikit_learn: [1.0]}
metrics: [acc]
env: {A: a}
steps: 5
tolerance: 1
resources: {cpus: 2}
"""


@pytest.mark.parametrize(
    ("setting", "field", "expected"),
    [
        ("seeds=3", "seeds", (0, 1, 2)),
        ("seeds=0,3,7", "seeds", (0, 3, 7)),
        ("seeds=[7]", "seeds", (7,)),
        ("seeds.auto=4", "seeds", (0, 1, 2, 3)),
        ("Steps=", "steps", None),
        ("name=[a]: #b", "name", "[a]: #b"),
        ("command=python train.py 'a, b' {seed}", "command", ("python", "train.py", "a, b", "{seed}")),
        ("axes.torch=1.10,2.0.1", "axes", {"torch": ("1.10", "2.0.1"), "pkg.scikit-learn": ("1.0",)}),
        ("axes.pkg.Scikit-Learn=1.1", "axes", {"torch": ("1.13.1",), "pkg.scikit-learn": ("1.1",)}),
        ("axes.pkg.scikit-learn=", "axes", {"torch": ("1.13.1",)}),
        ("axes={env.GPUS: ['0,1', 2]}", "axes", {"env.GPUS": ("0,1", "2")}),
        ("env.a=[x]=1,2", "env", {"A": "a", "a": "[x]=1,2"}),
        ("packages=numpy>=1,<2,six", "packages", ("numpy>=1,<2", "six")),
        ("metrics.f1=[Ff]1 (\\S+)", "metrics", {"acc": None, "f1": "[Ff]1 (\\S+)"}),
        ("metrics=a,b", "metrics", {"a": None, "b": None}),
        ("tolerance.acc=0.1", "tolerance", {"*": 1, "acc": 0.1}),
        ("resources.memory=2GB", "resources", Resources(cpus=2, memory=2**31)),
        ("design={sample: 1}", "sample", 1),
        ("design.sample=1", "design", "sample"),
    ],
)
def test_set_reaches_any_key(load, setting, field, expected):
    assert getattr(load(FILE, setting), field) == expected


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("seeds", "write a name, = and a value"),
        ("sedes=3", "--set sedes: unknown key 'sedes'. Did you mean 'seeds'?"),
        ("torch=2.0.1", "--set axes.torch="),
        ("pkg.numpy=2.0.1", "--set axes.pkg.numpy="),
        ("steps.a=1", "has no entry"),
        ("axes.toch=", "no such axis"),
        ("include=[{a: 1", "--set include: this isn't valid YAML"),
        ("inputs.data=absent", "--set inputs.data: 'inputs.data' names"),
    ],
)
def test_a_bad_setting_is_named(refusal, setting, said):
    assert said in refusal(FILE, setting)


def test_a_misspelt_input_does_not_leave_the_real_one_empty(refusal):
    assert "Did you mean 'data'?" in refusal("command: python train.py {data}\ninputs: {data: }", "inputs.dta=.")


def test_paths_in_the_file_are_relative_to_it_and_those_in_flags_to_the_current_folder(load, project):
    for folder in (project, project.parent):
        (folder / "data").touch()
    matrix = load("inputs: {one: data}", "inputs.other=data", axes=["environment=data"])
    assert matrix.inputs == {"one": str(project / "data"), "other": str(project.parent / "data")}
    assert matrix.axes == {"environment": ("data",)}
    assert matrix.environment_paths == {"data": project.parent / "data"}


def test_a_setting_fixes_a_value_that_the_file_gets_wrong(load):
    assert load("inputs: {data: /only/on/another/machine}", "inputs.data=").inputs == {"data": ""}


def test_rules_add_to_those_of_the_file_unless_cleared_first(load):
    text, more = "include: [{torch: 1.13.1, threads: 1}]", "include=[{torch: 2.0.1, threads: 1}]"
    assert [found["torch"] for found in configurations(load(text, more))] == ["1.13.1", "2.0.1"]
    assert [found["torch"] for found in configurations(load(text, "include=", more))] == ["2.0.1"]


def test_an_axis_that_is_removed_takes_its_exclusions_along(load):
    text = "axes: {backend: [cpu, cuda], threads: [1, 2]}\nexclude: [{backend: cuda, threads: 2}]"
    assert configurations(load(text, "axes.backend=")) == [{"threads": "1"}, {"threads": "2"}]


def test_the_form_with_no_file(project, monkeypatch):
    monkeypatch.chdir(project)
    command = ("python", "train.py", "a b", "{lr}")
    matrix = load_matrix(None, axes=["torch=1.13.1,2.0.1", "lr=1e-3", "lr=0.10"], seeds="3", command=command)
    assert (matrix.name, matrix.workdir, matrix.source, matrix.command) == ("train", project, None, command)
    assert matrix.axes == {"torch": ("1.13.1", "2.0.1"), "lr": ("1e-3", "0.10")}
    assert matrix.seeds == (0, 1, 2)
    flags = ("--axis", "torch=1.13.1,2.0.1", "--axis", "lr=1e-3", "--axis", "lr=0.10", "--set", "seeds=3")
    assert matrix.invocation == (*flags, "--", *command)


def test_neither_a_file_nor_a_command():
    with pytest.raises(InputError, match="Give a matrix file, or a command"):
        load_matrix(None, axes=["threads=1,2"])


def test_a_rule_in_a_flag_may_spell_an_environment_as_the_file_does(load, project):
    matrix = load("axes: {environment: [train.py], threads: [1]}", "include=[{environment: train.py, threads: 2}]")
    assert [found["threads"] for found in configurations(matrix)] == ["1", "2"]
    assert matrix.environment_paths == {"train.py": project / "train.py"}


def test_a_mistake_stops_a_run_with_one_line_and_nothing_stored(project, orch_home):
    done = orch("run", "--axis", "toch=2.0.1", "--", "python", "train.py", cwd=project, status=2)
    assert done.stderr.startswith("orch: --axis toch: ") and "Did you mean 'torch'?" in done.stderr
    assert (done.stdout, done.stderr.count("\n"), list(orch_home.iterdir())) == ("", 1, [])
