"""Finds the runs in files, folders and globs. A run that was logged in several ways is read once."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.readers.logs.event_files import read_events
from orchestrator.readers.logs.hyperparameters import hyperparameters_in
from orchestrator.readers.logs.logged_runs import LoggedRun
from orchestrator.readers.logs.ranks import with_ranks_joined
from orchestrator.readers.logs.sheets import read_logged_sheet
from orchestrator.readers.logs.text_logs import read_text_log
from orchestrator.readers.logs.trainer_states import read_trainer_state
from orchestrator.readers.table_files import read_sheet
from orchestrator.readers.table_runs import AUTO, SEED_NAMES, STEP_NAMES
from orchestrator.records.notes import Note

MOST_FILES = 200_000

# In the order of preference, where one folder holds several.
_KINDS = {
    "trainer-state": r".*trainer_state.*\.json",
    "trainer-table": r"(metrics|results|progress)\.csv",
    "events": r".*tfevents.*",
    "table": r".*\.(csv|tsv|jsonl|ndjson|parquet)",
    "text": r".*\.(log|out|txt)",
}
_UNUSABLE = {
    r".*\.wandb": "W&B's own log, which only its client reads. Export the runs or a chart as CSV from its page",
    r".*\.(ckpt|pt|pth|bin|safetensors|pkl|pickle)": (
        "a checkpoint or a pickle, which holds no curves and which orch never opens. Give the logs beside it"
    ),
    r".*\.(db|sqlite3?)": (
        "a database. For MLflow's, give --experiment NAME --tracking-uri sqlite:///FILE; "
        "for Optuna's, save `study.trials_dataframe()` as CSV"
    ),
    r"(hparams|args)\.yaml|params\.json": "a run's hyperparameters, without its curves. Give the folder that holds it",
    r"meta\.yaml": "part of an MLflow store. Give --experiment NAME --tracking-uri FOLDER",
}
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_PHASES = ("train", "training", "val", "valid", "validation", "eval", "test")


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The flags that bear on how a file is read."""

    axes: Sequence[str] = ()
    metric: str | None = None
    seed: str | None = AUTO
    step: str | None = AUTO

    @property
    def columns(self) -> list[str]:
        return [*self.axes, *filter(None, (self.metric, self.seed, self.step)), *SEED_NAMES, *STEP_NAMES]


def kind_of_file(path: Path) -> str | None:
    return next((kind for kind, name in _KINDS.items() if re.fullmatch(name, path.name.lower())), None)


def refuse_unusable(path: Path) -> None:
    for name, what in _UNUSABLE.items():
        if not kind_of_file(path) and re.fullmatch(name, path.name.lower()):
            raise InputError(f"{path} is {what}.")


def find_runs(given: Sequence[str], wanted: Wanted) -> list[LoggedRun]:
    files: dict[Path, str] = {}
    for word in given:
        files |= _files_of(word)
    named = set(map(_absolute, given))
    try:
        runs = with_ranks_joined(list(_read(_without_second_logs(files, named), wanted, named)))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Check that the log can be read.") from error
    if not any(run.curves for run in runs):
        first, kind = next(iter(files.items()))
        what = "TensorBoard's events, with no scalar" if kind == "events" else "a log in which orch found no metric"
        raise InputError(f"{first} is {what}. Name the number with --metric, or give a log that has one.")
    return runs


def _absolute(word: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(word)))


def _files_of(word: str) -> dict[Path, str]:
    path = _absolute(word)
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))
    if not matches:
        raise InputError(f"{word}: there is no such file or folder. Give the path of a run's logs.")
    if path.exists() and not path.is_dir():
        refuse_unusable(path)
        return {
            path: kind_of_file(path)
            or ("table" if path.suffix.lower() in (".json", ".xlsx", ".gz", ".zip") else "text")
        }
    inside = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
    found = {file: kind for file in inside if (kind := kind_of_file(file))}
    if not found:
        for file in inside:
            refuse_unusable(file)
        raise InputError(
            f"{word} holds no log that orch knows: TensorBoard's events, trainer_state.json, a table, "
            "or text named .log, .out or .txt. Name the files themselves."
        )
    return found


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if (count := count + len(names)) > MOST_FILES:
            raise InputError(f"{folder} is over the limit of {MOST_FILES:,} files. Give the folders of the runs.")
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _run_folder(path: Path) -> Path:
    return path.parent.parent if _CHECKPOINT.fullmatch(path.parent.name) else path.parent


