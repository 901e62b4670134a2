"""`pytest -m quick` leaves out what is slow to start, and no layer."""

import pytest

import orchestrator
from orchestrator.placeholders import fill
from tests import support
from tests.probe.bench import Bench
from tests.quick import QUICK_FOLDERS, is_costly
from tests.support import ROOT, orch_json

COSTLY = {
    "a helper's helper": lambda: orch_json("run"),
    "a module's attribute": lambda: support.orch("run"),
    "a class": lambda: Bench("folder"),
    "a lazy attribute": lambda: orchestrator.run("matrix.yaml"),
    "an inner function": lambda: [lambda: orch_json("run")],
}


def imports_for_itself():
    import ray

    return ray


@pytest.mark.parametrize("function", [*COSTLY.values(), imports_for_itself], ids=[*COSTLY, "an import"])
def test_what_is_slow_to_start_is_found_however_it_is_reached(function):
    assert is_costly(function)


def test_pure_code_is_not_costly():
    assert not is_costly(lambda: fill(["{seed}"], {"seed": str(ROOT)}))


def test_every_layer_has_quick_tests(pytestconfig):
    if pytestconfig.args_source != pytest.Config.ArgsSource.TESTPATHS:
        pytest.skip("needs the whole suite to be collected")
    layers = {path.parent.name for path in (ROOT / "orchestrator").glob("*/__init__.py")}
    tested = {name for name in layers if (ROOT / "tests" / name).is_dir()}
    assert "analysis" in tested
    assert tested <= pytestconfig.stash[QUICK_FOLDERS]
