"""Cutting a diff into edits, and undoing some."""

import ast
import json
import textwrap
import tomllib
from pathlib import Path

import pytest
import tomlkit
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.causes.file_edits import FileEdits
from orchestrator.analysis.causes.statements import statements_in
from orchestrator.analysis.shrinking.subsets import Shrinker

JOBS = sorted((Path(__file__).parents[3] / "jobs").rglob("*.py"))
GOOD = """
import math

def scale(values, factor=2):
    out = [value * factor for value in values]
    return out

def shift(values):
    return [value + 1 for value in values]

class Model:
    def __init__(self):
        self.gain = 3

    def __call__(self, values):
        total = sum(values)
        return total * self.gain

options = dict(
    rate=0.5,
    title="a",
)
model, result = Model(), 0
for turn in range(3):
    result += model(shift(scale([1, 2, turn])))
    result *= options["rate"]
result = math.floor(result)
"""
HARMLESS = [
    ("import math\n", "import math, time\n# When it began.\nstarted = time.time()\n"),
    ("out", "scaled"),
    ("self.gain", "self.weight"),
    ('title="a"', 'title="b"'),
    ("model, result = Model(), 0", "model = Model()\nresult = 0"),
    ("result = math.floor(result)", "result = math.floor(result)\nprint(time.time() - started)"),
]
SCALE = "def scale(values, factor=2):\n    scaled = [value * factor for value in values]\n    return scaled\n"


def edited(*edits, text=GOOD):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return text


def encoded(files):
    return {name: text.encode() for name, text in files.items()}


def result_of(files):
    text = files["train.py"].decode().replace("from helpers import scale", (files.get("helpers.py") or b"").decode())
    try:
        exec(text, variables := {"print": lambda *_: None})
    except Exception:
        return None
    return variables.get("result")


def causes(bad, good=GOOD):
    """The code of the lines that are named, and the second side with those edits undone."""
    good, bad = encoded({"train.py": good}), encoded(bad if isinstance(bad, dict) else {"train.py": bad})
    edits, wanted = FileEdits(good, bad), result_of(good)

    def ends(chosen):
        found = result_of({**bad, **edits.undone(chosen)})
        return None if found is None else found == wanted

    assert ends([]) is False and ends(edits.edits)
    needed = Shrinker(lambda sets: list(map(ends, sets))).shrink(edits.edits)
    assert ends(edits.with_idle(needed))
    named = [edits.described(each) for each in needed]
    fixed = {**bad, **edits.undone(edits.with_idle(needed))}
    return [each.shown.code or f"-{each.other_line.code}" for each in named], fixed


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("factor=2", "factor=3", "def scale(values, factor=3):"),
        ("value * factor", "value + factor", "scaled = [value + factor for value in values]"),
        ("total * self", "total + self", "return total + self.weight"),
        ("rate=0.5", "rate=0.25", "rate=0.25,"),
        ('    result *= options["rate"]\n', "", '-result *= options["rate"]'),
        ("    result *= o", "result *= o", 'result *= options["rate"]'),
        ("    result *= o", "    if turn:\n        result *= o", "if turn:"),
        (
            "result = 0\n",
            "result = 0\nif model:\n    print(1)\n    model.weight = 4\n    print(2)\n",
            "model.weight = 4",
        ),
        ("sum(values)", "sum(values)\n        total -= 1", "total -= 1"),
        ("        total = sum(values)", "        some = values[1:]\n        total = sum(some)", "some = values[1:]"),
    ],
)
def test_one_statement_is_named_and_nothing_else_is_undone(old, new, line):
    harmless = edited(*HARMLESS)
    named, fixed = causes(edited((old, new), text=harmless))
    assert named == [line]
    assert fixed["train.py"].decode() == harmless or "print(1)" in new


def test_two_statements_that_changed_places_are_one_edit():
    one, other = "    result += model(shift(scale([1, 2, turn])))\n", '    result *= options["rate"]\n'
    named, fixed = causes(edited(*HARMLESS, (one + other, other + one)))
    assert len(named) == 1 and fixed["train.py"].decode() == edited(*HARMLESS)


