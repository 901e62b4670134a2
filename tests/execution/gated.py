"""A sweep on other hosts, whose cells wait half-way while a gate is shut, so that a fault strikes at a known moment."""

import json

from orchestrator.store.sweeps import Store
from tests.execution.cells import write_project

STEPS = 10
_SCRIPT = f"""
    import os, pathlib, random, socket, sys, time, uuid
    gate, seed = pathlib.Path(sys.argv[1]), int(sys.argv[2])
    noise, host, attempt = random.Random(seed), socket.gethostname(), uuid.uuid4().hex
    print("on", host, "under", sys.executable, "with", sorted(name for name in os.environ if name.startswith("RAY_")))
    for step in range({STEPS}):
        print("step", step, "loss", 1 / (1 + step) + noise.random() / 100)
        if step == 4 and (gate / host).exists():
            time.sleep(1)  # until the first half is on its way
            (gate / f"held-{{attempt}}").touch()
            while (gate / host).exists():
                time.sleep(0.2)
"""


class Gated:
    def __init__(self, folder, **keys):
        self.gate = folder / "gate"
        self.gate.mkdir()
        keys = {"command": f"python3 train.py {self.gate} {{seed}}", "metrics": ["loss"], **keys}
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
