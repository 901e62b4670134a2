"""The store: one folder a sweep, each whole by itself."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from orchestrator.errors import InputError, suggestion
from orchestrator.files import (
    DamagedFile,
    digest,
    home_folder,
    read_json,
    safe_name,
    write_atomically,
    write_failure,
    write_json,
)
from orchestrator.records.cells import Cell
from orchestrator.records.design import DesignLog
from orchestrator.records.findings import Findings
from orchestrator.records.matrix import Matrix
from orchestrator.records.notes import Note
from orchestrator.records.plain import encode
from orchestrator.records.tasks import CellResult, CellTask, StoredCell
from orchestrator.redaction import (
    command_secrets,
    is_secret_name,
    private_values,
    redact,
    redact_data,
    redact_variables,
    secret_values,
)
from orchestrator.store import cells
from orchestrator.store.encoding import decode

SWEEP_FILE = "sweep.json"


@dataclass(frozen=True)
class Entry:
    id: str
    cell: Cell
    skipped: Note | None = None


# The kinds of sweep that have a report of their own and no findings, with what a message calls each.
OWN_REPORTS = {"bisect": "a search", "verify": "a verification", "check": "a check"}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    key: str  # shared by the sweeps of one matrix and one state of its code
    kind: str  # run, quick, only, bisect, verify, check, nightly or recordings
    created: float
    fresh: bool  # it takes no cell from another sweep
    matrix: Matrix
    entries: tuple[Entry, ...] = ()  # the cells that the verdict is about; replays and trials aren't listed
    drifting: tuple[str, ...] = ()
    warnings: tuple[Note, ...] = ()
    search: DesignLog | None = None  # under `design: auto`


class Sweep:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = folder.name
        self.report_path = folder / "report.html"

    @cached_property
    def manifest(self) -> Manifest:
        return decode(Manifest, read_json(self.folder / SWEEP_FILE), self.folder / SWEEP_FILE)

    @property
    def matrix(self) -> Matrix:
        return self.manifest.matrix

    def save(self, manifest: Manifest) -> None:
        matrix = manifest.matrix
        secret_axes = [
            values for axis, values in matrix.axes.items() if axis.startswith("env.") and is_secret_name(axis)
        ]
        on_axes = {f"secret.{value}": value for values in secret_axes for value in values}
        secrets = secret_values(matrix.env | on_axes)
        plain = encode(manifest)
        plain["matrix"]["env"] = redact_variables(matrix.env)
        commands = ("command", "commands", "resume", "invocation", "cluster_flags")
        for key in (*commands, "inputs", "packages", "axes", "groups", "include", "exclude", "env"):
            plain["matrix"][key] = redact_data(plain["matrix"][key], secrets + command_secrets(matrix.command_words))
        plain["matrix"]["invocation"] = [
            redact(word, private_values(matrix.env)) if "env" in word else word
            for word in plain["matrix"]["invocation"]
        ]
        write_json(self.folder / SWEEP_FILE, plain)
        self.manifest = decode(Manifest, plain, self.folder / SWEEP_FILE)

    def list_cells(
        self,
        matrix: Matrix,
        tasks: Sequence[CellTask],
        drifting: tuple[str, ...],
        warnings: tuple[Note, ...],
        search: DesignLog | None = None,
    ) -> None:
        entries = tuple(Entry(task.id, task.cell, task.placement.skipped) for task in tasks)
        listed = replace(self.manifest, matrix=matrix, entries=entries, drifting=drifting, warnings=warnings)
        self.save(replace(listed, search=search))

    def cell_folder(self, cell_id: str) -> Path:
        return self.folder / "cells" / cell_id

    def cell_ids(self) -> list[str]:
        """Of every cell that was started, replays and trials too."""
        return sorted(path.name for path in (self.folder / "cells").glob("*"))

    def skipped_cell(self, entry: Entry) -> StoredCell:
        result = CellResult(status="skipped", reason=str(entry.skipped))
        return StoredCell(id=entry.id, cell=entry.cell, folder=self.cell_folder(entry.id), result=result)

    def cells(self) -> list[StoredCell]:
        """The listed cells that are finished or skipped."""
        found = (
            self.skipped_cell(entry) if entry.skipped else cells.load(self.cell_folder(entry.id))
            for entry in self.manifest.entries
        )
        return [cell for cell in found if cell]

    def save_findings(self, findings: Findings, basis: str) -> None:
        """`basis` is a hash of all that the findings were drawn from."""
        write_json(self.folder / "findings.json", {"basis": basis, "findings": encode(findings)})

    def amend_findings(self, findings: Findings) -> None:
        """For findings that were added to, and so hold as long as the stored ones."""
        self.save_findings(findings, read_json(self.folder / "findings.json")["basis"])

    def findings(self, basis: str | None = None) -> Findings | None:
        """The stored findings; with `basis`, only if they still hold."""
        path = self.folder / "findings.json"
        if not path.is_file():
            return None
        try:
            stored = read_json(path)
            findings = decode(Findings, stored.get("findings"), path)
        except DamagedFile:
            return None  # they can be drawn again from the cells
        return findings if basis in (None, stored.get("basis")) else None

    def lock(self) -> BaseFileLock:
        """Held by the one driver that may write here. The system frees it if that driver dies."""
        return FileLock(self.folder / "driver.lock", thread_local=False)

    def is_running(self) -> bool:
        try:
            with self.lock().acquire(timeout=0):
                return False
        except Timeout:
            return True


class Store:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or home_folder()
        self.resolutions = self.folder / "resolutions"
        self.damaged: dict[Path, str] = {}

    def create(self) -> None:
        if not (self.folder / "sweeps").is_dir():
            is_new = not self.folder.exists()
            try:
                (self.folder / "sweeps").mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise write_failure(self.folder, error) from error
            if is_new:
                write_atomically(self.folder / ".gitignore", "*\n!baselines/\n!baselines/**\n")

    def folders(self) -> list[Path]:
        return [path.parent for path in self.folder.glob(f"sweeps/*/{SWEEP_FILE}")]

    def sweeps(self, prefix: str = "") -> list[Sweep]:
        """Newest first. One that can't be read is left out and noted in `damaged`, so that it spoils no other."""
        readable = []
        for sweep in (Sweep(folder) for folder in self.folders() if folder.name.startswith(prefix)):
            try:
                readable.append((sweep.manifest.created, sweep))
            except (DamagedFile, InputError, FileNotFoundError) as error:
                self.damaged[sweep.folder] = str(error)
        return [sweep for _, sweep in sorted(readable, key=lambda pair: -pair[0])]

    def generations(self, name: str, key: str) -> list[Sweep]:
        """The sweeps with this key that a run may resume: the last fresh one and those after it, newest first."""
        found = [sweep for sweep in self.sweeps(_slug(name)) if sweep.manifest.key == key]
        last_fresh = next((place for place, sweep in enumerate(found) if sweep.manifest.fresh), len(found))
        return found[: last_fresh + 1]

    def open(
        self,
        matrix: Matrix,
        *,
        key: str,
        kind: str,
        fresh: bool,
        cell_ids: set[str] | None = None,
        is_foreign: Callable[[Sweep], bool] = lambda _: False,
    ) -> Sweep:
        """Resumes the sweep that has these cells, or extends one that has only some of them, or starts another."""
        self.create()
        with FileLock(self.folder / "store.lock"):
            known = [] if fresh else self.generations(matrix.name, key)
            listed = [(sweep, {entry.id for entry in sweep.manifest.entries}) for sweep in known]
            fitting = [sweep for sweep, ids in listed if cell_ids is None or ids == cell_ids]
            fitting += [sweep for sweep, ids in listed if cell_ids is not None and ids < cell_ids]
            if resumed := next((sweep for sweep in fitting if not is_foreign(sweep)), None):
                return resumed
            created = time.time()
            sweep = Sweep(self.folder / "sweeps" / f"{_slug(matrix.name)}-{digest([key, created], 8)}")
            sweep.save(Manifest(key=key, kind=kind, created=created, fresh=fresh, matrix=matrix))
            return sweep

    def find(self, text: str | None = None) -> Sweep:
        """The sweep with this id, folder, matrix name or start of an id; with none, the one that ran last."""
        for folder in (self.folder / "sweeps" / text, Path(text)) if text else ():
            if (folder / SWEEP_FILE).is_file():
                return Sweep(folder.resolve())
        sweeps = sorted(self.sweeps(), key=lambda sweep: -(sweep.folder / SWEEP_FILE).stat().st_mtime)
        if not sweeps:
            unreadable = "".join(f" {reason}" for reason in self.damaged.values())
            raise InputError(f"There is no sweep in {self.folder}. Run `orch run`, or set ORCH_HOME.{unreadable}")
        if not text:
            return sweeps[0]
        if named := [s for s in sweeps if text == s.matrix.name or Path(text).resolve() == s.matrix.source]:
            return named[0]
        started = [sweep for sweep in sweeps if sweep.id.startswith(text)]
        if len(started) == 1:
            return started[0]
        if started:
            raise InputError(f"'{text}' starts several sweeps: {', '.join(s.id for s in started[:6])}. Name one.")
        names = [name for sweep in sweeps for name in (sweep.id, sweep.matrix.name)]
        raise InputError(f"No sweep '{text}' in {self.folder}.{suggestion(text, names)} `orch status` lists them.")

    def find_cell(self, text: str) -> tuple[Sweep, StoredCell]:
        sweep, folder = self.find_cell_folder(text)
        if stored := cells.load(folder):
            return sweep, stored
        raise InputError(f"Cell {folder.name} of {sweep.id} hasn't finished. Run the sweep again to finish it.")

    def find_cell_folder(self, text: str) -> tuple[Sweep, Path]:
        """By folder, id, start of an id, or axis values such as `torch=2.0.1,seed=0`; `SWEEP/` may come first."""
        if (Path(text) / cells.CELL_FILE).is_file():
            return Sweep(Path(text).resolve().parent.parent), Path(text).resolve()
        scope, slash, wanted = text.partition("/")
        if not slash or "=" in scope:
            scope, wanted = "", text
        first = self.find(scope)
        for sweep in [first] if scope else [first, *self.sweeps()]:
            if "=" in wanted:
                matches = _select(sweep, wanted)
            else:
                matches = {cell_id: cell_id for cell_id in sweep.cell_ids() if wanted and cell_id.startswith(wanted)}
            if len(matches) == 1:
                return sweep, sweep.cell_folder(next(iter(matches)))
            if matches:
                choices = "".join(f"\n  {label}" for label in list(matches.values())[:8])
                raise InputError(f"'{text}' fits {len(matches)} cells of {sweep.id}. Name one of:{choices}")
        raise InputError(f"No cell '{text}' has run in {self.folder}. `orch status {first.id}` lists that sweep's.")


def _select(sweep: Sweep, selector: str) -> dict[str, str]:
    """Ids and labels of the cells with these axis values. Seed and repeat default to the first."""
    pairs = (part.partition("=") for part in re.split(r"[,\s]+(?=[\w.-]+=)", selector.strip()))
    wanted = {"seed": str(sweep.matrix.seeds[0]), "repeat": "0"} | {name: value for name, _, value in pairs}
    return {
        entry.id: f"{entry.id}  {entry.cell.label}"
        for entry in sweep.manifest.entries
        if not entry.skipped and has_values(entry.cell, wanted)
    }


def has_values(cell: Cell, wanted: dict[str, str]) -> bool:
    return wanted.items() <= {**cell.axes, "seed": str(cell.seed), "repeat": str(cell.repeat)}.items()


def _slug(name: str) -> str:
    return safe_name(name) or "sweep"