def test_a_fault_in_a_function_that_moved_to_another_file_is_named_there():
    train = edited(*HARMLESS, (SCALE, "from helpers import scale\n"))
    named, fixed = causes({"train.py": train, "helpers.py": SCALE.replace("* factor", "+ factor")})
    assert named == ["scaled = [value + factor for value in values]"]
    assert fixed == encoded({"train.py": train, "helpers.py": SCALE})


def test_a_move_and_a_rename_are_one_edit_each():
    moved = {"train.py": edited(HARMLESS[1], (SCALE, "from helpers import scale\n")), "helpers.py": SCALE}
    edits = FileEdits(encoded({"train.py": GOOD}), encoded(moved))
    assert [edit.breadth.name for edit in edits.edits] == ["RENAME", "MOVE"]
    assert edits.undone(edits.edits)["helpers.py"] is None


def test_a_fault_in_a_script_that_was_wrapped_in_a_function_is_named():
    start = GOOD.index("model, result")
    body = textwrap.indent(GOOD[start:].replace("range(3)", "range(4)"), "    ")
    named, _ = causes(f"{GOOD[:start]}def main():\n{body}    return result\nresult = main()\n")
    assert named == ["for turn in range(4):"]


def test_a_fault_in_a_new_helper_is_named_there():
    helper = "def summed(values):\n    first = values[0]\n    return sum(values) - first\n\nclass Model"
    named, fixed = causes(edited(*HARMLESS, ("sum(values)", "summed(values)"), ("class Model", helper)))
    assert named[0] in ("first = values[0]", "return sum(values) - first") and b"summed" not in fixed["train.py"]


def test_a_statement_that_was_split_and_renamed_is_no_part_of_another_lines_fault():
    split = ("total = sum(values)", "spare = sum(values)\n        whole = spare"), ("total *", "whole *")
    grown = (
        "    result += model(shift(scale([1, 2, turn])))",
        "    more = model(shift(scale([1, 2, turn])))\n    result += more",
    )
    named, fixed = causes(edited(*split, grown, ("floor", "ceil")))
    assert named == ["result = math.ceil(result)"] and fixed["train.py"].decode() == edited(*split, grown)


def test_a_statement_that_was_split_or_joined_is_one_edit_so_that_no_mix_samples_twice():
    whole, split = b"x = scale(draw())\n", b"noise = draw()\nscaled = scale(noise)\nx = scaled\n"
    for good, bad in ((whole, split), (split, whole)):
        edits = FileEdits({"a.py": good}, {"a.py": bad})
        assert [edits.undone([each]) for each in edits.edits] == [{"a.py": good}]


@pytest.mark.parametrize("rest", [b"pass\n", b""])
def test_a_deleted_line_is_placed_under_its_comment(rest):
    start, end = b"x = 1\n# Rescale.\n", b"y = x\n"
    edits = FileEdits({"a.py": start + b"x = scale(x)\n" + end}, {"a.py": start + rest + end})
    assert [edits.described(each).shown.line for each in edits.edits] == [3]


def test_two_faults_are_both_named():
    named, _ = causes(edited(*HARMLESS, ("value + 1", "value + 2"), ("range(3)", "range(1, 3)")))
    assert sorted(named) == ["for turn in range(1, 3):", "return [value + 2 for value in values]"]


def test_line_ends_and_a_byte_order_mark_stay():
    good, bad = (b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode() for text in (GOOD, edited(("= 3", "= 4"))))
    edits = FileEdits({"a.py": GOOD.encode()}, {"a.py": bad})
    assert edits.undone(edits.edits) == {"a.py": good}


