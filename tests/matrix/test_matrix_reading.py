from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.matrix.cells import expand
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.cells import Resources
from orchestrator.records.matrix import Matrix
from orchestrator.report.text.notes import worded

CLEAN = """\
name: café
command: python train.py --lr {lr} --data {data}
inputs:
  data: données
axes:
  torch: [1.13.1, 2.0.1]
  pkg.pillow: [9.5.0]
  lr: [1e-3, 0.10]
resources:
  cpus: 2
exclude:
  - {torch: 2.0.1, lr: 0.10}
"""
HASH = "ab" * 32


def test_only_the_command_is_required(load, project):
    source = project / "m.yaml"
    expected = Matrix(
        name="m", workdir=project, command=("python", "train.py"), source=source, invocation=(str(source),)
    )
    assert load() == replace(expected, invoked_in=Path.cwd())
    assert [(cell.axes, cell.seed) for cell in expand(expected)] == [({}, seed) for seed in range(5)]


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("seeds: 3", "seeds", (0, 1, 2)),
        ("seeds: [7, 010, 7]", "seeds", (7, 10)),
        ("seeds: Auto", "seeds", tuple(range(20))),
        ("seeds: auto", "auto_seeds", True),
        ("seeds: {auto: 8}", "seeds", tuple(range(8))),
        ("seeds:", "seeds", (0, 1, 2, 3, 4)),
        ("steps: 1e3", "steps", 1000),
        ("steps: 10_000", "steps", 10_000),
        ("steps: null", "steps", None),
        ("timeout: 1.5", "timeout", 1.5),
        ("timeout: 20m", "timeout", 1200),
        ("runtime: AUTO", "runtime", "auto"),
        ("axes: {image: [python:3.11-slim]}", "runtime", "container"),
        ("design: One at a time", "design", "one-at-a-time"),
        ("design: {sample: 4}", "sample", 4),
        ("resources: {cpus: 0.5, gpus: 0, memory: 1.5 GiB}", "resources", Resources(0.5, 0, 3 * 2**29)),
        ("workdir_limit: 1gb", "workdir_limit", 2**30),
        ("tolerance: 0.01", "tolerance", {"*": 0.01}),
        ("metrics: [acc]\ntolerance: {acc: 1e-2, loss_2: 0}", "tolerance", {"acc": 0.01, "loss_2": 0}),
        ("metrics: [score]\nbetter: {score: Lower}", "better", {"score": "lower"}),
        ("gate: [step_time]", "gate", ("step_time",)),
        ("metrics: val/acc, F1", "metrics", {"val/acc": None, "F1": None}),
        ("metrics: [a, {b: 'b=(\\S+)'}]", "metrics", {"a": None, "b": "b=(\\S+)"}),
        ("env: {A: on, a: 010, B: }", "env", {"A": "on", "a": "010", "B": ""}),
        ("packages: [numpy>=1.20,<2, pillow==9.5.0]", "packages", ("numpy>=1.20,<2", "pillow==9.5.0")),
        ("packages: ray[data,tune]>=2,six", "packages", ("ray[data,tune]>=2", "six")),
        ("inputs: {data: }", "inputs", {"data": ""}),
        (f"inputs:\n  d: http://localhost/a#sha256={HASH}", "inputs", {"d": f"http://localhost/a#sha256={HASH}"}),
        (
            "env: &e {A: '1'}\naxes: {threads: &t [1, 2], world_size: *t}",
            "axes",
            {"threads": ("1", "2"), "world_size": ("1", "2")},
        ),
        ("env: {<<: {A: a, B: b}, A: c}", "env", {"A": "c", "B": "b"}),
    ],
)
def test_keys(load, text, field, expected):
    assert getattr(load(text), field) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("python train.py 'a b' \"c's\" $HOME * #d", ["a b", "c's", "$HOME", "*"]),
        ("|\n  python train.py \\\n    --seed {seed}\n", ["--seed", "{seed}"]),
        (">\n  python train.py \\\n  --seed {seed} ' \\ '\n", ["--seed", "{seed}", " \\ "]),
        ("[python, train.py, --seed, {seed}, 'a b', 010]", ["--seed", "{seed}", "a b", "010"]),
        ("python train.py dir=${hydra.run} {{x}}", ["dir=${hydra.run}", "{{x}}"]),
    ],
)
def test_the_command_is_split_and_left_unfilled(load, text, words):
    assert load(f"command: {text}").command == ("python", "train.py", *words)


