import json
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from orchestrator.analysis.verdict.judging import judge
from orchestrator.cli.main import build_app
from orchestrator.errors import InputError
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment
from orchestrator.records.matrix import Matrix
from orchestrator.records.tasks import CellResult, CellTask, Placement, Snapshot
from orchestrator.report.text.notes import worded
from orchestrator.store import cells
from orchestrator.store.sweeps import Store
from orchestrator.workflows.sweep.views import read_traces, table_of
from tests.support import ORCH, orch_json

LOSSES = {"0.1": 1.0, "=é": 5.0, "1e3": None}  # the last one crashes


@pytest.fixture
def sweep(tmp_path):
    """A judged sweep, stored as `orch run` stores one."""
    matrix = Matrix(name="rates", workdir=tmp_path, command=("train", "{lr}"), axes={"lr": tuple(LOSSES)})
    sweep = Store().open(matrix, key="key", kind="run", fresh=False)
    task = CellTask(
        id="",
        cell=Cell({}),
        settings=CellSettings(),
        command=matrix.command,
        snapshot=Snapshot(digest="code", workdir=tmp_path),
        environment=Environment(kind="inherited", key="key"),
        placement=Placement(),
    )
    tasks = [
        replace(task, id=f"c{at}{seed}", cell=Cell({"lr": lr}, seed))
        for at, lr in enumerate(LOSSES)
        for seed in range(5)
    ]
    for task in tasks:
        store_cell(sweep.cell_folder(task.id), task)
    sweep.list_cells(matrix, tasks, (), ())
    sweep.save_findings(worded(judge(table_of(sweep.cells(), read_traces(sweep.cells())))), "basis")
    return sweep


def store_cell(folder, task):
    cells.begin(folder)
    if loss := LOSSES[task.cell.axes["lr"]]:
        values = [loss + task.cell.seed / 7 + 1 / (1 + step) for step in range(400)]
        lines = [
            {"type": "header", "format": 1},
            {"type": "steps", "first": 0, "values": {"loss": values, "lr": values}},
        ]
        cells.append(folder, "trace.jsonl", "".join(json.dumps(line) + "\n" for line in lines).encode())
    cells.finish(folder, task, CellResult(status="done") if loss else CellResult(status="failed", failure="crash"))


def report(*words):
    done = CliRunner().invoke(build_app(), ["report", *map(str, words)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def test_alone_it_shows_the_last_verdict_and_restores_a_deleted_page(sweep):
    lines = report().splitlines()
    assert lines[0].startswith("diverged: lr ")
    assert lines[-1] == f"Report: {sweep.report_path}"
    assert sweep.report_path.read_text(encoding="utf-8") == report("rates", "--format", "html")


def test_each_format_goes_to_standard_output(sweep):
    assert report("--format", "Markdown").startswith("**diverged**: lr ")
    assert json.loads(report("--json")) == json.loads(report(sweep.id, "--format", "json"))
    assert json.loads(report("--json"))["culprits"] == ["lr"]
    assert ElementTree.fromstring(report("--format", "junit")).get("failures") == "6"


def test_the_name_of_the_output_chooses_the_format(sweep, tmp_path):
    assert report("--output", tmp_path / "new folder" / "bug.md") == ""
    assert (tmp_path / "new folder" / "bug.md").read_text(encoding="utf-8") == report("--format", "markdown")


def test_bad_input_is_named(sweep, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'markdown'"):
        report("--format", "markdwn")
    with pytest.raises(InputError, match=r"report\.pdf: that name suggests no format"):
        report("--output", tmp_path / "report.pdf")
    with pytest.raises(InputError, match="Is a directory"):
        report("--output", tmp_path)
    with pytest.raises(InputError, match="Did you mean 'rates'"):
        report("rate5")


def test_analyze_draws_the_same_verdict_from_the_csv(sweep, tmp_path):
    report("--output", tmp_path / "runs.csv")
    again, first = orch_json("analyze", tmp_path / "runs.csv", "--axes", "lr"), json.loads(report("--json"))
    for key in ("verdict", "summary", "evidence", "culprits", "ranking", "metrics", "cells"):
        assert again[key] == first[key], key


@pytest.mark.parametrize("words", [[], ["--format", "csv"]])
def test_a_reader_that_has_left_changes_no_exit_status(sweep, words):
    with subprocess.Popen([*ORCH, "report", *words], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
