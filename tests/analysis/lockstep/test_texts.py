"""The parts of the comparison that read text: printed lines, and two revisions of a script."""

import random
from types import SimpleNamespace

import pytest

from orchestrator.analysis.lockstep.changed_code import changed_statements
from orchestrator.analysis.lockstep.printed import mismatches, printed_by


def printed(*lines, source=""):
    event = {"step": 3, "source": source, "lines": list(lines)}
    return printed_by(SimpleNamespace(events=lambda kind: [event], evaluates_at={2}))


def differing(one, other):
    found = mismatches(one, other)
    return [(each.shown.label, *(side and side.text for side in each.sides)) for each in found if each.shown.is_number]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2031-01-02 10:11:12,345 INFO acc 0.5", "2031-01-03 10:11:59,001 INFO acc 0.5"),
        ("acc 0.5 | 12.5 ms | 310 it/s | 1.2 GB", "acc 0.5 | 80.1 ms | 12 it/s | 1.5 GB"),
        ("{'eval_f1': 0.5, 'eval_runtime': 0.25}", "{'eval_f1': 0.5, 'eval_runtime': 0.31}"),
        ("acc 0.5 in /tmp/run-17/out", "acc 0.5 in /tmp/run-99/out"),
        ("accuracy: 0.51234", "Top-one = 0.512"),
        ("loss 0.1478, acc 0.525", "loss 0.147836, acc 52.50%"),
        ("ppl nan", "ppl nan"),
    ],
)
def test_clocks_paths_and_wording_are_no_difference(one, other):
    assert differing(printed(one), printed(other)) == []


@pytest.mark.parametrize(
    ("one", "other"),
    [("val precision 0.41, recall 0.82", "val recall 0.41, precision 0.82"), ("0:79.6 1:58.8", "0:99.0 1:16.5")],
)
def test_numbers_that_look_alike_or_like_clocks_still_differ(one, other):
    assert len(differing(printed(one), printed(other))) == 2


def test_a_result_may_not_take_the_name_of_another():
    one, other = printed("entropy 0.3", "eval_entropy 0.7"), printed("entropy 0.3", "entropy 0.7")
    assert ("eval_entropy", "0.7", None) in differing(one, other)


def test_a_column_goes_by_its_heading():
    one, other = (printed("epoch,val_f1,time", row, source="log.csv") for row in ("1,0.5,3.1", "1,0.6,9.9"))
    assert differing(one, other) == [("val_f1", "0.5", "0.6")]


@pytest.mark.parametrize("seed", range(40))
def test_one_changed_number_is_found_in_any_layout(seed):
    draw = random.Random(seed)
    form = draw.choice(["{} {}", "{}: {}", "{}={}", "'{}': {}", "| {} | {} |", "{} is {}%", "[{} {}]"])
    style, between = draw.choice([".4f", ".3e", ".6g"]), draw.choice([" ", ", ", "\t", " - "])
    values = {name: draw.uniform(-50, 50) for name in ("acc", "val_loss", "bleu", "reward")}
    name = draw.choice(list(values))
    sides = [values, {**values, name: values[name] + 1}]
    lines = [between.join(form.format(key, format(value, style)) for key, value in side.items()) for side in sides]
    [(label, *texts)] = differing(*map(printed, lines))
    assert name in label and [text.rstrip("%") for text in texts] == [format(side[name], style) for side in sides]


OLD = b'''
def evaluate(model):
    """Old words."""
    if model:
        score = 1  # a remark
    return score
'''


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (b"Old words", b"New words", []),
        (b"1  # a remark", b"(\n1)", []),
        (b"score = 1", b"score = 2", [5]),
        (b"if model:", b"if not model:", [4]),
        (b"    return score", b"        return score", [6]),
        (b"    return score\n", b"", []),
    ],
)
def test_only_statements_count_as_changed(old, new, lines):
    found = changed_statements({"a.py": OLD.replace(old, new)}, {"a.py": OLD})
    assert [first for first, _ in found.get("a.py", [])] == lines
