import pytest

from orchestrator.analysis.causes.search import compiled_behind
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note

COMPARED, UNCOMPARED = (Note("equal-arguments", all_compared=each) for each in (True, False))


@pytest.mark.parametrize(
    ("facts", "compiled", "wanted"),
    [
        ({"operator": "aten.mm"}, ["tokenizers", "torch"], ("torch",)),
        ({"operator": "aten.mm"}, ["tokenizers"], ()),
        ({"operator": "aten.mm", "cause": "precision-lost"}, ["torch"], ()),
        ({"call": "numpy.sum", "summary": COMPARED}, ["numpy", "PIL"], ("numpy",)),
        ({"call": "numpy.sum", "summary": UNCOMPARED}, ["numpy"], ()),
    ],
)
def test_compiled_code_is_suspected_only_in_the_package_that_did_the_lines_work(facts, compiled, wanted):
    line = Explanation(file="a.py", line=1, code="", step=0, stage="forward", **{"cause": "result-differs", **facts})
    assert compiled_behind(line, compiled) == wanted
