"""`orch check` as a user meets it, with real Ray."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

import orchestrator
from benchmarks.checks.cases import healthy
from orchestrator.errors import InputError
from orchestrator.records.checks import CHECKS
from tests.browser import chromium, opened  # noqa: F401
from tests.support import offered_commands, orch, orch_json

REGRESSION = next(case.source for case in healthy() if case.name == "regression")


def test_a_sweep_of_one_configuration_offers_a_check_that_finds_the_mistake(tmp_path, chromium):  # noqa: F811
    source = REGRESSION.replace("        opt.zero_grad()\n", "").replace("loss.backward()", "loss.backward()  # <b>&")
    (tmp_path / "train.py").write_text(source)
    sweep = orch_json("run", "--seeds", "1", "--", "python", "train.py", cwd=tmp_path)
    assert sweep["summary"].startswith("loss ended at ")
    offered = offered_commands(sweep["report"])[0]
    assert offered[0] == "check"
    result = json.loads(orch("check", "--json", "--junit", "out.xml", *offered[1:], cwd=tmp_path, status=1).stdout)
    (failed,) = (each for each in result["checks"] if each["result"] == "failed")
    assert (result["verdict"], tuple(each["name"] for each in result["checks"])) == ("failed", CHECKS)
    assert (failed["name"], failed["file"]) == ("gradients", "train.py")
    assert source.splitlines()[failed["line"] - 1].strip() == failed["code"] == "loss.backward()  # <b>&"
    tests = {
        case.get("name"): [part.tag for part in case]
        for case in ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    }
    assert (tests["gradients"], tests["ranks"]) == (["failure"], ["skipped"])
    with opened(chromium, Path(result["report"]), viewport={"width": 390, "height": 844}) as page:
        assert failed["code"] in page.inner_text(".explanation") and "zero_grad" in page.inner_text(".explanation")
        box = page.locator("#next .command").bounding_box()
        assert box["y"] + box["height"] <= 844
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "There is one rank" in orch("report", "--format", "html", cwd=tmp_path).stdout


def test_each_configuration_of_a_matrix_is_checked_from_python(tmp_path):
    source = REGRESSION.replace(".squeeze(-1)", ".squeeze(int(sys.argv[1]))")
    (tmp_path / "train.py").write_text(f"import sys\n{source}")
    (tmp_path / "m.yaml").write_text("command: python train.py {dim}\naxes: {dim: [1, 0]}")
    result = orchestrator.check(tmp_path / "m.yaml", steps=10)
    assert [(run.verdict, run.steps) for run in result.runs] == [("passed", 10), ("failed", 10)]
    assert (result.verdict, result.failures[0].name) == ("failed", "loss")


def test_there_must_be_something_to_run():
    with pytest.raises(InputError, match="command"):
        orchestrator.check()
