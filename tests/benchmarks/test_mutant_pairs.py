"""The stored mutants still fit their programs, and the lines accepted for them are sound."""

import ast

import pytest

from benchmarks.mutants.pairs.__main__ import Answer, Case, rows
from benchmarks.mutants.pairs.cases import SETS, Mutant, mutants_of, pairs_of
from benchmarks.mutants.pairs.truth import accepted

SOURCE = """\
def double(x):
    return same(x) * 2
def same(x):
    return x
scale = 3
y = double(1)
print(
    y * scale,
)
"""
RAN = [(5, "<module>", None), (6, "<module>", None), (2, "double", None), (4, "same", None), (2, "double", "same")]
RAN += [(6, "<module>", "double"), (7, "<module>", None)]


@pytest.mark.parametrize("name", SETS)
def test_each_stored_mutant_fits_its_program(name):
    pairs = {pair.name: pair for pair in pairs_of(name)}
    for pair, mutants in mutants_of(name).items():
        assert {mutant.name for mutant in mutants} >= {*pairs[pair].slips, *pairs[pair].uses}
        for mutant in mutants:
            source = pairs[pair].sources()[mutant.file].read_text()
            ast.parse(mutant.applied(source))
            line = source.count("\n", 0, mutant.offset) + 1
            assert f"{mutant.file}:{line}" in mutant.accepted


@pytest.mark.parametrize(("old", "lines"), [("3", [5, 7, 8, 9]), ("2", [2, 6])])
def test_the_statement_and_its_first_use_are_accepted(old, lines):
    mutant = Mutant("m", "a.py", SOURCE.index(old), old, "0")
    found = accepted({"a.py": SOURCE}, mutant, [("a.py", *line) for line in RAN], uses=[])
    assert found == [f"a.py:{line}" for line in lines]


def test_a_line_counts_only_with_the_right_verdict():
    case = Case("m", pairs_of("open")[0], Mutant("m", "a.py", 0, "1", "2", accepted=["a.py:1"]))
    given = [("different", "a.py:1"), ("different", "a.py:2"), ("same", "a.py:1")]
    table = rows([Answer(case, verdict, line, 0, "", "") for verdict, line in given])
    assert [(figure, met) for _, figure, _, met in table] == [("2 of 3", False), ("1 of 3", False)]
