"""Plans the checkup, runs it and judges it. Nothing of it is stored or sent to MLflow."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.checkup import judge_run, judge_skipped
from orchestrator.execution.ray.cluster import Cluster
from orchestrator.owned_folders import OwnedFolder
from orchestrator.phrases import counted
from orchestrator.records.checkups import Checkup
from orchestrator.records.matrix import Matrix
from orchestrator.records.tasks import CellResult, CellTask, Node
from orchestrator.report.terminal.progress import say
from orchestrator.report.text.notes import worded
from orchestrator.store import cells as cell_files
from orchestrator.store.sweeps import Store
from orchestrator.store.traces import read_trace
from orchestrator.workflows.doctor.planning import DEVICE_AXES, plan_everything, plan_matrix


class _CheckupSink:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.results: dict[str, CellResult] = {}
        self._said: set[str] = set()

    def started(self, task: CellTask, node: str) -> None:
        cell_files.begin(self.folder / task.id)

    def received(self, task: CellTask, name: str, data: bytes) -> None:
        cell_files.append(self.folder / task.id, name, data)

    def finished(self, task: CellTask, result: CellResult) -> None:
        self.results[task.id] = result

    def waiting(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            say(text)


def run_doctor(matrix: Matrix | None, *, address: str | None = None, jobs: int | None = None) -> list[Checkup]:
    with closing(Cluster(address, jobs=jobs)) as cluster, OwnedFolder() as folder:
        cluster.start()
        memory = Store().resolutions
        planned = plan_matrix(matrix, cluster.nodes, memory) if matrix else plan_everything(cluster.nodes, memory)
        # The same work on two nodes has one id, and here each must run.
        planned = [(node, replace(task, id=f"{task.id}-{number}")) for number, (node, task) in enumerate(planned)]
        runnable = [task for _, task in planned if not (task.placement.skipped or task.environment.error)]
        say(f"Checking {counted(len(runnable), 'combination')}.")
        sink = _CheckupSink(folder)
        cluster.run(runnable, sink)
        checkups = [_judge(node, task, sink) for node, task in planned]
    return worded(_without_repeats(checkups))


def _judge(node: Node | None, task: CellTask, sink: _CheckupSink) -> Checkup:
    settings, placement = task.settings, task.placement
    checkup = Checkup(
        status="skipped",
        node=node.name if node else None,
        accelerator=node.labels.get("accelerator") if node else settings.accelerator,
        backend=settings.backend,
        precision=settings.precision,
        runtime=placement.runtime if node else None,
        axes={axis: value for axis, value in task.cell.axes.items() if axis not in DEVICE_AXES},
        torch=task.environment.packages.get("torch"),
    )
    if placement.skipped:
        return judge_skipped(checkup, placement.skipped)
    unresolved = CellResult(status="failed", failure="environment", reason=task.environment.error)
    result = sink.results.get(task.id, unresolved)
    return judge_run(
        replace(checkup, node=result.node or checkup.node), task, result, read_trace(sink.folder / task.id)
    )


def _without_repeats(checkups: Sequence[Checkup]) -> list[Checkup]:
    """Those that one reason skips on one node become one, which keeps only what they have in common."""
    groups: dict[object, list[Checkup]] = {}
    for number, one in enumerate(checkups):
        key = (one.node, one.accelerator, one.runtime, one.problem) if one.status == "skipped" else number
        groups.setdefault(key, []).append(one)
    merged = []
    for first, *others in groups.values():
        backend = first.backend if all(other.backend == first.backend for other in others) else None
        precision = first.precision if all(other.precision == first.precision for other in others) else None
        axes = {axis: value for axis, value in first.axes.items() if all(o.axes.get(axis) == value for o in others)}
        merged.append(replace(first, backend=backend, precision=precision, axes=axes))
    return sorted(merged, key=lambda one: (one.node is None, one.node or ""))