def _without_second_logs(files: dict[Path, str], named: set[Path]) -> dict[Path, str]:
    """A trainer's log stands for all else in its folder and below, and its last checkpoint for the earlier ones."""
    ranks = list(_KINDS)
    best: dict[Path, int] = {}
    for path, kind in files.items():
        best[_run_folder(path)] = min(best.get(_run_folder(path), len(ranks)), ranks.index(kind))
    trainers = {folder for folder, rank in best.items() if rank <= ranks.index("events")}
    states = {folder for folder, rank in best.items() if rank == 0}
    above_trainers = {parent for folder in trainers for parent in folder.parents}
    last: dict[Path, Path] = {}
    for path in sorted((path for path in files if path.name == "trainer_state.json"), key=_checkpoint_step):
        last[_run_folder(path)] = path

    def is_passed_over(path: Path, kind: str) -> bool:
        folder = _run_folder(path)
        if kind == "trainer-state":
            return path.name == "trainer_state.json" and path != last[folder]
        # A table above the runs' folders sums them up, and text there is a job's or a note.
        is_aside = kind != "events" and (
            folder in above_trainers or (kind != "trainer-table" and not trainers.isdisjoint(path.parents))
        )
        is_second = ranks.index(kind) > best[folder] or is_aside or not states.isdisjoint(path.parents)
        return is_second and path not in named

    return {path: kind for path, kind in files.items() if not is_passed_over(path, kind)}


def _checkpoint_step(path: Path) -> float:
    return float(found[1]) if (found := _CHECKPOINT.fullmatch(path.parent.name)) else float("inf")


def _read(files: dict[Path, str], wanted: Wanted, named: set[Path]) -> Iterator[LoggedRun]:
    events: dict[Path, list[Path]] = defaultdict(list)
    unread = []
    runs = []
    for path, kind in files.items():
        found = []
        if kind == "events":
            events[path.parent].append(path)
        elif kind == "trainer-state":
            found = [
                read_trainer_state(path, _run_folder(path) / ("" if path.name == "trainer_state.json" else path.stem))
            ]
        elif kind != "text":
            options = {"metric": wanted.metric, "seed": wanted.seed, "step": wanted.step}
            found = read_logged_sheet(read_sheet(path, wanted.columns), path, wanted.axes, **options)
        elif (log := read_text_log(path, wanted.metric)).curves or log.failure or path in named:
            found = [log]
        else:
            unread.append(str(path))
        runs += [_with_settings(run, _run_folder(path)) for run in found]
    runs += _event_runs(events)
    passed_over = (Note("logs-without-metrics", files=unread),) * bool(unread)
    return (replace(run, warnings=run.warnings + passed_over) for run in runs)


def _with_settings(run: LoggedRun, folder: Path) -> LoggedRun:
    return replace(run, params=run.params | hyperparameters_in(folder))


def _event_runs(events: dict[Path, list[Path]]) -> list[LoggedRun]:
    """Writers put a run's phases, its `add_scalars` and its `add_hparams` in folders below its own."""
    by_folder = {folder: read_events(paths) for folder, paths in events.items()}
    phases = [folder for folder in by_folder if folder.name in _PHASES]
    for folder in list(by_folder):
        run, is_alone = by_folder[folder][-1], folder.parent not in events
        tags = [re.sub(r"\W", "_", tag) for tag in run.curves]
        is_phase = folder in phases and (not is_alone or sum(other.parent == folder.parent for other in phases) > 1)
        is_line = not is_alone and len(tags) == 1 and folder.name.startswith(f"{tags[0]}_")
        is_summary = not is_alone and run.params and all(len(curve.steps) == 1 for curve in run.curves.values())
        if is_phase or is_line or is_summary:
            names = {tag: f"{folder.name}/{tag}" if is_phase else folder.name if is_line else tag for tag in run.curves}
            parent = by_folder.setdefault(folder.parent, [LoggedRun(place=folder.parent.parts, curves={})])
            curves = {names[tag]: curve for tag, curve in run.curves.items()} | parent[-1].curves
            warnings = parent[-1].warnings + run.warnings
            parent[-1] = replace(parent[-1], curves=curves, params=parent[-1].params | run.params, warnings=warnings)
            del by_folder[folder]
    return [_with_settings(run, folder) for folder, runs in by_folder.items() for run in runs]
