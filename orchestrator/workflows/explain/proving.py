"""Wires the proof of an explanation to a sweep's cells."""

from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.explain.proof import Intervention, ProofSide, ProofTrial, prove
from orchestrator.analysis.explain.proof_pastes import ModuleSeen
from orchestrator.analysis.metrics import MetricRules
from orchestrator.errors import OrchError
from orchestrator.phrases import counted
from orchestrator.records.explanations import Explanation
from orchestrator.records.findings import Findings
from orchestrator.records.lockstep import Sharing
from orchestrator.records.runs import Run
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.report.text.notes import worded
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import read_lines, read_trace
from orchestrator.workflows.sweep.notebook_lines import NotebookLines
from orchestrator.workflows.sweep.replays import Replays, following, leading, with_more_time
from orchestrator.workflows.sweep.session import Session
from orchestrator.workflows.sweep.views import run_of


def with_proof(
    session: Session,
    sweep: Sweep,
    cells: Sequence[StoredCell],
    found: Explanation,
    findings: Findings | None,
    rules: MetricRules,
) -> Explanation:
    """`cells` hold the explanation's two, and those of other seeds. Without `findings`, the loss is the metric."""
    by_id = {stored.id: stored for stored in cells}
    seeds = [
        {stored.cell.seed: stored for stored in reversed(cells) if stored.task and stored.cell.axes == axes}
        for axes in (by_id[cell_id].cell.axes for cell_id in found.cells)
    ]
    shared = sorted(seeds[0].keys() & seeds[1].keys())
    if not shared:
        return found
    one, other = (
        _configuration(label, [side[seed] for seed in shared]) for label, side in zip(found.labels, seeds, strict=True)
    )
    name = "loss" if findings is None else (findings.metric or "loss") if findings.verdict == "diverged" else None
    metric = rules.describe(name) if name else None
    lab = _Lab(session, sweep, by_id)
    lines = NotebookLines(session, sweep, [by_id[cell_id].task for cell_id in found.cells])
    proved = prove(lab, lines.in_script(found), (one, other), metric, findings.aspect if findings else "final")
    return worded(lines.in_cells(proved))


def _configuration(label: str, cells: Sequence[StoredCell]) -> ProofSide:
    task = _task_of(cells[0])
    return ProofSide(
        label=label,
        runs=tuple(run_of(stored, read_trace(stored.folder)) for stored in cells),
        observed=read_trace(cells[0].folder).observed,
        precision=task.settings.precision,
        versions={name: task.environment.packages.get(name, asked) for name, asked in task.settings.versions.items()},
    )


def _task_of(stored: StoredCell) -> CellTask:
    assert stored.task
    return with_more_time(stored.task)


class _Lab:
    def __init__(self, session: Session, sweep: Sweep, cells: dict[str, StoredCell]) -> None:
        self._session, self._sweep, self._cells = session, sweep, cells

    def run(self, change: Intervention, bad: Sequence[Run], good: Sequence[Run]) -> ProofTrial | None:
        self._session.say(f"Trying {_described(change)}, with {counted(len(bad), 'seed')}.")
        try:
            if change.kind in ("initial-weights", "data"):
                runs = [self._follow(change, *pair) for pair in zip(bad, good, strict=True)]
                return ProofTrial(tuple(filter(None, runs))) if all(runs) else None
            tasks = [task for run in bad for task in _changed(_task_of(self._cells[run.id]), change)]
            done = self._session.execute(self._sweep, tasks, track=False)
        except OrchError as error:
            self._session.say(str(error))
            return None
        lines = [line for _, line in read_lines(done[0].folder / "operators.jsonl")]
        kinds = [line.pop("type") for line in lines]
        if "unsupported" in kinds or any(stored.result.failure == "environment" for stored in done):
            return None
        modules = tuple(ModuleSeen(**line) for kind, line in zip(kinds, lines, strict=True) if kind == "module")
        return ProofTrial(
            tuple(run_of(stored, read_trace(stored.folder)) for stored in done), modules, "widened" in kinds
        )

    def _follow(self, change: Intervention, bad: Run, good: Run) -> Run | None:
        """One seed at a time, so that the disk holds one run's tensors."""
        cells = (self._cells[good.id], self._cells[bad.id])
        whole = (0, read_trace(cells[0].folder).steps)
        is_data = change.kind == "data"
        sharing = (
            Sharing(kinds=frozenset({"batches"}), steps=(whole,)) if is_data else Sharing(kinds=frozenset({"init"}))
        )
        first, second = (replace(_task_of(stored), watch={"steps": [list(whole)] * is_data}) for stored in cells)
        with Replays(self._session, self._sweep) as replays:
            led = replays.execute(cells[:1], [leading(first, sharing)], "for another to follow")
            done = led and replays.execute(cells[1:], [following(second, sharing, led[0])], "in lockstep")
            return run_of(done[0], read_trace(done[0].folder)) if done else None


def _changed(task: CellTask, change: Intervention) -> list[CellTask]:
    if change.kind == "float32":
        orders = {"lines": [list(line) for line in change.lines], "modules": list(change.modules)}
        return [replace(task, watch={"steps": [], "operators": {"float32": orders}})]
    is_kernel = change.kind == "deterministic"
    applies = tuple(name for name in task.settings.script_applies if name != ("precision", "deterministic")[is_kernel])
    settings = replace(task.settings, script_applies=applies)
    if not is_kernel:
        values = {**settings.values, "precision": "fp32"}
        return [replace(task, settings=replace(settings, precision="fp32", values=values))]
    task = replace(task, settings=replace(settings, deterministic=True))
    return [replace(task, cell=replace(task.cell, repeat=repeat)) for repeat in (0, 1)]


def _described(change: Intervention) -> str:
    if change.kind == "float32":
        return f"{', '.join([*(f'{file}:{line}' for file, line in change.lines), *change.modules])} in float32"
    others = {"tf32-off": "TF32 off", "deterministic": "deterministic kernels", "data": "the good side's data"}
    return others.get(change.kind, "the good side's initial weights")