@given(st.sampled_from(JOBS), st.sampled_from(JOBS), st.randoms(use_true_random=False))
def test_undoing_every_edit_of_any_rewriting_gives_the_first_sides_code(path, other, chance):
    good = path.read_text()
    statements, spare = (
        statements_in(good)[0],
        [each for each in statements_in(other.read_text())[0] if not each.is_head],
    )
    lines = [each.indent + each.text for each in statements]
    for place in chance.sample(range(len(lines)), min(len(lines), 6)):
        own, text = statements[place], chance.choice(spare).text if spare else "pass\n"
        if not (own.is_head or own.tokens[0] == "@"):
            wrapped = f"{own.indent}if wanted:\n  {lines[place]}"
            lines[place] = chance.choice([own.indent + text, lines[place] + own.indent + text, wrapped])
    bad = "".join(lines).encode()
    edits = FileEdits({"a.py": good.encode()}, {"a.py": bad})
    assert ast.dump(ast.parse(edits.undone(edits.edits).get("a.py", bad))) == ast.dump(ast.parse(good))


NAMES = st.sampled_from(["lr", "optim", "seed", "a b", "depth"])
LEAVES = st.one_of(
    st.integers(0, 3),
    st.booleans(),
    st.sampled_from(["1", "adam", "two\nlines", 0.5]),
    st.lists(st.integers(0, 2), max_size=2),
)
TABLES = st.recursive(LEAVES, lambda inner: st.dictionaries(NAMES, inner, min_size=1, max_size=3), max_leaves=8)
CONFIGS = st.dictionaries(NAMES, TABLES, max_size=4).map(lambda table: {"name": "x", **table})
FORMATS = {
    "a.yaml": (yaml.safe_dump, yaml.safe_load),
    "b.yaml": (lambda table: yaml.safe_dump(table, default_flow_style=True, indent=4), yaml.safe_load),
    "a.json": (json.dumps, json.loads),
    "b.json": (lambda table: json.dumps(table, indent="\t"), json.loads),
    "a.toml": (tomlkit.dumps, tomllib.loads),
}


@given(st.sampled_from(sorted(FORMATS)), CONFIGS, CONFIGS, st.randoms(use_true_random=False))
def test_undoing_some_keys_changes_just_those(name, good, bad, chance):
    write, read = FORMATS[name]
    edits = FileEdits({name: write(good).encode()}, {name: write(bad).encode()})
    chosen = [each for each in edits.edits if chance.random() < 0.5]
    wanted = json.loads(json.dumps(bad))
    for *path, last in (each.key for each in chosen if good != bad):
        source, target = good, wanted
        for part in path:
            source, target = source[part], target[part]
        target.update({last: source[last]}) if last in source else target.pop(last)
    assert read(edits.undone(chosen).get(name, write(bad).encode()).decode()) == wanted
    assert read(edits.undone(edits.edits).get(name, write(bad).encode()).decode()) == good


def test_a_key_is_named_with_both_values_and_comments_stay():
    good = "# Shared.\nbase: &base\n  lr: 1e-3  # tuned\n  eps: 0.1\nrun:\n  <<: *base\n  title: a\n"
    bad = good.replace("0.1", "0.2").replace("title: a", "title: b")
    edits = FileEdits({"c.yaml": good.encode()}, {"c.yaml": bad.encode()})
    change = edits.described(edits.edits[0]).change
    assert (change.kind, change.key, change.line, change.good, change.bad) == ("setting", "base.eps", 4, "0.1", "0.2")
    assert edits.undone(edits.edits[:1]) == {"c.yaml": bad.replace("0.2", "0.1").encode()}


def test_data_is_one_edit_and_a_shell_script_one_a_line():
    good = {"rows.csv": b"1\n2\n", "run.sh": b"A=1\nB=2\n"}
    edits = FileEdits(good, {"rows.csv": b"3\n4\n", "run.sh": b"A=3\nB=4\n"})
    found = [edits.described(each).change for each in edits.edits]
    assert [(each.kind, each.file, each.line) for each in found] == [
        ("code", "run.sh", 1),
        ("code", "run.sh", 2),
        ("file", "rows.csv", None),
    ]
