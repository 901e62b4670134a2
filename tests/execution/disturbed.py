"""A sweep whose cells can be held half-way, so that a fault strikes at a known moment."""

import json
import os
import signal
import subprocess

import psutil

from tests.execution.cells import eventually, write_project
from tests.support import ORCH

SCRIPT = """
    import os, pathlib, posix, random, subprocess, sys, time
    rate, seed, gate = float(sys.argv[1]), int(sys.argv[2]), pathlib.Path(sys.argv[3])
    noise = random.Random(seed * 100 + rate)
    for step in range(20):
        print("step", step, "loss", 1 / (1 + rate * step) + noise.random() / 100)
        # The gate stands for what befalls a run, so it is reached through `posix`, past the probe.
        if step == 9 and posix.access(gate / f"hold-{seed}", os.F_OK):
            posix.unlink(gate / f"hold-{seed}")
            orphan = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True)
            time.sleep(1)
            held = f"{os.getpid()} {int(orphan)} {os.environ.get('SIMULATED_NODE')} {os.getcwd()}"
            os.write(posix.open(gate / "part", os.O_WRONLY | os.O_CREAT), held.encode())
            posix.rename(gate / "part", gate / "held")
            time.sleep(600)
"""


class Disturbed:
    def __init__(self, folder, axes=(), words=()):
        self.folder, self.words = folder, words
        keys = {"seeds": 4, "metrics": ["loss"], "axes": {"rate": [0.1, 1.0], **dict(axes)}}
        self.matrix = write_project(
            folder / "job", SCRIPT, command=f"python train.py {{rate}} {{seed}} {folder}", **keys
        )

    def start(self, store):
        return subprocess.Popen(
            [*ORCH, "run", self.matrix, "--json", *self.words],
            env={**os.environ, "ORCH_HOME": str(self.folder / store)},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell's background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def start_and_hold(self, store, seed):
        """Returns the driver, the held cell with its orphan, that cell's node, and its folder."""
        (self.folder / "held").unlink(missing_ok=True)
        (self.folder / f"hold-{seed}").touch()
        driver = self.start(store)
        eventually(lambda: (self.folder / "held").exists() or driver.poll() is not None, 300)
        cell, orphan, node, folder = (self.folder / "held").read_text().split()
        return driver, [psutil.Process(int(cell)), psutil.Process(int(orphan))], node, folder

    def finish(self, driver):
        """The findings, MLflow's contents, and how many cells were reused."""
        output = driver.communicate()[0]
        assert driver.returncode == 0
        result = json.loads(output)
        findings = {key: result[key] for key in ("verdict", "culprits", "confounded", "ranking", "noise_share")}
        return findings | {"done": result["cells"]["done"]}, _tracked(result), result["cells"]["reused"]


def _tracked(result):
    from mlflow import MlflowClient

    client = MlflowClient(result["tracking_uri"])
    runs = client.search_runs([client.get_experiment_by_name(result["experiment"]).experiment_id])
    return sorted(
        (
            [run.data.params.get(name, "") for name in ("rate", "seed")],
            run.info.status,
            sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "loss")),
        )
        for run in runs
    )
