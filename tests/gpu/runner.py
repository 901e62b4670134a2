"""Runs scripts under the real probe on one device, with nothing of orch that needs a further package."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.probe.installing import install_probe
from orchestrator.probe.launch import probe_variables
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment
from orchestrator.records.tasks import CellTask, Placement, Snapshot

HERE = Path(__file__).resolve().parent


@dataclass
class DeviceRun:
    folder: Path

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()

    def printed(self, name="loss"):
        return [float(value) for value in re.findall(rf"^{name} (\S+)", self.log, re.MULTILINE)]

    def lines(self, kind, stem="trace"):
        path = self.folder / f"{stem}.jsonl"
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else ())
        return [line for line in lines if line["type"] == kind]

    def curve(self, name="loss"):
        return [value for line in self.lines("steps") for value in line["values"].get(name, ())]

    @property
    def observed(self):
        return {key: value for line in self.lines("observed") for key, value in line.items()}

    @property
    def warnings(self):
        return [line["note"] for line in self.lines("warning")]


class DeviceRunner:
    """A GPU's driver doesn't survive a fork, so only on the CPU do scripts share one import of torch."""

    def __init__(self, folder, device):
        self.folder, self.device = folder, device
        self._count, self._server = 0, None
        self._variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self._variables["OMP_NUM_THREADS"] = "1"
        install_probe(folder / "probe")

    def close(self):
        if self._server:
            self._server.communicate()

    def __call__(self, script, *words, probed=True, forked=True, **settings):
        """The script's first argument is the device. It must succeed, and the probe must have had no fault."""
        self._count += 1
        run = DeviceRun(self.folder / f"run{self._count}")
        run.folder.mkdir()
        variables = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"} if "repeatable" in words else {}
        variables |= self._probe_variables(run.folder, settings) if probed else {}
        launch = self._fork if forked and self.device == "cpu" else self._spawn
        assert launch([str(HERE / "scripts" / script), self.device, *words], run.folder, variables) == 0, run.log
        assert [note for note in run.warnings if note["code"] == "probe-fault"] == []
        return run

    def _probe_variables(self, folder, settings):
        task = CellTask(
            id="",
            cell=Cell({}),
            settings=CellSettings(backend=self.device, **settings),
            command=(),
            snapshot=Snapshot(digest="", workdir=folder),
            environment=Environment(kind="inherited", key=""),
            placement=Placement(),
        )
        own = dict.fromkeys(("trace_folder", "workdir", "out"), str(folder))
        return probe_variables(task, probe_folder=str(self.folder / "probe"), python_path="", **own)

    def _spawn(self, words, folder, variables):
        with (folder / "log.txt").open("w") as log:
            options = {"cwd": folder, "env": self._variables | variables, "stdout": log, "stderr": log}
            return subprocess.run([sys.executable, *words], timeout=300, **options).returncode

    def _fork(self, words, folder, variables):
        command, pipes = [sys.executable, HERE.parent / "probe/fork_server.py"], subprocess.PIPE
        self._server = self._server or subprocess.Popen(
            command, stdin=pipes, stdout=pipes, text=True, env=self._variables
        )
        job = {"argv": words, "cwd": str(folder), "log": str(folder / "log.txt"), "variables": variables}
        print(json.dumps(job), file=self._server.stdin, flush=True)
        return int(self._server.stdout.readline())
