"""Runs what one pair needs: an interrupted run and a straight one, or two replays in lockstep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from orchestrator.analysis.differences.locating import labels_of
from orchestrator.analysis.explain.replaying import Answer, Suspect
from orchestrator.analysis.lockstep.changed_code import Statements, changed_statements
from orchestrator.analysis.lockstep.reach import LEAST_STEPS
from orchestrator.analysis.programs.deciding import compare_tasks
from orchestrator.analysis.tracebacks import crash_line
from orchestrator.analysis.verify.compilation import smallest_module
from orchestrator.analysis.verify.job_steps import job_start
from orchestrator.analysis.verify.resume import STEPS_PAST_A_RESUME, check_resume, killed_at, without_a_resume
from orchestrator.analysis.verify.verdicts import from_lockstep, limited_to_what_ran, with_failure
from orchestrator.execution.workdir.archives import archived_files
from orchestrator.notebooks import SCRIPT_ENDING
from orchestrator.records.events import Compiled
from orchestrator.records.lockstep import LockstepResult, Question
from orchestrator.records.notes import Note
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.records.verification import Equivalence
from orchestrator.store.cells import LOG_FILE
from orchestrator.store.sweeps import Sweep
from orchestrator.store.traces import read_trace
from orchestrator.workflows.sweep.causes.answer import find_cause
from orchestrator.workflows.sweep.causes.lab import PairLab
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.investigating import Investigation
from orchestrator.workflows.sweep.session import Session

_STEPS_TO_WAIT_FOR_A_CHECKPOINT = 1000

_CHANGES = ("lifted", "nudge")
Cells = tuple[StoredCell, StoredCell]


class _Witness:
    """A session that remembers what it ran, since replays in lockstep are deleted once they are judged."""

    def __init__(self, session: Session) -> None:
        self._session, self.say = session, session.say
        self.runs: list[tuple[StoredCell, Trace]] = []

    def execute(self, sweep: Sweep, tasks: Sequence[CellTask], *, track: bool = False) -> list[StoredCell]:
        ran = self._session.execute(sweep, tasks, track=False)
        self.runs += [(stored, read_trace(stored.folder)) for stored in ran]
        return ran


@dataclass(frozen=True)
class Checked:
    """A pair's answer, and what its explanation starts from."""

    answer: Equivalence
    cells: Cells
    result: LockstepResult | None = None
    runs: Sequence[tuple[StoredCell, Trace]] = ()


