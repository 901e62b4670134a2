"""The main job, as a new user meets it: a clean install outside the checkout, real torch 1.13.1 and 2.0.1."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from tests.browser import SCREENS, assert_first_screen, chromium, opened  # noqa: F401
from tests.support import ROOT, require
from tests.toy import free_port, listens, mlflow_runs
from tests.transcripts import assert_shows


def install(source, folder):
    """An environment with orch alone, and a folder of the examples. Returns a function that runs orch there."""
    environment, project = folder / "environment", folder / "project"
    project.mkdir()
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, environment], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", environment, source], check=True, cwd=folder)
    variables = {name: value for name, value in os.environ.items() if name not in ("ORCH_HOME", "PYTHONPATH")}
    variables["PATH"] = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def start(*words):
        command = [environment / "bin/orch", *map(str, words)]
        return subprocess.Popen(command, cwd=project, env=variables, stdout=subprocess.PIPE, text=True)

    def run(*words):
        process = start(*words)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    run("init")
    return SimpleNamespace(run=run, start=start)


def assert_imageio_did_it(result):
    assert (result["verdict"], result["culprits"], result["confounded"]) == ("diverged", ["pkg.imageio"], [])
    assert {term["term"]: term["share"] for term in result["ranking"]}["torch"] < 0.05
    first = result["first_difference"]
    assert (first["step"], first["stage"], first["kind"]) == (0, "data", "material")
    found = result["explanation"]
    assert (found["file"], found["call"], found["cause"]) == ("mann/train.py", "imageio.v2.imread", "result-differs")
    assert "imageio.imread(" in found["code"]
    named = [(change["package"], change["file"], change["function"]) for change in found["changes"]]
    assert found["confirmed"] and named == [("imageio", "imageio/core/imopen.py", "imopen")]
    assert "imageio.v2.imread(" in Path(found["bug_report"]).read_text()
    assert [side.partition("[")[0] for side in found["values"][0]["sides"]] == ["uint8", "bool"]
    imports = {line.split()[1] for line in Path(found["reproducer"]).read_text().splitlines() if line[:7] == "import "}
    assert imports - sys.stdlib_module_names == {"imageio.v2", "numpy"}
    assert result["cells"]["done"] >= 20 and result["cells"]["failed"] == 0


@pytest.fixture(scope="module")
def from_the_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([find_uv_bin(), "build", "-q", "--wheel", "--out-dir", folder, ROOT], check=True)
    orch = install(next(folder.glob("*.whl")), folder)
    orch.printed = orch.run("run", "matrices/mann.yaml")
    orch.result = json.loads(orch.run("run", "matrices/mann.yaml", "--json"))
    return orch


def test_the_first_run_needs_no_download_and_blames_imageio(from_the_wheel):
    answer = from_the_wheel.printed.splitlines()[0]
    assert answer.startswith("diverged") and "pkg.imageio" in answer and "torch" not in answer
    assert_imageio_did_it(from_the_wheel.result)
    assert from_the_wheel.result["cells"]["reused"] == from_the_wheel.result["cells"]["done"]


def test_it_prints_what_the_readme_shows(from_the_wheel):
    shown = re.search(r"run matrices/mann.yaml\n```\s+```text\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert_shows(shown[1].splitlines(), from_the_wheel.printed)


@pytest.mark.parametrize("screen", SCREENS, ids=["desk", "phone"])
def test_the_first_screen_has_the_whole_answer(from_the_wheel, chromium, screen):  # noqa: F811
    with opened(chromium, Path(from_the_wheel.result["report"]), viewport=screen) as page:
        assert_first_screen(page, "header .badge", "h1", ".explanation .diff", ".certainty", "#next .command")
        assert page.inner_text("#next code").startswith("orch bisect matrices/mann.yaml --good pkg.imageio=2.19.3")
        assert (Path(page.inner_text("#next .folder")) / "matrices/mann.yaml").is_file()


def test_mlflow_holds_every_curve_whole(from_the_wheel):
    client, _, children = mlflow_runs(from_the_wheel.result)
    assert len(children) == from_the_wheel.result["cells"]["done"]
    curves = [client.get_metric_history(run.info.run_id, name) for run in children for name in ("loss", "grad_norm")]
    assert {tuple(sorted(point.step for point in curve)) for curve in curves} == {tuple(range(len(curves[0])))}
    assert len(curves[0]) >= 200


def test_orch_ui_draws_the_curves_and_stops_on_ctrl_c(from_the_wheel, chromium):  # noqa: F811
    port = free_port()
    run = mlflow_runs(from_the_wheel.result)[2][0].info
    server = from_the_wheel.start("ui", "--port", port)
    try:
        assert f"http://127.0.0.1:{port}" in server.stdout.readline()
        page = chromium.new_page()
        page.goto(f"http://127.0.0.1:{port}/#/experiments/{run.experiment_id}/runs/{run.run_id}/model-metrics")
        page.get_by_text("grad_norm").first.wait_for(timeout=120_000)
        page.locator(".scatterlayer path.js-line").first.wait_for(state="attached", timeout=120_000)
        page.close()
    finally:
        server.send_signal(signal.SIGINT)
        server.communicate(timeout=60)
    assert server.returncode == 130 and not listens(port)


@pytest.mark.slow
def test_installed_from_git_it_blames_imageio_on_real_omniglot(shared, tmp_path):
    require((ROOT / ".git").exists(), "a git checkout")
    omniglot = shared / "data/omniglot/images_background_small1.zip"
    orch = install(f"git+{ROOT.as_uri()}", tmp_path)
    assert_imageio_did_it(
        json.loads(orch.run("run", "matrices/mann.yaml", "--json", "--set", f"inputs.data={omniglot}"))
    )
