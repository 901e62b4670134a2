"""Makes MLflow's runs match one sweep folder. Every step can be repeated without doubling anything."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis.thinning import thin_growing
from orchestrator.files import digest
from orchestrator.records.cells import Cell
from orchestrator.records.runs import Curve
from orchestrator.records.tasks import StoredCell
from orchestrator.store.mlflow.client import experiment_name, is_databricks, is_server
from orchestrator.store.mlflow.ledger import Ledger, attempt_of, publication
from orchestrator.store.mlflow.links import curves_route, report_route
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import read_trace

_POINTS_PER_BATCH = 1000
_PARAMS_PER_BATCH = 100
_LONGEST_VALUE = 5000
_DESCRIPTION = "mlflow.note.content"


def mlflow_name(name: str) -> str:
    """MLflow takes few characters in a name, and none that reads as a path trick. A changed name stays distinct."""
    safe = re.sub(r"[^\w. /-]|\.\.+|^[./]|[./]$|//+|/\./", "_", name)[:200]
    return name if safe == name else f"{safe}_{digest(name, 4)}"


def grouping_advice(sweep: Sweep, ledger: Ledger) -> str:
    # What a bisection blames is no axis, so MLflow has no param for it.
    blamed = "" if sweep.manifest.kind == "bisect" else ledger.tags.get("culprits", "")
    culprits = [f"`{mlflow_name(axis)}`" for axis in blamed.split(", ") if axis]
    axes = f"{' and '.join(culprits)}, which orch blames" if culprits else "an axis"
    return f'press "Group by" and choose {axes}.'


@dataclass
class _OpenRun:
    id: str
    timestamp: int
    sent: dict[str, Curve] = field(default_factory=dict)


class SweepRuns:
    def __init__(self, client: Any, uri: str, sweep: Sweep, ledger: Ledger) -> None:
        self._client, self._sweep, self._ledger = client, sweep, ledger
        self._experiment = ledger.experiment_id = self._find_experiment(uri)
        self._open: dict[str, _OpenRun] = {}
        self._whole: dict[str, tuple[str, str]] = {}  # cell id -> (run id, attempt)
        self._parent = ledger.parent_run = self._take_stock()

    def _find_experiment(self, uri: str) -> str:
        name = experiment_name(uri, self._sweep.matrix.name)
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            # Without a server, MLflow would put artifacts in whichever folder is current.
            on_disk = not is_server(uri) and not is_databricks(uri)
            artifacts = (self._sweep.folder.parent.parent / "artifacts").as_uri() if on_disk else None
            tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on its GenAI pages
            return str(self._client.create_experiment(name, artifact_location=artifacts, tags=tags))
        if experiment.lifecycle_stage == "deleted":
            self._client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _take_stock(self) -> str:
        """Finds what earlier drivers left, removes their unfinished children, and returns the parent run."""
        found, token = [], None
        while True:
            # The filter holds a hash, so no text of the user's is ever parsed as a query.
            query = f"tags.`orch.key` = '{digest(self._sweep.id)}'"
            page = self._client.search_runs([self._experiment], query, max_results=1000, page_token=token)
            found += page
            if not (token := page.token):
                break
        parent = None
        for run in found:
            tags = run.data.tags
            if "orch.cell" not in tags:
                parent = run.info.run_id
            elif run.info.status in ("FINISHED", "FAILED") and "orch.attempt" in tags:
                self._whole[tags["orch.cell"]] = (run.info.run_id, tags["orch.attempt"])
            else:
                self._remove(run.info.run_id)
        manifest = self._sweep.manifest
        return parent or self._create(self._sweep.id, manifest.created, {"orch.kind": manifest.kind})

    def _create(self, name: str, started: float, tags: dict[str, str]) -> str:
        tags = {"orch.key": digest(self._sweep.id), "orch.sweep": self._sweep.id, **tags}
        run = self._client.create_run(self._experiment, start_time=int(started * 1000), tags=tags, run_name=name[:240])
        return str(run.info.run_id)

    def _remove(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def forget(self, cell_id: str) -> None:
        """Removes what an earlier attempt at the cell sent."""
        if cell_id in self._open:
            self._remove(self._open.pop(cell_id).id)
        if cell_id in self._whole:
            self._client.delete_run(self._whole.pop(cell_id)[0])

    def _open_run(self, cell_id: str, cell: Cell, started: float) -> _OpenRun:
        from mlflow.entities import Param

        if cell_id not in self._open:
            self.forget(cell_id)
            run_id = self._create(cell.label, started, {"mlflow.parentRunId": self._parent, "orch.cell": cell_id})
            self._open[cell_id] = _OpenRun(run_id, int(started * 1000))
            values = {**cell.axes, "seed": str(cell.seed)}
            if self._sweep.matrix.repeats > 1:
                values["repeat"] = str(cell.repeat)
            params = [Param(mlflow_name(name), value[:_LONGEST_VALUE]) for name, value in values.items()]
            for start in range(0, len(params), _PARAMS_PER_BATCH):
                self._client.log_batch(run_id, params=params[start : start + _PARAMS_PER_BATCH])
        return self._open[cell_id]

    def send_curves(self, cell_id: str, cell: Cell, started: float, *, complete: bool = False) -> _OpenRun:
        from mlflow.entities import Metric

        whole = read_trace(self._sweep.cell_folder(cell_id)).curves
        curves = {mlflow_name(name): thin_growing(curve, complete=complete) for name, curve in whole.items()}
        run = self._open_run(cell_id, cell, started)
        if not all(_starts_with(curves.get(name), sent) for name, sent in run.sent.items()):
            # MLflow can't take a point back.
            self.forget(cell_id)
            run = self._open_run(cell_id, cell, started)
        points = []
        for name, curve in curves.items():
            start = len(run.sent[name].steps) if name in run.sent else 0
            pairs = zip(curve.steps[start:].tolist(), curve.values[start:].tolist(), strict=True)
            points += [Metric(name, value, run.timestamp, step) for step, value in pairs]
        for start in range(0, len(points), _POINTS_PER_BATCH):
            self._client.log_batch(run.id, metrics=points[start : start + _POINTS_PER_BATCH])
        run.sent = curves
        return run

    def send_finished(self, stored: StoredCell) -> None:
        from mlflow.entities import RunTag

        result, attempt = stored.result, attempt_of(stored.result)
        if self._whole.get(stored.id, ("", ""))[1] != attempt:
            started = result.started or time.time()
            run = self.send_curves(stored.id, stored.cell, started, complete=True)
            facts = {"attempt": attempt, "node": result.node, "runtime": result.runtime}
            facts |= {"failure": result.failure, "reason": result.reason}
            tags = [RunTag(f"orch.{name}", value[:_LONGEST_VALUE]) for name, value in facts.items() if value]
            self._client.log_batch(run.id, tags=tags)
            status = "FINISHED" if result.status == "done" else "FAILED"
            self._client.set_terminated(run.id, status, end_time=int((started + result.seconds) * 1000))
            self._whole[stored.id] = (self._open.pop(stored.id).id, attempt)
        self._ledger.runs[stored.id], self._ledger.sent[stored.id] = self._whole[stored.id]

    def publish(self) -> None:
        from mlflow.entities import RunTag

        ledger = self._ledger
        report = self._sweep.folder / ledger.report if ledger.report else None
        tags = [RunTag(f"orch.{mlflow_name(name)}", value[:_LONGEST_VALUE]) for name, value in ledger.tags.items()]
        self._client.log_batch(self._parent, tags=tags)
        if report and report.exists():
            self._client.log_artifact(self._parent, str(report))
            self._describe()
        self._client.set_terminated(self._parent, "FINISHED")
        ledger.published = publication(report, ledger.tags)

    def _describe(self) -> None:
        """Leads from the experiment and the parent run to the report. A description that a user wrote stays."""
        ledger = self._ledger
        # MLflow shows only the first line of an experiment's description, until that is unfolded.
        text = (
            f"[Open the report]({report_route(ledger)}). Above [the curves]"
            f"({curves_route(self._sweep, self._experiment)}), {grouping_advice(self._sweep, ledger)} "
            f"orch wrote this for the sweep `{self._sweep.id}`."
        )
        client = self._client
        if _is_replaceable(client.get_run(self._parent).data.tags):
            client.set_tag(self._parent, _DESCRIPTION, text)
        if _is_replaceable(client.get_experiment(self._experiment).tags):
            client.set_experiment_tag(self._experiment, _DESCRIPTION, text)

    def close(self) -> None:
        """Leaves no run RUNNING."""
        for run in self._open.values():
            self._client.set_terminated(run.id, "KILLED")
        if self._client.get_run(self._parent).info.status == "RUNNING":
            self._client.set_terminated(self._parent, "KILLED")


def _is_replaceable(tags: dict[str, str]) -> bool:
    return bool(
        re.fullmatch(r"(\[Open the report].* orch wrote this for the sweep `[^`]*`\.)?", tags.get(_DESCRIPTION, ""))
    )


def _starts_with(curve: Curve | None, start: Curve) -> bool:
    count = len(start.steps)
    return (
        curve is not None
        and curve.steps[:count].tobytes() == start.steps.tobytes()
        and curve.values[:count].tobytes() == start.values.tobytes()
    )
