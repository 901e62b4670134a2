"""What one MLflow store is known to hold of one sweep, so that a finished sweep needn't ask it."""

from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.files import DamagedFile, digest, read_json, write_json
from orchestrator.records.plain import encode
from orchestrator.records.tasks import CellResult
from orchestrator.redaction import redact
from orchestrator.store.encoding import decode


@dataclass
class Ledger:
    experiment_id: str | None = None
    parent_run: str | None = None
    runs: dict[str, str] = field(default_factory=dict)  # cell id -> run id
    sent: dict[str, str] = field(default_factory=dict)  # cell id -> the attempt that MLflow holds whole
    owed: dict[str, bool] = field(default_factory=dict)  # ids of finished cells that are still to be sent
    report: str | None = None  # a file name in the sweep folder
    tags: dict[str, str] = field(default_factory=dict)
    published: str | None = None  # a hash of the report and tags that the parent run holds
    publication_owed: bool = False

    @property
    def behind(self) -> bool:
        return bool(self.owed) or self.publication_owed


def attempt_of(result: CellResult) -> str:
    """Tells one attempt at a cell from another."""
    return repr(result.started)


def publication(report: Path | None, tags: dict[str, str]) -> str:
    return digest([report.stat().st_mtime_ns if report and report.exists() else None, tags])


def ledger_name(uri: str) -> str:
    return f"mlflow-{digest(redact(uri, []), 8)}.json"


def load_ledger(sweep_folder: Path, uri: str) -> Ledger:
    path = sweep_folder / ledger_name(uri)
    try:
        return decode(Ledger, read_json(path), path)
    except (FileNotFoundError, DamagedFile):
        return Ledger()  # MLflow itself is asked instead


def save_ledger(sweep_folder: Path, uri: str, ledger: Ledger) -> None:
    write_json(sweep_folder / ledger_name(uri), encode(ledger))
