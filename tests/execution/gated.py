"""A sweep on other hosts, whose cells wait half-way while a gate is shut, so that a fault strikes at a known moment."""

import json

from orchestrator.store.sweeps import Store
from tests.execution.cells import write_project

STEPS = 10
_SCRIPT = f"""
    import os, pathlib, posix, random, socket, sys, time, uuid
    # The gate stands for what befalls a run, so it is reached through `posix`, past the probe.
    gate, seed = pathlib.Path(posix.environ[b"GATE_DIR"].decode()), int(sys.argv[1])
    noise, host, attempt = random.Random(seed), socket.gethostname(), uuid.uuid4().hex
    print("on", host, "under", sys.executable, "with", sorted(name for name in os.environ if name.startswith("RAY_")))
    for step in range({STEPS}):
        print("step", step, "loss", 1 / (1 + step) + noise.random() / 100)
        if step == 4 and posix.access(gate / host, os.F_OK):
            time.sleep(1)  # until the first half is on its way
            posix.mkdir(gate / f"held-{{attempt}}")
            while posix.access(gate / host, os.F_OK):
                time.sleep(0.2)
"""


class Gated:
    def __init__(self, folder, **keys):
        self.gate = folder / "gate"
        self.gate.mkdir()
        keys = {"command": "python3 train.py {seed}", "metrics": ["loss"], **keys}
        keys["env"] = {**keys.get("env", {}), "GATE_DIR": str(self.gate)}
        self.matrix = write_project(folder / "job", _SCRIPT, **keys)

    def shut(self, host):
        (self.gate / host.name).touch()

    def open(self, host):
        (self.gate / host.name).unlink()

    def held(self):
        """How many attempts at a cell have reached a shut gate."""
        return len(list(self.gate.glob("held-*")))


def whole_cells(output, count):
    """The stored cells, once it is clear that the store and MLflow hold each of their steps exactly once."""
    from mlflow import MlflowClient

    result = json.loads(output)
    cells = Store().find().cells()
    assert [cell.result.status for cell in cells] == ["done"] * count
    for cell in cells:
        lines = (cell.folder / "log.txt").read_text().splitlines()
        assert [line.split()[1] for line in lines[1:]] == list(map(str, range(STEPS))), lines
    client = MlflowClient(result["tracking_uri"])
    runs = client.search_runs([client.get_experiment_by_name(result["experiment"]).experiment_id])
    assert {run.info.status for run in runs} == {"FINISHED"}
    curves = [sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss")) for run in runs]
    assert sorted(curves) == [[]] + [list(range(STEPS))] * count
    return cells
