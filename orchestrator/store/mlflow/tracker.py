"""The driver's handle on the one MLflow writer, which starts only if MLflow lacks something."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from orchestrator.records.notes import Note
from orchestrator.records.tasks import CellTask, StoredCell
from orchestrator.redaction import redact
from orchestrator.store.mlflow.client import file_store, sqlite_path, tracking_uri
from orchestrator.store.mlflow.ledger import Ledger, attempt_of, load_ledger, publication
from orchestrator.store.sweeps import Store, Sweep

_CLOSING_SECONDS = 15


class Tracker:
    def __init__(self, store: Store, uri: str | None) -> None:
        self._store = store
        self._uri = tracking_uri(uri, store.folder)
        self.shown_uri = redact(self._uri, [])
        self.database = sqlite_path(self._uri)
        self.folder = file_store(self._uri)
        self._ledgers: dict[str, Ledger] = {}
        self._process: subprocess.Popen[str] | None = None
        self._outbox: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._errors: IO[bytes] | None = None

    @property
    def busy(self) -> bool:
        """Whether this command has had anything to send."""
        return self._process is not None

    def start(self) -> None:
        """Returns at once, while MLflow loads and its database is made."""
        if self._process:
            return
        self._store.create()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-m", "orchestrator.store.mlflow.mirror"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            cwd=self._store.folder,
            start_new_session=True,  # Ctrl-C is the driver's to handle
        )
        self._outbox.put({"uri": self._uri, "home": str(self._store.folder)})
        threading.Thread(target=self._deliver, args=(self._process.stdin,), daemon=True).start()

    def _deliver(self, pipe: IO[str]) -> None:
        with suppress(OSError), pipe:
            while (message := self._outbox.get()) is not None:
                print(json.dumps(message), file=pipe, flush=True)

    def _send(self, event: str, sweep: Sweep, **details: Any) -> None:
        self.start()
        self._ledger(sweep).published = None
        self._outbox.put({"event": event, "sweep": str(sweep.folder), **details})

    def _ledger(self, sweep: Sweep) -> Ledger:
        if sweep.id not in self._ledgers:
            was_deleted = any(path and not path.exists() for path in (self.database, self.folder))
            self._ledgers[sweep.id] = Ledger() if was_deleted else load_ledger(sweep.folder, self._uri)
        return self._ledgers[sweep.id]

    def started(self, sweep: Sweep, task: CellTask) -> None:
        self._send("started", sweep, id=task.id, cell=asdict(task.cell))

    def finished(self, sweep: Sweep, stored: StoredCell) -> None:
        if self._ledger(sweep).sent.get(stored.id) != attempt_of(stored.result):
            self._send("finished", sweep, id=stored.id)

    def publish(self, sweep: Sweep, report: Path | None, tags: dict[str, str]) -> None:
        if self._ledger(sweep).published != publication(report, tags):
            self._send("publish", sweep, report=str(report.relative_to(sweep.folder)) if report else None, tags=tags)

    def flush(self) -> Note | None:
        """Waits until MLflow has everything. If it can't be reached, returns a warning instead."""
        if not (self._process and self._process.stdout and self._errors):
            return None
        self._outbox.put({"event": "flush"})
        if answer := self._process.stdout.readline():
            problem = json.loads(answer)["problem"]
        else:
            self._errors.seek(0)
            problem = redact(
                self._errors.read().decode(errors="replace").strip().rpartition("\n")[2] or "it was killed"
            )
        return Note("mlflow-behind", uri=self.shown_uri, problem=problem) if problem else None

    def close(self) -> None:
        if self._process:
            self._outbox.put(None)
            try:
                self._process.wait(_CLOSING_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
            for file in (self._process.stdout, self._errors):
                if file:
                    file.close()
