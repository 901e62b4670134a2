"""Unpacks a recording into cells' folders. Their tasks have no command, and an environment that nothing can provide."""

from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.environments.formats.recordings import read_recording
from orchestrator.files import digest
from orchestrator.recording_file import RecordingFile
from orchestrator.records.cells import Cell
from orchestrator.records.environments import Environment
from orchestrator.records.recordings import RecordedRun, Recording
from orchestrator.records.tasks import CellResult, CellTask, Placement, Snapshot, StoredCell
from orchestrator.store import cells

_REASONS = {"killed": "it was killed, or still running, when the recording ends"}
_LOG_TAIL = 16_000
_LATEST = 1e10  # seconds; no date can be made of a clock far beyond


@dataclass(frozen=True)
class OpenRecording:
    file: RecordingFile
    recording: Recording
    label: str = ""

    @classmethod
    def of(cls, path: Path) -> "OpenRecording":
        file = RecordingFile(path)
        return cls(file, read_recording(file))

    @property
    def key(self) -> str:
        return digest([self.file.checksums, self.label])

    def cell_id(self, run: RecordedRun) -> str:
        return digest([self.key, run.name], 12)

    def sources(self) -> list[str]:
        return list(self.file.texts(lambda name: name.startswith("source/")).values())


def unpack(opened: OpenRecording, placed: dict[str, Cell], folder: Path) -> list[StoredCell]:
    """`placed` has the cell that each wanted run stands for, by the run's name. Those already in `folder` are kept."""
    runs = [run for run in opened.recording.runs if run.name in placed]
    folders = {run.name: folder / opened.cell_id(run) for run in runs}
    known = {name: cells.load(each) for name, each in folders.items()}
    new = {name: each for name, each in folders.items() if not known[name]}
    for each in new.values():
        cells.begin(each)
    # The tensors for a follower are of use only to a recorder.
    opened.file.unpack(lambda run, name: new[run] / name if run in new and "lockstep/" not in name else None)
    return [known[run.name] or _finished(opened, run, placed[run.name], folders[run.name]) for run in runs]


def _finished(opened: OpenRecording, run: RecordedRun, cell: Cell, folder: Path) -> StoredCell:
    recording = opened.recording
    made_in = recording.environments[run.environment]
    key = digest([made_in.python, made_in.packages, made_in.facts])
    task = CellTask(
        id=folder.name,
        cell=cell,
        settings=replace(run.settings, env={}, values={}, environment=None),
        command=(),
        snapshot=Snapshot(digest=run.code or digest(recording.code), workdir=Path()),
        environment=Environment(kind="recorded", key=key, python=made_in.python, packages=made_in.packages),
        placement=Placement(),
        metrics={} if run.is_look else dict.fromkeys(recording.metrics),
        steps=run.steps,
        watch=run.watch,
    )
    status = (
        f"signal {-run.exit_code}" if (run.exit_code or 0) < 0 and run.exit_code else f"exit status {run.exit_code}"
    )
    result = CellResult(
        status="failed" if run.failure else "done",
        failure=run.failure,
        reason=run.failure and (run.error or _REASONS.get(run.failure, status)),
        exit_code=run.exit_code,
        node=run.node,
        node_labels=made_in.facts | {f"env.{name}": value for name, value in made_in.variables.items()},
        runtime=run.runtime,
        started=run.started if 0 <= run.started < _LATEST else 0.0,
        seconds=run.seconds if 0 <= run.seconds < _LATEST else 0.0,
        command=run.command or recording.command,
        log_tail=_log_tail(run, folder),
    )
    return cells.finish(folder, task, result)


def _log_tail(run: RecordedRun, folder: Path) -> str:
    """A crash's own lines are always there, without their text."""
    if (log := folder / cells.LOG_FILE).exists():
        with log.open("rb") as file:
            file.seek(max(log.stat().st_size - _LOG_TAIL, 0))
            return file.read().decode(errors="replace")
    frames = [f'  File "{at.file}", line {at.line}, in {at.function}\n    ...\n' for at in reversed(run.traceback)]
    return f"Traceback (most recent call last):\n{''.join(frames)}{run.error}" if frames else ""
