"""Where in a long job some stored cells start."""

from collections.abc import Iterable

from orchestrator.analysis.verify.job_steps import job_start
from orchestrator.records.tasks import StoredCell
from orchestrator.store.traces import read_trace


def start_of(cells: Iterable[StoredCell]) -> int:
    return job_start(read_trace(stored.folder) for stored in cells if stored.task and stored.task.settings.start)