class Checks:
    """Pairs share the first side's replays, which are deleted when it closes."""

    def __init__(self, session: Session, sweep: Sweep, question: Question) -> None:
        self._witness, self._sweep, self._question = _Witness(session), sweep, question
        self._replays = Investigation(cast(Session, self._witness), sweep)
        self._session, self._was_stopped = session, False
        self.started_at = 0
        self.ran: list[StoredCell] = []

    def __enter__(self) -> "Checks":
        return self

    def __exit__(self, *_: object) -> None:
        self._replays.clean()

    def compare(self, one: CellTask, other: CellTask) -> Checked:
        self._witness.runs, self._replays.problem = [], None
        cells, result = (self._replays.unrun(one), self._replays.unrun(other)), None
        labels = labels_of(cells)
        self._witness.say(f"Comparing {labels[1]} with {labels[0]}.")
        for task, label in zip((one, other), labels, strict=True):
            if task.placement.skipped:
                summary = Note("side-cannot-run", label=label, reason=task.placement.skipped)
                return Checked(Equivalence(verdict="inconclusive", summary=summary, labels=labels), cells)
        if other.settings.interruption:
            answer = self._resumed(one, other, labels)
        else:
            result = compare_tasks(self._replays, cells, self._question, _changed_code(one, other))
            answer = self._limited_to_what_ran(result, cells, labels)
        self.started_at = self.started_at or job_start(trace for _, trace in self._witness.runs)
        self.ran += [stored for stored, _ in self._witness.runs]
        failed = [run for run, _ in self._witness.runs if run.result.status == "failed" and not _lockstep_of(run)]
        logs = (str(run.folder / LOG_FILE) for run in failed)
        answer = replace(answer, labels=labels, logs=() if answer.first_difference else tuple(logs))
        return Checked(answer, cells, result, list(self._witness.runs))

    def explained(self, checked: Checked) -> Equivalence:
        answer, result = checked.answer, checked.result
        if not (result and result.verdict == "different" and (first := result.first_difference)):
            return answer
        if self._was_stopped:
            return replace(answer, explanation_notes=(Note("search-stopped"),))
        backends = [stored.task and stored.task.settings.compile for stored in checked.cells]
        if backends[0] != backends[1] and not result.is_of_programs:
            is_in_the_model = first.location and first.stage != "reported"
            return self._narrowed(checked, int(bool(backends[1])), first.step) if is_in_the_model else answer
        found = self._explanation(checked.cells, result)
        self._witness.runs = []
        return replace(answer, explanation=found.explanation, explanation_notes=found.notes)

    def _run(self, task: CellTask) -> tuple[StoredCell, Trace]:
        self._witness.execute(self._sweep, [task])
        return self._witness.runs[-1]

    def _resumed(self, one: CellTask, other: CellTask, labels: tuple[str, str]) -> Equivalence:
        """The interrupted run goes first, since only its checkpoint says how far the other must go."""
        asked = other.settings.interruption
        assert asked
        steps = self._question.steps or LEAST_STEPS
        steps_after = max(STEPS_PAST_A_RESUME, steps - asked.step)
        settings = replace(other.settings, interruption=replace(asked, steps_after=steps_after))
        limit = max(asked.step + _STEPS_TO_WAIT_FOR_A_CHECKPOINT, steps)
        resumed, trace = self._run(replace(other, settings=settings, steps=limit))
        if answer := without_a_resume(resumed, trace):
            return answer
        straight, _ = self._run(replace(one, steps=(killed_at(trace) or 0) + steps_after))
        if straight.result.status != "done":
            summary = Note("side-failed", label=labels[0], reason=straight.result.reason)
            return Equivalence(verdict="inconclusive", summary=summary)
        runs = list(self._witness.runs)
        answer = limited_to_what_ran(check_resume(self._replays, straight, resumed), runs)
        if answer.verdict == "same" and (bound := answer.could_miss or 0.0) > self._question.tolerance:
            summary = Note("resume-floor-too-high", bound=bound, tolerance=self._question.tolerance)
            return replace(answer, verdict="inconclusive", summary=summary)
        return answer

    def _limited_to_what_ran(self, result: LockstepResult, cells: Cells, labels: tuple[str, str]) -> Equivalence:
        """A lifted or nudged replay is meant to be other than what was asked for."""
        runs = [
            (stored, trace) for stored, trace in self._witness.runs if not any(map(_lockstep_of(stored).get, _CHANGES))
        ]
        answer = limited_to_what_ran(from_lockstep(result, labels), runs, must_train=not result.is_of_programs)
        failed = [trace.steps for stored, trace in runs if stored.result.failure not in (None, "timeout")]
        if answer.verdict == "inconclusive" and failed:
            alone = self._left_alone(cells, self._question.steps or max(failed) + 2)
            return _with_crash_line(with_failure(answer, alone, labels), alone)
        return answer

    def _left_alone(self, cells: Cells, steps: int) -> Cells:
        one, other = self._witness.execute(
            self._sweep, [replace(each.task, steps=steps) for each in cells if each.task]
        )
        return one, other

    def _explanation(self, cells: Cells, result: LockstepResult) -> Answer:
        """Whatever goes wrong here costs the explanation alone."""
        first = result.first_difference
        assert first
        try:
            suspect = Suspect(cells=cells, labels=labels_of(cells), difference=first, stepped_over=result.stepped_over)
            lab = PairLab(self._session, self._sweep, self._replays, cells)
            answer = find_cause(lab, suspect.as_shown_by(result), self._question)
            self._was_stopped = Note("search-stopped") in answer.notes
            return answer
        except Exception as error:
            return Answer(notes=(Note("explanation-failed", reason=f"{type(error).__name__}: {error}"),))

    def _narrowed(self, checked: Checked, side: int, step: int) -> Equivalence:
        """Compiles less and less of the model on that side."""
        cells, answer = checked.cells, checked.answer
        task = cells[side].task
        assert task
        traces = [trace for stored, trace in checked.runs if stored.cell == task.cell]
        modules = {
            name: kind for trace in traces for event in trace.all(Compiled) for name, kind in event.modules.items()
        }

        def shows(chosen: Sequence[str]) -> bool | None:
            partly = self._replays.unrun(
                identify(replace(task, settings=replace(task.settings, compile_only=tuple(chosen))))
            )
            pair = (cells[0], partly) if side else (partly, cells[1])
            verdict = compare_tasks(self._replays, pair, replace(self._question, steps=step + 1)).verdict
            return None if verdict == "inconclusive" else verdict == "different"

        module, is_settled = smallest_module(modules, shows)
        if module is None:
            return answer
        note = Note("compiled-module", module=module, module_class=modules[module], is_settled=is_settled)
        return replace(answer, compiled_module=module, notes=(note, *answer.notes))


def _lockstep_of(stored: StoredCell) -> dict[str, object]:
    return dict(stored.watch.get("lockstep") or stored.watch.get("flow", {}))


def _changed_code(one: CellTask, other: CellTask) -> tuple[Statements, Statements]:
    if one.snapshot.digest == other.snapshot.digest:
        return {}, {}
    mine, theirs = (archived_files(task.snapshot.archive, ".py") for task in (one, other))
    return changed_statements(mine, theirs), changed_statements(theirs, mine)


def _with_crash_line(answer: Equivalence, runs: Cells) -> Equivalence:
    log = next((stored.folder / LOG_FILE for stored in runs if stored.result.status == "failed"), None)
    found = crash_line(log.read_text(encoding="utf-8", errors="replace")) if log and log.exists() else None
    if not found or found[0].endswith(SCRIPT_ENDING):  # a notebook's script has other lines than its cells
        return answer
    return replace(answer, notes=(Note("raised-at", file=found[0], line=found[1]), *answer.notes))
