"""Any input gives a matrix or a clear error, and a matrix that is written reads back the same."""

import json
from dataclasses import replace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.matrix.axes import KINDS, settings_for
from orchestrator.matrix.cells import expand
from orchestrator.matrix.keys import KEYS
from orchestrator.matrix.loading import load_matrix
from orchestrator.matrix.writing import to_yaml

FULL = """\
name: "a: b"
command: python train.py --seed {seed} '{x} y' {{z}} ${w} {data}
inputs: {data: train.py, none: }
packages: [numpy>=1,<2, "six; python_version < '4'"]
base: train.py
runtime: auto
image: debian:12
axes:
  python: [3.10, 3.9]
  x: [on, 010, "", "a, b", "1; 2", null]
include: [{x: new, python: 3.9, env.A: 1}]
exclude: [{x: on, python: 3.9}]
design: {sample: 7}
seeds: {auto: 3}
repeats: 2
metrics: {acc: , f1: 'f1 (\\S+)'}
metric: acc
env: {B: ~}
steps: 10
timeout: 0.5
resources: {cpus: 1, gpus: 0, memory: 1.1GB}
tolerance: {acc: 1e-9, "*": 2}
better: {acc: lower}
gate: [step_time]
workdir_limit: 1GB
slurm: {options: --partition=gpu, accelerators: {A100: -C a100}, jobs: 2}
"""

words = st.sampled_from(
    ["", "1", "2", "-1", "1e9", "1e999", "nan", "²", "auto", "cpu", "2.0", ".", "~x", "a" * 300, "{x}"]
)
names = st.sampled_from([*KINDS, "x", "pkg.", "pkg.a", "env.A", "auto", "sample", "memory", "cpus", "loss", "<<", ""])
trees = st.recursive(
    words | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)


def loads_or_refuses(load, *words, **flags):
    try:
        matrix = load(*words, **flags)
    except InputError as error:
        assert "m.yaml" in str(error) or "--" in str(error)
    else:
        assert settings_for(matrix, expand(matrix)[0]).values["seed"] == str(matrix.seeds[0])


def meaning(matrix):
    return replace(matrix, source=None, invocation=())


def written_and_read(matrix, folder):
    folder.mkdir(exist_ok=True)
    (folder / "again.yaml").write_text(to_yaml(matrix, folder))
    return load_matrix(folder / "again.yaml")


@given(st.binary(max_size=60) | st.text(" \n\t:-,[]{}&*!|>'\"#%?a1\\", max_size=30).map(str.encode))
def test_any_bytes(load, content):
    loads_or_refuses(load, content)


@settings(max_examples=200)
@given(st.integers(0, len(FULL)), st.integers(0, 5), st.text(" \n:-,[]{}&*'\"#a1\\", max_size=2))
def test_any_slip_of_the_hand(load, start, length, typed):
    loads_or_refuses(load, FULL[:start] + typed + FULL[start + length :])


@settings(max_examples=400)
@given(st.sampled_from(list(KEYS)), trees)
def test_any_value_under_any_key(load, key, value):
    loads_or_refuses(load, json.dumps({"command": "python train.py", key: value}))


@settings(max_examples=300)
@given(st.sampled_from(list(KEYS)), st.none() | names, words | st.text() | trees.map(json.dumps))
@example("include", None, "[\udc80]")
def test_any_setting(load, key, entry, value):
    loads_or_refuses(load, FULL, f"{key}={value}" if entry is None else f"{key}.{entry}={value}")


def test_every_key_is_written_and_read_back_from_another_folder(load, tmp_path):
    matrix = load(FULL)
    assert meaning(written_and_read(matrix, tmp_path / "elsewhere")) == meaning(matrix)
    written = [line.split(":")[0] for line in to_yaml(matrix, tmp_path).splitlines() if line[0].isalpha()]
    # A checkpoint makes `resume` the command, so those two are written back in test_equivalence_axes.py.
    assert written == [key for key in KEYS if key not in ("resume", "checkpoint")]


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, unique=True, max_size=3))
@example(["a,\xa0b", "x\n```\n y \n", "\x85"])
def test_any_text_is_written_and_read_back(load, project, texts):
    plain = load("command: python train.py {x}\naxes: {x: [1]}")
    command = (*plain.command, *(text.replace("{", "{{") for text in texts))
    matrix = replace(plain, command=command, axes={"x": tuple(texts)}, env={"A": texts[0]})
    again = written_and_read(matrix, project)
    assert (again.command, again.axes, again.env) == (matrix.command, matrix.axes, matrix.env)


def test_an_environment_is_still_found_from_the_new_folder(load, project, tmp_path):
    again = written_and_read(load("axes: {environment: [train.py]}"), tmp_path / "elsewhere")
    assert settings_for(again, expand(again)[0]).environment == project / "train.py"


def test_no_secret_is_written(load, project):
    text = "env: {HF_TOKEN: hf_abcdefgh, KEPT: yes}\npackages: ['a @ http://me:hunter22@localhost/a.whl']"
    written = to_yaml(load(text), project)
    assert "KEPT" in written and "abcdefgh" not in written and "hunter22" not in written
