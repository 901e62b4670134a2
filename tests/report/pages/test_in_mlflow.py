"""A sweep that logs to a real MLflow server, and its report as a new user meets it there."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.store.mlflow.client import QUIET
from orchestrator.store.mlflow.ledger import load_ledger
from orchestrator.store.mlflow.runs import SweepRuns
from orchestrator.store.sweeps import Sweep
from tests.browser import chromium  # noqa: F401
from tests.support import offered_commands, orch, orch_json
from tests.toy import free_port, listens, mlflow_runs, wait_until, write_project


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("logged"), free_port()
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db", "--artifacts-destination", str(folder / "kept")]
    # With nothing else on its PATH, the server finds no container engine to call.
    variables = (
        os.environ | QUIET | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": str(Path(sys.executable).parent)}
    )
    server = psutil.Popen(command, env=variables, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: listens(port), 400)
        uri = f"http://127.0.0.1:{port}"
        env = {"ORCH_HOME": str(folder / "home"), "MLFLOW_TRACKING_URI": uri}
        result = orch_json("run", write_project(folder / "toy", seeds=2), env=env)
        yield SimpleNamespace(uri=uri, env=env, result=result, page=Path(result["report"]).read_text())
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


@pytest.fixture
def fresh_page(chromium):  # noqa: F811
    context = chromium.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(120_000)
    yield context.new_page()
    context.close()


def test_a_fresh_browser_lands_on_the_sweeps_curves(logged, fresh_page):
    link = html.unescape(re.search(r'href="([^"]+)" rel="noreferrer">Open in MLflow', logged.page)[1])
    printed = orch("ui", env=logged.env).stdout
    assert f"Curves: {link}" in printed and f"As a file: {logged.result['report']}" in printed
    fresh_page.goto(link)
    fresh_page.get_by_text("mode=stuck seed=1").first.wait_for()
    fresh_page.wait_for_function("() => document.querySelectorAll('.scatterlayer path.js-line').length >= 4")
    assert fresh_page.get_by_text("Send your first trace").count() == 0
    advice = 'press "Group by" and choose `mode`'
    assert advice in printed and fresh_page.get_by_text(advice.replace("`", "")).is_visible()
    route = fresh_page.get_by_role("link", name="Open the report").get_attribute("href")
    assert f"Report: {logged.uri}/{route}" in printed


def test_the_reports_links_work_inside_mlflows_frame(logged, fresh_page):
    description = mlflow_runs(logged.result)[1].data.tags["mlflow.note.content"]
    fresh_page.goto(f"{logged.uri}/" + re.match(r"\[Open the report]\((.*?)\)", description)[1])
    frame = fresh_page.frame_locator("iframe.mlflow-html-iframe")
    frame.get_by_role("link", name="Open in MLflow").first.click()
    assert "workflowType=machine_learning" in frame.locator("nav code").inner_text()
    frame.locator("nav").evaluate("nav => nav.insertAdjacentHTML('beforeend', '<a href=\"#cells\">To the cells</a>')")
    frame.get_by_role("link", name="To the cells").click()
    assert frame.locator("body").evaluate("() => scrollY") > 100
    assert logged.result["summary"] in frame.locator("h1").inner_text()


def test_a_cell_shows_40_lines_of_its_log(logged):
    log = re.search(r'<pre class="log tail"><code>(.*?)</code>', logged.page, re.DOTALL)[1]
    assert [line.split()[1] for line in log.splitlines()] == [str(step) for step in range(20, 60)]


def test_a_description_that_a_user_wrote_stays(logged):
    client, parent, _ = mlflow_runs(logged.result)
    experiment, key, sweep = (
        parent.info.experiment_id,
        "mlflow.note.content",
        Sweep(Path(logged.result["report"]).parent),
    )
    own = parent.data.tags[key]
    for before, after in ((f"{own} Ask Kim.", f"{own} Ask Kim."), (own.replace(sweep.id, "earlier"), own)):
        client.set_experiment_tag(experiment, key, before)
        SweepRuns(client, logged.uri, sweep, load_ledger(sweep.folder, logged.uri)).publish()
        assert client.get_experiment(experiment).tags[key] == after


def test_the_commands_that_the_page_offers_run(logged):
    commands = offered_commands(logged.result["report"])
    one_cell, whole = next(words for words in commands if "--only" in words), commands[-1]
    assert "1 cell done" in orch(*one_cell, env=logged.env).stdout
    assert logged.result["summary"] in orch(*whole, env=logged.env).stdout