def test_values_keep_their_spelling(load):
    matrix = load("command: python train.py {x}\naxes: {python: 3.10, x: [3.10, 3.1, 1e-3, on, 010, null, 1:30, '']}")
    assert matrix.axes == {"python": ("3.10",), "x": ("3.10", "3.1", "1e-3", "on", "010", "null", "1:30", "")}


def test_a_repeated_value_runs_once_in_any_spelling(load):
    matrix = load(
        "axes: {torch: [2.0, 2.0.0, 2.0], backend: [cpu, CPU], deterministic: [on, true, off], env.A: [a, A, a]}"
    )
    assert list(matrix.axes.values()) == [("2.0",), ("cpu",), ("on", "off"), ("a", "A")]


def other_case(text):
    for key in ("name", "axes", "torch", "pkg.pillow", "lr", "data", "cpus", "exclude"):
        text = text.replace(f"{key}:", f"{key.upper()}:")
    return text


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", " \t\n\n").encode(),
        CLEAN.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").encode(),
        f"Here is mine:\n```yaml\n{CLEAN}```\nThanks".encode(),
        f"My sweep of March\n\n{CLEAN}".encode(),
        f"---\n{CLEAN}...\n".encode(),
        other_case(CLEAN).encode(),
    ],
    ids=["bom", "utf-16", "cp1252", "blanks", "nbsp", "fence", "title", "markers", "case"],
)
def test_a_file_as_people_save_it_gives_the_clean_result(load, project, saved):
    (project / "données").mkdir()
    clean = load(CLEAN)
    assert clean.name == "café" and clean.inputs == {"data": str(project / "données")}
    assert load(saved) == clean


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("sedes: 3", 2, "Did you mean 'seeds'?"),
        ("torch: [2.0.1]", 2, "is an axis, not a key"),
        ("seeds: 3\nseeds: 4", 3, "is repeated"),
        ("seeds: 3\nSeeds: 4", 3, "is repeated"),
        ("axes:\n  torch: [1]\n  pkg.Torch: [2]", 4, "is repeated"),
        ("axes:\n  toch: [2.0.1]", 3, "Did you mean 'torch'?"),
        ("axes:\n  pgk.numpy: [2.0.1]", 3, "Did you mean 'pkg.numpy'?"),
        ("axes:\n  imageio: [2.0.1]", 3, "pkg.imageio"),
        ("axes:\n  seeds: [1, 2]", 3, "move it out of `axes`"),
        ("axes:\n  seed: [1, 2]", 3, "`seeds` key"),
        ("axes:\n  device: [cpu]", 3, "`backend`"),
        ("axes:\n  backend:\n    - cpu\n    - cdua", 5, "Did you mean 'cuda'?"),
        ("axes:\n  precision: [fp64]", 3, "fp32, tf32, tf32-emulated, bf16, fp16"),
        ("axes:\n  torch: ['>=2']", 3, "an exact version"),
        ("axes:\n  threads: [0]", 3, "at least 1"),
        ("axes:\n  threads: []", 3, "has no values"),
        ("axes:\n  revision: [--force]", 3, "a commit"),
        ("axes:\n  environment: [nowhere.txt]", 3, "doesn't exist"),
        ("axes:\n  env.A: 1, 2", 3, "one value or several"),
        ("axes:\n  env.A: [0,1; 0,01]", 3, "decimal commas"),
        ("axes:\n  env.A: [[1, 2]]", 3, "quote it"),
        ("axes: {image: [a]}\nruntime: process", 3, "needs containers"),
        ("axes: {backend: [cpu]}\nexclude:\n  - bakend: cpu", 4, "Did you mean 'backend'?"),
        ("include:\n  - {}", 3, "names no axis"),
        ("timeout: 1,5", 2, "decimal point"),
        ("timeout: nan", 2, "a number above 0"),
        ("seeds: 0", 2, "at least 1"),
        ("seeds: many", 2, "a count, a list"),
        ("seeds: [4294967296]", 2, "4,294,967,295"),
        ("design: sample", 2, "needs its size"),
        ("resources: {cpu: 2}", 2, "Did you mean 'cpus'?"),
        ("resources: {memory: 8}", 2, "with its unit"),
        ("metrics: {a: '('}", 2, "no regular expression"),
        ("metrics: [accuracy]\ntolerance: {acuracy: 1}", 3, "Did you mean 'accuracy'?"),
        ("gate: [steptime]", 2, "Did you mean 'step_time'?"),
        ("packages: [torch=2.0.1]", 2, "pillow==9.5.0"),
        ("inputs:\n  data: absent", 3, "doesn't exist"),
        ("inputs:\n  data: http://localhost/a.zip", 3, "#sha256="),
        ("inputs:\n  out:", 3, "already filled"),
        ("workdir: train.py", 2, "Give the folder"),
        ("axes:\n\tthreads: [1]", 3, "tab"),
        ("axes: {threads: [1, 2}\nseeds: 3\nsteps: 4", 2, "isn't valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", 2, "YAML tag"),
        ("name: &a [*a]", 2, "no anchor"),
        ("name: a\x07", 2, "character"),
        ("---\nseeds: 3", 3, "second YAML document"),
        ("command: python train.py {lrr}\ninputs: {lr: }", 1, "Did you mean 'lr'?"),
        ("command: python train.py {lr}\naxes: {lr: [1], threads: [1]}\ninclude: [{threads: 2}]", 1, "cell threads=2"),
        ("command: python train.py 'open", 1, "quotes"),
        ("command: python -u -X dev trian.py", 1, "Did you mean 'train.py'?"),
        ("command: torchrun --standalone absent.py\npackages: [torch]", 1, "doesn't exist"),
        ("command: bash -e absent.sh", 1, "doesn't exist"),
        ("command: ./absent.sh", 1, "doesn't exist"),
        ("command: python {script}\naxes: {script: [train.py, absent.py]}", 1, "absent.py"),
        ("command: pyhton train.py", 1, "Did you mean 'python'?"),
        ("command: train.py", 1, "Write python train.py"),
        ("command: A=1 python train.py", 1, "Use `env`"),
        ("command: cd src && python train.py", 1, "needs a shell"),
    ],
)
def test_a_mistake_gets_its_line_and_its_fix(refusal, project, text, line, said):
    message = refusal(text)
    assert message.startswith(f"{project / 'm.yaml'}, line {line}: ")
    assert said in message


