"""Reads the `trainer_state.json` of Hugging Face's Trainer."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.readers.logs.logged_runs import LoggedRun, curve_of
from orchestrator.readers.table_columns import name_key
from orchestrator.readers.table_files import TEXT_LIMIT
from orchestrator.text import read_text, unfence

_SETTINGS = ("train_batch_size", "max_steps")
_NOT_CURVES = ("step", "epoch", "train_loss")  # the last is the mean over the whole run, and not in a checkpoint


def read_trainer_state(path: Path, folder: Path) -> LoggedRun:
    """`folder` is the run's own, above its checkpoints."""
    try:
        state = _by_key(json.loads(unfence(read_text(path, limit=TEXT_LIMIT, what="a trainer_state.json"))))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is a damaged trainer_state.json ({error}). Use another checkpoint's.") from error
    points = defaultdict(list)
    history = state.get("log_history")
    for entry in history if isinstance(history, list) else ():
        if (step := _number(_by_key(entry).get("step"))) is not None and abs(step) < 2**53:
            for name, value in entry.items():
                if name_key(name) not in _NOT_CURVES and (number := _number(value)) is not None:
                    points[name].append((int(step), number))
    if not points:
        raise InputError(
            f"{path} is a trainer_state.json with no `log_history`. Lower `logging_steps` and train again."
        )
    tried = state.get("trial_params")
    params = {name: state[name] for name in _SETTINGS if name in state} | (tried if isinstance(tried, dict) else {})
    curves = {name: curve_of(own) for name, own in points.items()}
    return LoggedRun(place=folder.parts, curves=curves, params={name: str(value) for name, value in params.items()})


def _by_key(entry: object) -> dict[str, Any]:
    return {name_key(name): value for name, value in entry.items()} if isinstance(entry, dict) else {}


def _number(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, int | float | str) else None
    except (ValueError, OverflowError):
        return None
