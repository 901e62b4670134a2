"""Axes that set several things, `compile`, `interrupt` with `resume`, and a long job's checkpoint."""

from dataclasses import replace

import jsonschema
import pytest
import yaml

from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand
from orchestrator.matrix.loading import load_matrix
from orchestrator.matrix.schema import json_schema
from orchestrator.matrix.writing import to_yaml
from orchestrator.records.cells import Interruption, JobStart

BATCHING = """
command: python train.py --batch {batch} --accum {accum}
seeds: 1
axes:
  batching:
    whole: {batch: 32, accum: 1}
    split: {batch: 8, accum: 4, env.MODE: split}
    ranks: {batch: 16, accum: 1, World-Size: 2}
"""
RESUMED = "command: python train.py\nresume: python train.py --from {file}\nseeds: 1\n"
RESUMED += "axes: {interrupt: [never, 20], file: [last.pt]}"


def settings(matrix):
    return [settings_for(matrix, cell) for cell in expand(matrix)]


def test_a_value_sets_several_things_and_stays_one_axis(load):
    matrix = load(BATCHING)
    assert [cell.axes for cell in expand(matrix)] == [{"batching": name} for name in ("whole", "split", "ranks")]
    assert [(s.values["batch"], s.world_size, s.env) for s in settings(matrix)] == [
        ("32", None, {}),
        ("8", None, {"MODE": "split"}),
        ("16", 2, {}),
    ]


def test_flags_choose_among_the_names_or_give_them(load):
    assert [s.values["batch"] for s in settings(load(BATCHING, axes=["batching=ranks,whole"]))] == ["16", "32"]
    assert [s.values["batch"] for s in settings(load(BATCHING, "axes.batching=[split]"))] == ["8"]
    given = load("seeds: 1", axes=["size={one: {}, two: {threads: 2, world_size: 2}}"])
    assert [(s.threads, s.world_size) for s in settings(given)] == [(None, None), (2, 2)]


def test_a_placeholders_value_with_nested_braces_stays_text(load):
    matrix = load("seeds: 1", axes=['config={"a": {"b": 1}}'], command=["python", "train.py", "{config}"])
    assert matrix.axes == {"config": ('{"a": {"b": 1}}',)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BATCHING + "  batch: [1]", "'batch' is set by the axis 'batching' too"),
        (BATCHING + "  other: {a: {accum: 2}}", "both 'batching' and 'other' set 'accum'"),
        (BATCHING + "    odd: {batch: 8}", "Give it 'accum' under `batching`"),
        (BATCHING + "    odd: 8", "'odd' should hold the settings"),
        (BATCHING + "    odd: {batch: 8, accum: 1, acum: 2}", "'acum' fills nothing in the command. Did you mean"),
        (BATCHING + "exclude: [{batching: splt}]", "takes one of whole, split, ranks"),
        ("axes: {threads: {a: {torch: 2.0.1}}}", "needs a name of your own"),
        ("axes: {interrupt: [soon]}", "takes never, or a step"),
        ("axes: {interrupt: [0]}", "at least 1"),
        ("axes: {compile: ['a b']}", "takes off, on, or the name of a backend"),
        ("resume: python train.py {missing}", "line 2: nothing fills {missing}"),
        ("resume: python resume.py", "resume.py doesn't exist"),
        ("checkpoint: last.pt", "last.pt"),
        ("checkpoint: ..", "Write {checkpoint} there"),
    ],
)
def test_mistakes_are_named(refusal, text, message):
    assert message in refusal(text)


def test_compile_names_a_backend(load):
    matrix = load("seeds: 1\naxes: {Compile: [off, on, 'true', inductor, aot_eager]}")
    assert matrix.axes == {"compile": ("off", "on", "aot_eager")}
    assert [s.compile for s in settings(matrix)] == [None, "inductor", "aot_eager"]


def test_only_an_interrupted_cell_knows_the_resume_command(load):
    never, at_20 = settings(load(RESUMED))
    assert never.interruption is None
    assert at_20.interruption == Interruption(
        step=20, resume=("python", "train.py", "--from", "{file}"), values={"file": "last.pt"}
    )
    assert settings(load("seeds: 1\naxes: {interrupt: [5]}"))[0].resume == ("python", "train.py")


@pytest.mark.parametrize("name", ["compile", "interrupt", "Compile"])
def test_a_placeholder_of_the_same_name_stays_the_scripts_own(load, name):
    matrix = load(f"command: python train.py {{{name}}}\nseeds: 1\naxes: {{{name}: ['1', 'on', 'any words']}}")
    assert [(s.values[name], s.compile, s.interruption) for s in settings(matrix)] == [
        (value, None, None) for value in ("1", "on", "any words")
    ]


def test_a_search_writes_what_a_name_stood_for(load, project):
    two_cells = replace(load(BATCHING), axes={}, include=({"batching": "whole"}, {"batching": "ranks", "threads": "1"}))
    (project / "m.yaml").write_text(to_yaml(two_cells, project))
    assert [(s.values["batch"], s.world_size) for s in settings(load_matrix(project / "m.yaml"))] == [
        ("32", None),
        ("16", 2),
    ]


def test_a_checkpoint_makes_resume_the_command(load, project):
    (project / "last.pt").touch()
    matrix = load("resume: python train.py --from {checkpoint}\ncheckpoint: last.pt", "checkpoint.step=400")
    assert matrix.command[-2:] == ("--from", "{checkpoint}")
    assert (matrix.inputs, settings(matrix)[0].start) == ({"checkpoint": str(project / "last.pt")}, JobStart(step=400))


@pytest.mark.parametrize("text", [BATCHING, RESUMED, "command: python train.py\ncheckpoint: {path: c.pt, step: 7}"])
def test_they_are_written_back_and_fit_the_schema(load, project, text):
    (project / "c.pt").touch()
    matrix = load(text)
    jsonschema.validate(yaml.safe_load(text), json_schema())
    (project / "m.yaml").write_text(to_yaml(matrix, project))
    assert replace(load_matrix(project / "m.yaml"), invocation=()) == replace(matrix, invocation=())