def test_a_key_that_lost_its_colon_is_no_title(refusal):
    assert "isn't valid YAML" in refusal("seeds 3\ncommand: python train.py")


def test_a_secret_is_no_axis_and_is_not_echoed(refusal):
    message = refusal("axes: {env.HF_TOKEN: [hf_abcdefgh]}")
    assert "secret" in message and "abcdefgh" not in message


def test_the_script_is_looked_for_from_the_workdir(load, refusal, project):
    (project.parent / "outer.py").touch()
    assert load("command: python outer.py\nworkdir: ..").workdir == project.parent
    assert load("command: python ../outer.py").workdir == project
    assert "relative to `workdir`" in refusal("command: python outer.py")


def test_a_module_is_checked_only_where_the_workdir_has_its_package(load, refusal, project):
    (project / "model").mkdir()
    for name in ("__init__.py", "fit.py"):
        (project / "model" / name).touch()
    assert load("command: python -m model.fit").command[-1] == "model.fit"
    assert load("command: python -m installed.tool out.py").command[-1] == "out.py"
    assert "Did you mean 'fit.py'?" in refusal("command: python -m model.fitt")


@pytest.mark.parametrize(
    "text",
    [
        "command: python -c pass absent.py",
        "command: bash -lc absent",
        "command: python old.py\naxes: {revision: [v1]}",
        "command: their-tool fit\npackages: [their-tool]",
        "command: /opt/in-the-image/python train.py\nruntime: container",
    ],
)
def test_what_only_the_cell_can_know_is_let_through(load, text):
    assert load(text).warnings == ()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("command: python train.py > log", "No shell"),
        ("image: debian", "runtime: container"),
        ("axes: {threads: [1, 2, 3]}\ndesign: {sample: 2}", "leaves out values of threads"),
    ],
)
def test_what_is_allowed_but_unlikely_gives_a_warning(load, text, said):
    (warning,) = worded(load(text).warnings)
    assert said in warning


@pytest.mark.parametrize(
    ("name", "said"),
    [("absent.yaml", "No such file"), (".", "directory"), ("train.py", "is a script"), ("e", "no 'command'")],
)
def test_a_path_that_is_no_matrix(project, name, said):
    (project / "e").touch()
    with pytest.raises(InputError, match=said):
        load_matrix(Path(project, name))
