"""The process that copies sweeps to MLflow. The driver writes JSON lines to it and never waits on a dead server.

It ends when its standard input does, so a killed driver leaves neither this process nor a RUNNING run behind.
"""

import json
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestrator.files import DamagedFile
from orchestrator.records.cells import Cell
from orchestrator.redaction import redact, secret_values
from orchestrator.store import cells
from orchestrator.store.mlflow.client import connect, create_database, missing_library, sqlite_path
from orchestrator.store.mlflow.ledger import ledger_name, load_ledger, save_ledger
from orchestrator.store.mlflow.runs import SweepRuns
from orchestrator.store.sweeps import Store, Sweep

_LIVE_INTERVAL = 5.0  # seconds between batches of a running cell
_RETRY_INTERVAL = 10.0


class SweepMirror:
    """What MLflow is owed of one sweep."""

    def __init__(self, folder: Path, uri: str) -> None:
        self.sweep, self._uri = Sweep(folder), uri
        # The mirror of a driver that was just killed may still be closing its runs.
        self._lock = FileLock(folder / "mlflow.lock")
        self._lock.acquire()
        self.ledger = load_ledger(folder, uri)
        self.running: dict[str, tuple[Cell, float]] = {}
        self._restarted: set[str] = set()
        self._runs: SweepRuns | None = None
        self._next_live = time.monotonic() + _LIVE_INTERVAL

    def note(self, message: dict[str, Any]) -> None:
        if message["event"] == "started":
            self.running[message["id"]] = (Cell(**message["cell"]), time.time())
            self.ledger.owed.pop(message["id"], None)
            self._restarted.add(message["id"])
        elif message["event"] == "finished":
            self.running.pop(message["id"], None)
            self.ledger.owed[message["id"]] = True
        else:
            self.ledger.report, self.ledger.tags = message["report"], message["tags"]
            self.ledger.publication_owed = True

    def advance(self, client: Any) -> bool:
        """Sends one thing, if anything is due."""
        live = bool(self.running) and time.monotonic() >= self._next_live
        if not (self.ledger.behind or live):
            return False
        # After an error, what MLflow holds is unknown, so it is asked anew.
        runs, self._runs = self._runs or SweepRuns(client, self._uri, self.sweep, self.ledger), None
        while self._restarted:
            runs.forget(self._restarted.pop())
        if self.ledger.owed:
            cell_id = next(iter(self.ledger.owed))
            with suppress(DamagedFile):  # the driver reports that
                if stored := cells.load(self.sweep.cell_folder(cell_id)):
                    runs.send_finished(stored)
            del self.ledger.owed[cell_id]
        elif live:
            began = time.monotonic()
            for cell_id, (cell, started) in self.running.items():
                if time.time() - started > _LIVE_INTERVAL / 2:
                    with suppress(DamagedFile):
                        runs.send_curves(cell_id, cell, started)
            # Long traces are read less often, which keeps this process to a small share of one core.
            self._next_live = time.monotonic() + max(_LIVE_INTERVAL, 20 * (time.monotonic() - began))
        else:
            runs.publish()
            self.ledger.publication_owed = False
        self._runs = runs
        return True

    def save(self) -> None:
        if self.sweep.folder.is_dir():
            save_ledger(self.sweep.folder, self._uri, self.ledger)

    def close(self) -> None:
        with suppress(Exception):  # the next driver takes stock anyway
            if self._runs:
                self._runs.close()
        with suppress(Exception):
            self.save()
        self._lock.release()


class Mirror:
    def __init__(self, uri: str, store: Store) -> None:
        self._uri, self._store = uri, store
        self._sweeps: dict[Path, SweepMirror] = {}
        self._client: Any = None
        self._problem: str | None = None
        self._retry_at = 0.0

    def _sweep(self, folder: Path) -> SweepMirror:
        if folder not in self._sweeps:
            self._sweeps[folder] = SweepMirror(folder, self._uri)
        return self._sweeps[folder]

    def _connect(self) -> None:
        database = sqlite_path(self._uri)
        if database and not database.exists():
            for sweep in self._sweeps.values():
                sweep.ledger.sent.clear()
            for stale in self._store.folder.glob(f"sweeps/*/{ledger_name(self._uri)}"):
                stale.unlink(missing_ok=True)
            create_database(database)
        self._client = connect(self._uri)

    def _advance(self) -> bool:
        try:
            if self._client is None:
                self._connect()
            progressed = any(sweep.advance(self._client) for sweep in self._sweeps.values())
        except Exception as error:  # MLflow passes on the errors of every database and HTTP library under it
            text = redact(str(error).strip() or type(error).__name__, secret_values({"uri": self._uri}))
            self._problem = missing_library(error) or text.splitlines()[0][:300]
            self._retry_at = time.monotonic() + _RETRY_INTERVAL
            return False
        self._problem = None
        return progressed

    def _catch_up_on_earlier_sweeps(self) -> None:
        for folder in self._store.folders():
            if folder not in self._sweeps and load_ledger(folder, self._uri).behind and not Sweep(folder).is_running():
                self._sweep(folder)
                while self._advance():
                    pass
                self._sweeps.pop(folder).close()

    def _flush(self) -> None:
        while self._advance():
            pass
        if not self._problem:
            self._catch_up_on_earlier_sweeps()
        for sweep in self._sweeps.values():
            sweep.save()

    def serve(self, inbox: "queue.Queue[dict[str, Any] | None]", reply: Any) -> None:
        busy = True
        try:
            while True:
                try:
                    message = inbox.get(timeout=0 if busy else 1)
                except queue.Empty:
                    busy = time.monotonic() >= self._retry_at and self._advance()
                    continue
                if message is None:
                    return
                if message["event"] == "flush":
                    self._flush()
                    print(json.dumps({"problem": self._problem}), file=reply, flush=True)
                else:
                    self._sweep(Path(message["sweep"])).note(message)
                    busy = True
        finally:
            for sweep in self._sweeps.values():
                sweep.close()


def main() -> None:
    reply, sys.stdout = sys.stdout, sys.stderr
    # The address comes by standard input, since it may hold a password and command lines are public.
    opening = json.loads(sys.stdin.readline())
    inbox: queue.Queue[dict[str, Any] | None] = queue.Queue()

    def listen() -> None:
        for line in sys.stdin:
            if line.endswith("\n"):
                inbox.put(json.loads(line))
        inbox.put(None)

    threading.Thread(target=listen, daemon=True).start()
    Mirror(opening["uri"], Store(Path(opening["home"]))).serve(inbox, reply)


if __name__ == "__main__":
    main()
    # Tearing down MLflow's modules takes most of a second, and everything is saved.
    os._exit(0)
