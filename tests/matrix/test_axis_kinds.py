import pytest

from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand
from orchestrator.placeholders import fill
from orchestrator.records.cells import CellSettings
from orchestrator.records.package_axes import axis_of, package_of


def first_settings(matrix):
    return settings_for(matrix, expand(matrix)[0])


def test_every_kind_reaches_the_settings(load, project):
    (project / "good.txt").touch()
    matrix = load("""
command: python train.py {lr}
env: {A: matrix, B: matrix}
seeds: [4]
axes: {python: 3.10, torch: Latest, pkg.Typing_Extensions: 4.0, environment: good.txt, image: debian:12,
  revision: HEAD~1, backend: CUDA, accelerator: A100, precision: BF16, deterministic: off, threads: 2,
  world_size: 4, env.B: axis, lr: 1e-3}
""")
    assert first_settings(matrix) == CellSettings(
        python="3.10",
        versions={"torch": "latest", "typing-extensions": "4.0"},
        environment=project / "good.txt",
        image="debian:12",
        revision="HEAD~1",
        backend="cuda",
        accelerator="A100",
        precision="bf16",
        deterministic=False,
        threads=2,
        world_size=4,
        env={"A": "matrix", "B": "axis"},
        values={axis: values[0] for axis, values in matrix.axes.items()} | {"seed": "4"},
    )


def test_what_no_axis_names_is_left_alone(load):
    assert first_settings(load()) == CellSettings(values={"seed": "0"})


def test_a_script_that_takes_a_setting_applies_it_in_its_own_words(load):
    matrix = load("command: python train.py {seed} {Precision}\naxes: {precision: 16-mixed, threads: 2}")
    settings = first_settings(matrix)
    assert (settings.script_applies, settings.precision) == (("seed", "precision"), None)
    assert fill(matrix.command, settings.values)[2:] == ("0", "16-mixed")


def test_a_value_is_one_word_of_the_command_whatever_it_holds(load):
    matrix = load("command: python train.py {x} {data}\ninputs: {data: }\naxes: {x: ['a b; $(c) {seed}']}")
    assert fill(matrix.command, first_settings(matrix).values | matrix.inputs)[2:] == ("a b; $(c) {seed}", "")


def test_a_conda_environment_is_found_by_its_name(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (".conda", "envs/old"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path / 'envs/old'}\n")
    assert first_settings(load("axes: {environment: [old]}")).environment == tmp_path / "envs/old"


@pytest.mark.parametrize(
    ("axes", "reason"),
    [
        ("backend: cpu, precision: tf32", "tf32 exists only on cuda, not on cpu"),
        ("accelerator: apple, precision: tf32", "tf32 exists only on cuda, not on mps"),
        ("accelerator: none, backend: cuda", "accelerator none has no cuda backend"),
        ("accelerator: A100, backend: mps", "accelerator A100 has no mps backend"),
        ("backend: mps, image: debian", "a container can't reach mps"),
        ("backend: mps, world_size: 2", "torch has no distributed training on mps"),
        ("backend: cuda, precision: tf32", None),
        ("accelerator: A100, backend: cpu", None),
        ("precision: tf32", None),
    ],
)
def test_cells_that_make_no_sense(load, axes, reason):
    assert first_settings(load(f"axes: {{{axes}}}")).nonsense == reason


def test_packages_and_their_axes():
    assert [axis_of(name) for name in ("Torch", "Ruamel.YAML")] == ["torch", "pkg.ruamel-yaml"]
    assert [package_of(axis) for axis in ("torch", "pkg.A_b", "python", "lr")] == ["torch", "a-b", None, None]
