"""Writes the files that tell people of the nights."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.files import write_atomically
from orchestrator.records.nights import Night, NightHistory
from orchestrator.report.exports.nightly_junit import render_junit
from orchestrator.report.exports.nightly_markdown import render_markdown
from orchestrator.report.pages.nightly import render_dashboard
from orchestrator.report.terminal.progress import say
from orchestrator.store.baselines import Baselines
from orchestrator.store.nights import Nights, dashboard_path, last_nights
from orchestrator.store.sweeps import Store

NIGHTS_SHOWN = 90


def write_dashboard(store: Store) -> Path | None:
    """None if no night is stored."""
    histories = []
    for last in last_nights(store):
        baseline = None
        with suppress(OrchError):  # that matrix's own night says what is wrong with the file
            baseline = Baselines(store.folder, last.matrix).current()
        nights = Nights(store, last.matrix).latest(NIGHTS_SHOWN)
        histories.append(NightHistory(last.matrix, tuple(reversed(nights)), baseline.night if baseline else None))
    if not histories:
        return None
    write_atomically(dashboard_path(store), render_dashboard(histories, store.folder))
    return dashboard_path(store)


def check_writable(path: Path | None, flag: str) -> None:
    """Before the night, so that hours of work don't end in a mistyped path."""
    if path is None:
        return
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if path.is_dir() or not parent.is_dir() or not os.access(path if path.exists() else parent, os.W_OK):
        raise InputError(f"{flag} {path}: this can't be written. Name a file in a folder that you may write to.")


def write_summaries(nights: Sequence[Night], junit: Path | None, markdown: Path | None) -> bool:
    """Whether all could be written."""
    step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    wanted = [
        (junit, render_junit, "w"),
        (markdown, render_markdown, "w"),
        (Path(step_summary) if step_summary else None, render_markdown, "a"),
    ]
    written = True
    for path, render, mode in wanted:
        if path is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode, encoding="utf-8") as file:
                file.write(("\n" if mode == "a" else "") + render(nights))
        except OSError as error:
            say(f"Can't write {path}: {error.strerror}.")
            written = False
    return written
