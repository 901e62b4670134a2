"""A training script without torch, for tests of everything around the cell, and readers of what orch left."""

import json
import socket
import time

from orchestrator.store.mlflow.client import connect

SCRIPT = """
import os, posix, random, sys, time

# The tests' own controls stand for what befalls a run, so they pass by the probe.
controls = {os.fsdecode(name): os.fsdecode(value) for name, value in posix.environ.items()}
seed, mode = int(sys.argv[1]), sys.argv[2]
if controls.get("STARTS"):
    with open(posix.open(controls["STARTS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT), "a") as starts:
        print(seed, mode, file=starts)
print("signing in with", os.environ.get("HUB_TOKEN"))
if mode == "crash" and not controls.get("MENDED"):
    raise ValueError("the loader is empty")
noise = random.Random(seed)
floor = (0.1 if mode != "stuck" else 0.7) + noise.gauss(0, 0.01)
for step in range(int(os.environ.get("STEPS", 60))):
    print(f"step {step} loss {floor + 0.9 ** step + noise.gauss(0, 0.01) + 50 * (step == 1777)}", flush=True)
while posix.access(controls.get("HOLD", ""), os.F_OK):
    time.sleep(0.1)
"""


def write_project(folder, modes="healthy, stuck", seeds=3, extra="", name="toy"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.py").write_text(SCRIPT)
    matrix = folder / "matrix.yaml"
    matrix.write_text(
        f"name: {json.dumps(name)}\ncommand: python train.py {{seed}} {{mode}}\n"
        f"axes:\n  mode: [{modes}]\nseeds: {seeds}\nmetrics: [loss]\n{extra}"
    )
    return matrix


def mlflow_runs(result, uri=None):
    """MLflow's own client, and the parent and the children of the sweep that a JSON result is about."""
    client = connect(uri or result["tracking_uri"])
    experiment = client.get_experiment_by_name(result["experiment"])
    runs = [r for r in client.search_runs([experiment.experiment_id]) if r.data.tags["orch.sweep"] == result["sweep"]]
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parent, [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]


def mlflow_contents(result, uri=None, metric="loss"):
    """The parent's status, and each child's params, status and curve: what two equal sweeps have in common."""
    client, parent, children = mlflow_runs(result, uri)
    curves = ([(p.step, p.value) for p in client.get_metric_history(run.info.run_id, metric)] for run in children)
    return parent.info.status, sorted(
        (sorted(run.data.params.items()), run.info.status, sorted(curve))
        for run, curve in zip(children, curves, strict=True)
    )


def conclusions(result):
    """A JSON result less what names the sweep or the store."""
    return {key: result[key] for key in ("verdict", "metric", "culprits", "ranking", "noise_share", "warnings")}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
