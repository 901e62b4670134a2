"""Reads what a cell recorded. A file cut at any byte gives its complete lines."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from orchestrator.files import DamagedFile, check_format
from orchestrator.records.events import EVENT_TYPES, PrintedLine
from orchestrator.records.locations import Location
from orchestrator.records.runs import Curve, Trace
from orchestrator.store.trace_migrations import location_of, migrated

_NORM_SHARE = "grad_norm_share"
_Blocks = defaultdict[str, list[tuple[NDArray[Any], NDArray[Any]]]]


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def ranks(folder: Path) -> list[int]:
    names = (re.fullmatch(r"trace\.rank(\d+)\.jsonl", path.name) for path in folder.glob("trace.rank*.jsonl"))
    return sorted({0, *(int(name[1]) for name in names if name)})


def read_trace(folder: Path, rank: int = 0) -> Trace:
    """One rank's trace. Rank 0's includes the metrics that the script printed."""
    trace = _read_rank(folder, rank)
    if (own := trace.curves.pop(_NORM_SHARE, None)) is None:
        return trace
    # A sharded gradient's norm is known at the steps for which every rank has given its share.
    others = (_read_rank(folder, other).curves.get(_NORM_SHARE) for other in ranks(folder) if other != rank)
    shares = [own, *(share for share in others if share is not None)]
    steps, places, counts = np.unique(
        np.concatenate([s.steps for s in shares]), return_inverse=True, return_counts=True
    )
    squares = np.bincount(places, np.concatenate([share.values for share in shares]) ** 2)
    is_whole = np.isin(counts, trace.observed.get("world_sizes") or trace.observed.get("world_size", 1))
    whole = {"grad_norm": Curve(steps[is_whole], np.sqrt(squares[is_whole]))} if is_whole.any() else {}
    return replace(trace, curves=trace.curves | whole)


def _read_rank(folder: Path, rank: int) -> Trace:
    probed: _Blocks = defaultdict(list)
    printed: dict[str, _Blocks] = defaultdict(lambda: defaultdict(list))  # by the name asked for, then by curve
    observed: dict[str, Any] = {}
    events = []
    redrawn: dict[str, bool] = {}
    epochs: dict[str, _Blocks] = defaultdict(lambda: defaultdict(list))  # laid out as `printed`
    for name in (f"trace.rank{rank}.jsonl",) if rank else ("trace.jsonl", "printed.jsonl"):
        for number, record in read_lines(folder / name):
            try:
                if record["type"] == "steps":
                    for metric, values in record["values"].items():
                        first = int(record["first"])
                        probed[metric].append(_block(np.arange(first, first + len(values)), values))
                elif record["type"] == "printed":
                    curve = str(record.get("curve", record["name"]))
                    printed[str(record["name"])][curve].append(_block(record["steps"], record["values"]))
                    redrawn[curve] = bool(record.get("redrawn"))
                    if "epochs" in record:
                        epochs[str(record["name"])][curve].append(_block(record["steps"], record["epochs"]))
                elif record["type"] == "observed":
                    sizes = {each["world_size"] for each in (observed, record) if each.get("world_size")}
                    observed |= {"world_sizes": sorted(sizes)} if len(sizes) > 1 else {}  # as after a resume
                    observed |= {key: value for key, value in record.items() if key != "type"}
                elif kind := EVENT_TYPES.get(record["type"]):
                    events.append(_adapter(kind).validate_python(record))
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError, IndexError) as error:
                raise _damaged(folder / name, number) from error
    curves = _join(probed)
    steps = max((int(curve.steps[-1]) + 1 for curve in curves.values()), default=0)
    shown: dict[tuple[str, str], str] = {}
    for asked, blocks in printed.items():
        found, in_epochs = _join(blocks), _join(epochs[asked])
        # The name that was asked for goes to the lines without a prefix, or else to the most frequent ones.
        main = asked if asked in found else max(found, key=lambda name: len(found[name].steps), default=None)
        for name, points in found.items():
            if name == main or name not in printed:
                label = asked if name == main else name
                label = shown[asked, name] = f"printed_{label}" if label in probed and label in curves else label
                curves[label] = replace(points, redrawn=redrawn[name], epochs=in_epochs.get(name))
    events = [
        replace(event, curve=shown.get((event.name, event.curve), event.name))
        if isinstance(event, PrintedLine)
        else event
        for event in events
    ]
    return Trace(curves=curves, steps=steps, observed=observed, events=tuple(events))


def read_close_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Each record has a Location, whichever format it was written in."""
    for _, line in read_lines(path):
        for record in line["records"] if line["type"] == "close" else ():
            record["location"] = _location(tuple((record.get("location") or location_of(record)).items()))
        yield line


@lru_cache(maxsize=2**16)
def _location(fields: tuple[tuple[str, Any], ...]) -> Location:
    """Every step names the same places again."""
    return cast(Location, _adapter(Location).validate_python(dict(fields)))


def rank_file(folder: Path, stem: str, rank: int) -> Path:
    return folder / (f"{stem}.rank{rank}.jsonl" if rank else f"{stem}.jsonl")


def read_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The numbered records of a JSON Lines file, less its header; none if there is no such file."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n") or not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise _damaged(path, number) from error
            if not isinstance(record, dict):
                raise _damaged(path, number)
            if record.get("type") == "header":
                check_format(record.get("format"), path)
            try:
                current = migrated(record, is_trace=path.name.startswith("trace."))
            except (KeyError, TypeError, AttributeError) as error:
                raise _damaged(path, number) from error
            yield from ((number, each) for each in current)


def _damaged(path: Path, line: int) -> DamagedFile:
    return DamagedFile(f"{path}, line {line}, is damaged. Delete {path.parent} and run the sweep again.")


def _block(steps: Any, values: list[float | None]) -> tuple[NDArray[Any], NDArray[Any]]:
    step_array, value_array = np.asarray(steps, dtype=np.int64), np.asarray(values, dtype=np.float64)
    if step_array.ndim != 1 or step_array.shape != value_array.shape:
        raise ValueError("steps and values don't pair up")
    if np.isnan(value_array).any():
        # NumPy reads null as NaN, but null is a missing value and NaN an outcome.
        present = np.array([value is not None for value in values])
        return step_array[present], value_array[present]
    return step_array, value_array


def _join(blocks: _Blocks) -> dict[str, Curve]:
    curves = {}
    for name, parts in blocks.items():
        steps, values = (np.concatenate(column) for column in zip(*parts, strict=True))
        if (np.diff(steps) <= 0).any():
            # A step that was recorded again keeps its last value.
            steps, last = np.unique(steps[::-1], return_index=True)
            values = values[::-1][last]
        if len(steps):
            curves[name] = Curve(steps, values)
    return curves
