"""Runs cells straight on a Cluster, with no store or analysis around them."""

import json
import textwrap
import time
from collections import defaultdict

import psutil
import yaml

from orchestrator.execution.scheduling.placement import place
from orchestrator.execution.workdir.snapshots import take_snapshot
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand
from orchestrator.matrix.loading import load_matrix
from orchestrator.report.text.notes import worded
from orchestrator.workflows.sweep.planning import make_plan


def write_project(folder, script="", **keys):
    """A workdir with train.py and a matrix of one seed; returns the matrix file."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.py").write_text(textwrap.dedent(script))
    path = folder / "matrix.yaml"
    path.write_text(yaml.safe_dump({"command": "python train.py", "seeds": 1, **keys}, sort_keys=False))
    return path


def placements(matrix, nodes):
    asked = [(cell, settings_for(matrix, cell)) for cell in expand(matrix)]
    return [
        (*pair, worded(placement))
        for pair, placement in zip(asked, place(matrix.placement_request, asked, nodes), strict=True)
    ]


def plan(cluster, path):
    matrix = load_matrix(path)
    placed = placements(matrix, cluster.nodes(matrix.placement_request))
    memory, code = path.parent / ".orch", matrix.snapshot_request
    return make_plan(matrix, placed, lambda at: take_snapshot(code, revision=at), memory=memory, refresh=False).tasks


class Ran:
    """What came back from one cell."""

    def __init__(self, task, node):
        self.task, self.node, self.result = task, node, None
        self.files = defaultdict(bytes)

    @property
    def log(self):
        return self.files["log.txt"].decode()

    def records(self, name):
        return [json.loads(line) for line in self.files[name].splitlines()]

    def printed(self, metric):
        blocks = [record for record in self.records("printed.jsonl") if record.get("name") == metric]
        return [value for block in blocks for value in block.get("values", ())]


class Collector:
    def __init__(self, on_data=None):
        self.cells, self.starts, self.waits, self.on_data = {}, [], [], on_data

    def started(self, task, node):
        self.cells[task.id] = Ran(task, node)
        self.starts.append((task.id, node))

    def received(self, task, name, data):
        self.cells[task.id].files[name] += data
        if self.on_data:
            self.on_data(self.cells[task.id])

    def finished(self, task, result):
        self.cells[task.id].result = worded(result)

    def waiting(self, text):
        self.waits.append(text)


def run(cluster, path, sink=None):
    tasks = [task for task in plan(cluster, path) if not task.placement.skipped]
    sink = sink or Collector()
    cluster.run(tasks, sink)
    return [sink.cells[task.id] for task in tasks]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def listening_addresses(processes):
    sockets = [found for process in filter(is_alive, processes) for found in process.net_connections()]
    return {found.laddr.ip.removeprefix("::ffff:") for found in sockets if found.status == "LISTEN"}


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return met
