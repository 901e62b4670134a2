"""The mutator and the scoring are sound, and orch gets a few real cases right."""

import ast
import json
import math
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.mutants.asking import ask, write_project
from benchmarks.mutants.cases import Log, all_programs, environment
from benchmarks.mutants.launcher import LIBRARIES, edited
from benchmarks.mutants.mutator import mutations
from benchmarks.mutants.outcomes import distance, printed_results
from benchmarks.mutants.scoring import Asked, misses, table

REAL = all_programs()["lightning_gpt2"]
SOURCE = """\
def step(x, scale=2):
    torch.manual_seed(3)
    é = norm(
        x + 1,
        eps=0.5,
    )
    if not é:
        x = x * scale
    return f"{x + 1}"
"""


def changes(lines):
    return {(kind, edit["line"], "".join(edit["new"].split())) for kind, edit in mutations("a.py", SOURCE, lines)}


def test_only_what_ran_is_mutated_and_no_seed():
    assert changes({1, 2, 3, 4, 5, 7, 9}) == {
        ("argument", 3, "(norm(x+1))"),
        ("operator", 4, "(x-1)"),
        ("constant", 4, "(2)"),
        ("constant", 5, "(0.45)"),
        ("nudge", 5, "(0.4975)"),
        ("operator", 7, "(é)"),
    }
    assert changes({8}) == {("operator", 8, "(x/scale)"), ("statement", 8, "pass")}


@pytest.mark.parametrize("source", [SOURCE, all_programs()["timm_resnet"].path.read_text()], ids=["short", "program"])
def test_a_mutant_is_another_tree_with_each_statement_on_its_line(source):
    def lines(tree):
        return [node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)]

    original = ast.parse(source)
    for _, edit in mutations("a.py", source, range(1000)):
        mutant = ast.parse(edited(source, edit))
        assert ast.dump(mutant) != ast.dump(original) and lines(mutant) == lines(original), edit
        assert edit["statement_lines"][0] <= edit["line"] <= edit["statement_lines"][1]


def test_a_third_of_the_programs_is_kept_aside_and_every_switch_fits():
    programs = all_programs().values()
    assert (len(programs), sum(program.aside for program in programs)) == (12, 4)
    for program in programs:
        for edit in program.switches().values():
            ast.parse(edited(program.path.read_text(), edit))


def test_a_stale_edit_is_refused(tmp_path):
    case = {"name": "a", "file": "program.py", "offset": 0, "old": "gone", "new": ""}
    with pytest.raises(ValueError, match="has changed"):
        write_project(tmp_path, all_programs()["bert_classifier"], [case])


def test_clocks_and_settings_are_no_results():
    output = (
        "{'loss': '1.5', 'learning_rate': '0.1', 'eval_runtime': '3'}\n| fps | 90 |\n| value_loss | 2e-3 |\nloss -2"
    )
    assert printed_results(output) == {"loss": [1.5, -2], "value_loss": [0.002]}


def test_the_distance_ignores_order_and_noise_but_no_small_or_missing_tensor():
    weight, bias = np.ones(8), np.full(2, 1e-4)
    assert distance([weight, bias], [bias, weight]) == 0
    assert distance([bias * 1e-9], [bias * -1e-9]) < 1e-5
    assert distance([weight, bias], [weight, bias * 0.99]) == pytest.approx(0.01)
    assert distance([weight, bias], [weight]) == math.inf
    assert distance([weight], [weight * math.nan]) == pytest.approx(1)


def test_a_log_resumes_and_forgets(tmp_path):
    for name in "ab":
        Log(tmp_path / "new/log").add({"name": name})
    Log(tmp_path / "new/log").forget(["a"])
    assert Log(tmp_path / "new/log").read() == {"b": {"name": "b"}}


def asked(truth, verdict, **timing):
    case = {"name": "m", "truth": truth, "file": "a.py", "line": 4, "old": "1", "new": "2", "distances": {"saved": 0.5}}
    return Asked("toy", case, {"verdict": verdict, "summary": "Its words.", **timing})


@pytest.mark.parametrize(
    ("extra", "row"),
    [
        (asked("changes", "same"), "0.1% | 1 of 2 |"),
        (asked("harmless", "different"), "switch | 1 of 2 |"),
        (asked("changes", "inconclusive"), "| 1 of 3 (33.3%) |"),
        (asked("harmless", "same", seconds=9, bare_seconds=3), "at most 3.00, of 2 |"),
    ],
)
def test_each_target_can_be_missed(extra, row):
    right = [asked("changes", "different"), asked("harmless", "same", seconds=4, bare_seconds=3)]
    assert table(right)[1] and not list(misses(right))
    lines, met = table([*right, extra])
    assert not met and row in "\n".join(lines)


def test_a_miss_shows_the_change_and_the_answer():
    expected = ["same: toy m, a.py:4", "    1  ->  2", "    float64: saved 0.5", "    orch: Its words."]
    assert list(misses([asked("changes", "same")])) == expected


@pytest.fixture(scope="module")
def real_cases():
    """Another attention kernel, and a library's constant that is off by a tenth."""
    file = "transformers/activations.py"
    source = (LIBRARIES / file).read_text(encoding="utf-8")
    gelu = source.count("\n", 0, source.index("return", source.index("class NewGELUActivation"))) + 1
    [mutant] = (edit for _, edit in mutations(file, source, {gelu}) if edit["new"] == "(0.45)")
    return [{"name": "switch", **REAL.switches()["eager"]}, {"name": "mutant", **mutant}]


def test_bare_runs_in_float64_tell_a_mutant_from_a_switch(real_cases):
    script = """
import json, sys
from benchmarks.mutants.truth import Judge, all_programs
judge, (switch, mutant) = Judge(all_programs()[sys.argv[1]]), json.loads(sys.argv[2])
assert mutant["line"] in judge.runs.pools["tensors"][mutant["file"]]
print(json.dumps([judge.switch(switch), judge.mutant(mutant)]))
"""
    command = [sys.executable, "-c", script, REAL.name, json.dumps(real_cases)]
    switch, mutant = json.loads(subprocess.check_output(command, env=environment()))
    assert (switch["truth"], mutant["truth"], mutant["first_step"]) == ("harmless", "changes", 0)
    assert max(switch["distances"].values()) < 1e-9  # one operation in float32 would leave more


@pytest.mark.slow
def test_orch_tells_them_apart_too(real_cases):
    assert [answer["verdict"] for answer in ask(REAL, real_cases)] == ["same", "different"]
