"""`orch compare`, `explain` and `verify` on two recordings. Nothing is added to the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.analysis.differences.locating import Cells
from orchestrator.analysis.explain.replaying import Answer
from orchestrator.analysis.lockstep.reach import LEAST_STEPS
from orchestrator.analysis.recordings.lengths import to_one_length, was_killed
from orchestrator.analysis.recordings.pairs import equivalence_of
from orchestrator.analysis.recordings.requests import lockstep_request
from orchestrator.analysis.verify.verdicts import from_lockstep, limited_to_what_ran, overall
from orchestrator.errors import InputError
from orchestrator.owned_folders import OwnedFolder
from orchestrator.records.differences import Comparison
from orchestrator.records.findings import NextStep
from orchestrator.records.lockstep import TOLERANCE
from orchestrator.records.notes import Note
from orchestrator.records.plain import strict_json
from orchestrator.records.recordings import RecordingRequest
from orchestrator.records.tasks import StoredCell
from orchestrator.records.verification import Verification
from orchestrator.records.views import AboutRecordings
from orchestrator.report.text.notes import worded
from orchestrator.workflows.recordings.gathering import Gathered, open_recordings, trusting_nothing, unpack_all
from orchestrator.workflows.recordings.investigating import inquire, summaries_of, suspects_between
from orchestrator.workflows.recordings.next_commands import steps_for
from orchestrator.workflows.recordings.stand_ins import RecordedSession
from orchestrator.workflows.recordings.verdict import view_recordings
from orchestrator.workflows.sweep.views import read_traces


@dataclass(frozen=True)
class _Pair:
    session: RecordedSession
    cells: Cells
    cut: Note | None  # why nothing is known of the later steps

    def about(self, next_steps: Sequence[NextStep]) -> AboutRecordings:
        gathered = self.session.gathered
        labels = [gathered.origins[stored.id][0].label for stored in self.cells]
        return AboutRecordings(
            recordings=summaries_of(gathered, labels),
            suspects=suspects_between(gathered, self.cells),
            warnings=tuple(gathered.warnings),
            next_steps=tuple(next_steps),
        )


def compare_recordings(names: Sequence[str]) -> tuple[Comparison, AboutRecordings]:
    with _opened(names) as pair:
        found = inquire(pair.session, pair.cells, explains=False)
        return worded((found.comparison, pair.about(found.next_steps)))


def explain_recordings(names: Sequence[str]) -> tuple[Answer, Comparison, AboutRecordings]:
    """Of two, or of one exported sweep."""
    if len(names) == 1 and open_recordings(names, as_sides=False).opened[0].recording.program is None:
        findings = view_recordings(names, tracks=False).findings
        answer = Answer(
            findings.explanation,
            findings.explanation_notes or (Note("nothing-to-explain"),) * (not findings.explanation),
        )
        about = AboutRecordings(recordings=findings.recordings, next_steps=findings.next_steps)
        return worded((answer, findings.comparison or Comparison(cells=("", ""), labels=("", "")), about))
    with _opened(names) as pair:
        found = inquire(pair.session, pair.cells, explains=True)
        answer = found.answer if found.answer != Answer() else Answer(notes=(Note("nothing-to-explain"),))
        return worded((answer, found.comparison, pair.about(found.next_steps)))


def verify_recordings(
    names: Sequence[str], steps: int | None, *, explain: bool, tolerance: float = TOLERANCE
) -> tuple[Verification, AboutRecordings]:
    with _opened(names) as pair:
        session, cells = pair.session, pair.cells
        found = inquire(session, cells, explains=explain, diverged=False, tolerance=tolerance)
        labels, traces = found.comparison.labels, (session.traces[cells[0].id], session.traces[cells[1].id])
        if found.lockstep:
            result = from_lockstep(found.lockstep, labels)
        else:
            result = equivalence_of(found.comparison, cells, traces, steps)
        runs, trains = list(zip(cells, traces, strict=True)), any(trace.steps for trace in traces)
        result = limited_to_what_ran(replace(result, labels=labels), runs, must_train=trains)
        if result.verdict == "same" and pair.cut and result.steps < (steps or result.steps + 1):
            result = replace(result, verdict="inconclusive", summary=pair.cut, could_miss=None)
        next_steps = []
        if result.verdict == "different":
            result = replace(result, explanation=found.answer.explanation, explanation_notes=found.answer.notes)
            next_steps = found.next_steps
        elif result.summary.code == "evaluation-withheld":
            request = RecordingRequest((), with_values=True)
            next_steps = steps_for(request, session.gathered, cells, "verify")
        elif result.summary is pair.cut:
            next_steps = [NextStep(reason=Note("record-to-the-end"))]
        elif result.verdict == "inconclusive" and not found.lockstep and all(trace.steps for trace in traces):
            request = lockstep_request(traces, steps or LEAST_STEPS, explains=explain)
            next_steps = steps_for(request, session.gathered, cells, "verify")
        return worded((overall([result]), pair.about(next_steps)))


def with_about(result: dict[str, Any], about: AboutRecordings | None) -> dict[str, Any]:
    return result | strict_json(about) if about else result


@contextmanager
def _opened(names: Sequence[str]) -> Iterator[_Pair]:
    if len(names) != 2:
        raise InputError(f"Give two recordings, one from each side, and not {len(names)}. `orch analyze` takes more.")
    gathered = open_recordings(names, as_sides=True)
    _lead_first(gathered)
    with OwnedFolder() as folder, RecordedSession(gathered) as session:
        unpack_all(gathered, folder)
        with trusting_nothing([each.file.path for each in gathered.opened]):
            chosen = _same_seed(gathered)
            (one, other), session.traces, length = to_one_length(chosen, read_traces(chosen))
            cut = None
            if length is not None:
                killed = any(map(was_killed, chosen))
                gathered.warnings.append(Note("judged-to-one-length", steps=length, killed=killed))
                cut = Note("agree-until-cut", steps=length, killed=killed)
            yield _Pair(session, (one, other), cut)


def _lead_first(gathered: Gathered) -> None:
    if gathered.opened[0].recording.follows:
        gathered.opened.reverse()
        gathered.selectors.reverse()
    one, other = gathered.opened
    if other.recording.follows not in (None, one.recording.id):
        raise InputError(
            f"{other.file.path} took its weights from another recording than {one.file.path}, so it says nothing of "
            "this one. Give the file that --follow named."
        )


def _same_seed(gathered: Gathered) -> Cells:
    """The first seed that both have, unless only a later one ends badly on one side."""
    sides: list[list[StoredCell]] = []
    for opened in gathered.opened:
        sides.append([stored for stored in gathered.cells if gathered.origins[stored.id][0] is opened])
        if len({tuple(stored.cell.axes.items()) for stored in sides[-1]}) != 1:
            axes = next((run.axes for run in opened.recording.runs if run.axes), {})
            example = f"{opened.file.path}:{','.join(f'{axis}={value}' for axis, value in axes.items())}"
            raise InputError(
                f"Name one configuration of the sweep in {opened.file.path}, as in {example}"
                if axes
                else f"{opened.file.path} ends before its first whole run began. Record it again."
            )
    pairs = [(one, other) for one in sides[0] for other in sides[1] if one.cell.seed == other.cell.seed]
    failing = [
        pair for pair in pairs if pair[0].result.failure != pair[1].result.failure and not any(map(was_killed, pair))
    ]
    return next(iter([*failing, *pairs]), (sides[0][0], sides[1][0]))
