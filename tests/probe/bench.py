"""Runs scripts under the real probe and real torch, without Ray."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.execution.workdir.archives import unpack
from orchestrator.execution.workdir.handed_files import HANDED, handed_folder, take_out_handed
from orchestrator.execution.worker.outcomes import classify
from orchestrator.placeholders import fill
from orchestrator.probe.installing import install_probe
from orchestrator.probe.launch import probe_variables
from orchestrator.records.cells import Cell, CellSettings
from orchestrator.records.environments import Environment
from orchestrator.records.events import EVENT_TYPES
from orchestrator.records.tasks import CellResult, CellTask, Placement, Snapshot, StoredCell
from orchestrator.report.text.notes import words
from orchestrator.store.traces import read_trace

HERE = Path(__file__).resolve().parent
QUIET = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


class Bench:
    """Stands in for a Session too: `execute` runs tasks here, one after another."""

    forks = True

    def __init__(self, folder, python=sys.executable, imports=()):
        """`imports` names slow modules to load once, before any script runs."""
        self.folder, self.python = Path(folder), str(python)
        self.replays = []
        self._count = 0
        install_probe(self.folder / "probe")
        self._server = subprocess.Popen(
            [self.python, HERE / "fork_server.py", *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=_variables(),
        )

    def close(self):
        self._server.communicate()

    def _new_name(self):
        self._count += 1
        return f"cell{self._count}"

    def script(self, source):
        path = self.folder / f"{self._new_name()}.py"
        path.write_text(textwrap.dedent(source))
        return path

    def task(self, script, *words, axes=None, seed=0, repeat=0, steps=None, project=None, **settings):
        """`script` is a file, which runs in a fork; or a program's name, which runs in a new process.

        It runs in a copy of the folder `project`, if there is one.
        """
        if any("{seed}" in word for word in words):
            settings["script_applies"] = (*settings.get("script_applies", ()), "seed")
        return CellTask(
            id="",
            cell=Cell(axes or {}, seed, repeat),
            settings=CellSettings(values={**(axes or {}), "seed": str(seed)}, **settings),
            command=(str(script), *words),
            snapshot=Snapshot(digest="", workdir=project or self.folder),
            environment=Environment(kind="inherited", key=""),
            placement=Placement(),
            steps=steps,
        )

    def run(self, script, *words, **options):
        return self.start(self.task(script, *words, **options))

    def bare(self, script, *words, **options):
        return self.start(self.task(script, *words, **options), probed=False)

    def start(self, task, probed=True):
        task = replace(task, id=self._new_name())
        folder = self.folder / task.id
        work = folder / "work"
        work.mkdir(parents=True)
        has_project = task.snapshot.workdir != self.folder
        if task.snapshot.archive:
            work.rmdir()
            unpack(task.snapshot.archive, work)
            take_out_handed(work, folder)
        elif has_project:
            shutil.copytree(task.snapshot.workdir, work, dirs_exist_ok=True)
        if handed := handed_folder(task):
            (folder / HANDED).symlink_to(handed)
        variables = dict(task.settings.env)
        if probed:
            paths = {"probe_folder": self.folder / "probe", "trace_folder": folder, "workdir": work, "out": work}
            if task.watch and not has_project:  # a replay must know the script for the user's
                paths["workdir"] = self.folder
            python_path = variables.get("PYTHONPATH", "")
            variables |= probe_variables(task, python_path=python_path, **{k: str(v) for k, v in paths.items()})
        status = self._launch(fill(task.command, task.settings.values), work, folder / "log.txt", variables)
        failure, reason = classify(status, (folder / "log.txt").read_text(), short_of_memory=False)
        result = CellResult(
            status="failed" if status else "done",
            failure=(failure if failure in ("timeout", "out-of-memory") else "crash") if status else None,
            reason=reason if status else "",
            exit_code=status,
            started=time.time(),
            log_tail=(folder / "log.txt").read_text()[-3000:],
        )
        return StoredCell(id=task.id, cell=task.cell, folder=folder, result=result, task=task)

    def _launch(self, command, work, log, variables):
        if command[0].endswith(".py") and not self.forks:
            command = [self.python, *command]
        if command[0].endswith(".py"):
            job = {"argv": command, "cwd": str(work), "log": str(log), "variables": variables}
            print(json.dumps(job), file=self._server.stdin, flush=True)
            return int(self._server.stdout.readline())
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}"
        with log.open("w") as file:
            variables = {**_variables(), "PATH": path, **variables}
            return subprocess.run(command, cwd=work, env=variables, stdout=file, stderr=file).returncode

    def execute(self, sweep, tasks, track=True):
        self.replays += tasks
        return [self.start(task) for task in tasks]

    explain_budget = math.inf

    def slots(self, placement):
        return 1

    def with_code(self, sweep, task):
        return task

    def say(self, text):
        pass


def log_of(stored):
    return (stored.folder / "log.txt").read_text()


def printed(stored, name="loss"):
    assert stored.result.status == "done", stored.result.log_tail
    return [float(value) for value in re.findall(rf"^{name} (\S+)", log_of(stored), re.MULTILINE)]


def curve(stored, name="loss", rank=0):
    return read_trace(stored.folder, rank).curves[name].values.tolist()


def events(stored, kind):
    return read_trace(stored.folder).all(EVENT_TYPES[kind])


def warnings_of(stored):
    return [words(event.note) for event in events(stored, "warning")]


def _variables():
    """Without bytecode, every new process would compile torch again."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | QUIET
