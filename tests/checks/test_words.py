"""Every code that the checks can write has words for its fields."""

import ast
import inspect
from string import Formatter

from orchestrator.records.checks import CHECKS
from orchestrator.report.text.notes import catalogue
from tests.support import ROOT


def written():
    for path in (ROOT / "orchestrator/probe/inside/checks").glob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if getattr(getattr(call, "func", None), "attr", "") in (
                "passed",
                "skipped",
                "failed",
                "remark",
                "say",
                "doubt",
            ):
                texts = [each.value for each in call.args if isinstance(each, ast.Constant)]
                if len(texts) > 1 and texts[-2] in CHECKS:
                    yield (
                        texts[-1],
                        {each.arg for each in call.keywords} | ({"model"} if call.func.attr == "doubt" else set()),
                    )


def test_every_finding_has_words_for_its_fields():
    found = list(written())
    assert len(found) > 40
    for code, names in found:
        entry = catalogue()[code]
        if None not in names and callable(entry):
            inspect.signature(entry).bind(**dict.fromkeys(names))
        elif None not in names:
            assert {name.split("[")[0] for _, name, _, _ in Formatter().parse(entry) if name} <= names, code


def test_every_check_can_say_why_it_did_not_apply():
    assert {f"no-premise-for-{name}" for name in CHECKS} <= catalogue().keys()
