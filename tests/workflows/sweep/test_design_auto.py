"""`design: auto` on a real sweep of six axes, interrupted once."""

import json
import shlex
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.design_steps import STEPS, write_project
from orchestrator.store.sweeps import Store
from orchestrator.workflows.sweep.views import load_view
from tests.support import ORCH, orch, orch_json
from tests.toy import wait_until


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    home, matrix = tmp_path_factory.mktemp("home"), write_project(tmp_path_factory.mktemp("project"), "one")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORCH_HOME", str(home))
        with subprocess.Popen([*ORCH, "run", matrix], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
            wait_until(lambda: len(list(home.glob("sweeps/*/cells/*/cell.json"))) >= 5 or first.poll() is not None)
            first.send_signal(signal.SIGINT)
        finished = len(list(home.glob("sweeps/*/cells/*/cell.json")))
        early = orch_json("analyze", "one")
        result = orch_json("run", matrix)
    return SimpleNamespace(
        matrix=matrix, home=home, env={"ORCH_HOME": str(home)}, result=result, early=early, finished=finished
    )


def test_it_names_the_culprit_for_a_tenth_of_the_grid(searched):
    result, search = searched.result, searched.result["search"]
    assert (result["verdict"], result["culprits"]) == ("diverged", ["loader"])
    assert result["spent"] == {"runs": result["cells"]["done"], "steps": result["cells"]["done"] * STEPS}
    assert result["spent"]["runs"] <= 32 and search["grid_runs"] == 320
    assert search["cleared"] == ["init", "order", "dtype", "inputs", "decay"]
    assert search["tried"] + len(search["untried"]) == search["combinations"] == 64


def test_it_goes_on_after_an_interruption_and_claims_nothing_before(searched):
    assert 5 <= searched.finished == searched.result["cells"]["reused"] < searched.result["cells"]["done"]
    assert len(list(searched.home.glob("sweeps/*"))) == 1
    assert (searched.early["verdict"], searched.early["search"]["cleared"]) == ("inconclusive", [])


def test_run_again_it_trains_nothing_and_says_the_same(searched):
    done = orch("run", searched.matrix, env=searched.env)
    text, runs = " ".join(done.stdout.split()), searched.result["spent"]["runs"]
    assert f"{searched.result['sweep']}: {runs} cells done; {runs} reused" in text and "starting Ray" not in done.stderr
    assert "fresh seeds: they differ" in text and "combinations were never tried" in text
    assert orch_json("status", searched.result["sweep"], env=searched.env)["state"] == "finished"


def test_the_stored_sweep_can_be_reported_and_judged_again(searched):
    page = Path(searched.result["report"]).read_text()
    assert "never tried" in page and "fresh seeds" in page
    again = orch_json("analyze", searched.result["sweep"], "--metric", "loss", env=searched.env)
    assert all(again[key] == searched.result[key] for key in ("verdict", "culprits", "ranking", "search", "spent"))


def test_the_command_that_repeats_a_cell_works_on_a_fresh_seed(searched):
    cell = load_view(Store(searched.home).find(searched.result["sweep"])).cells[-1]
    assert int(cell.label.rpartition("seed=")[2]) >= 5
    again = json.loads(orch(*shlex.split(cell.reproduce)[1:], "--json", env=searched.env).stdout)
    assert again["spent"] == {"runs": 1, "steps": STEPS} and again["search"] is None


def test_plan_gives_the_cost_and_suggests_a_search_for_a_large_grid(tmp_path):
    matrix = write_project(tmp_path, "none")
    full = orch_json("plan", matrix, "--set", "design=full", "--set", "steps=100")
    assert full["cost"] == {"runs": 320, "steps": 32000, "auto_runs": 30}
    assert full["warning_codes"] == ["auto-would-save"]
    auto = orch_json("plan", matrix)
    assert len(auto["cells"]) == 20 and all(cell in full["cells"] for cell in auto["cells"])
    small = [word for axis in ("init=old", "order=draw", "decay=0", "inputs=plain") for word in ("--axis", axis)]
    assert orch_json("plan", matrix, *small)["warning_codes"] == ["grid-is-small"]
    assert orch_json("plan", matrix, *small, "--set", "design=full")["warnings"] == []
