"""Reads the scalars and hyperparameters of TensorBoard's event files, with protobuf alone.

To install TensorBoard itself would change what Lightning and transformers log in cells that share orch's Python.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.readers.logs.logged_runs import LoggedRun, curve_of
from orchestrator.readers.logs.ranks import have_one_configuration, joined
from orchestrator.records.notes import Note

_LARGEST_RECORD = 2**20  # a larger one holds pictures or a graph
_START_SECONDS = 60  # within which ranks open their files, by clocks that may disagree
_PLACEHOLDER = "hp_metric"  # Lightning logs -1 under this name
_FLOAT, _DOUBLE, _INT32, _INT64 = 1, 2, 3, 9  # a tensor's dtype
_PACKING = {_FLOAT: "<f", _DOUBLE: "<d", _INT32: "<i", _INT64: "<q"}
# The part of TensorBoard's messages that is read: each field's number and type, with * where it repeats.
_MESSAGES = {
    "Event": {"time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary")},
    "Summary": {"values": (1, "*Value")},
    "Value": {"tag": (1, "bytes"), "simple": (2, "float"), "tensor": (8, "Tensor"), "metadata": (9, "Metadata")},
    "Tensor": {"dtype": (1, "int32"), "content": (4, "bytes"), "floats": (5, "*float"), "doubles": (6, "*double")},
    "Metadata": {"plugin": (1, "Plugin")},
    "Plugin": {"name": (1, "bytes"), "content": (2, "bytes")},
    "Hyperparameters": {"session": (3, "Session")},
    "Session": {"entries": (1, "*Entry")},
    "Entry": {"name": (1, "bytes"), "setting": (2, "Setting")},
    "Setting": {"number": (2, "double"), "text": (3, "bytes"), "flag": (4, "bool")},
}


@dataclass(frozen=True)
class _File:
    run: LoggedRun
    start: float
    end: float


def read_events(paths: Sequence[Path]) -> list[LoggedRun]:
    """The files of one folder. Those written side by side are ranks. A later one goes on, unless it starts over."""
    runs: list[LoggedRun] = []
    for files in _launches([_read_file(path) for path in paths]):
        launch = joined([file.run for file in files])
        if not runs or _starts_over(runs[-1], launch):
            runs.append(launch)
        else:
            runs[-1] = _continued(runs[-1], launch)
    return [replace(run, place=run.place + (f"run {at}",) * (len(runs) > 1)) for at, run in enumerate(runs)]


def _launches(files: Sequence[_File]) -> list[list[_File]]:
    launches: list[list[_File]] = []
    for file in sorted(files, key=lambda file: file.start):
        launch = next((launch for launch in reversed(launches) if _is_beside(file, launch)), None)
        if launch:
            launch.append(file)
        else:
            launches.append([file])
    return launches


def _is_beside(file: _File, launch: Sequence[_File]) -> bool:
    first = launch[0]
    starts_with_it = file.start - first.start < _START_SECONDS and file.run.params == first.run.params
    overlaps = file.start < max(other.end for other in launch)
    return starts_with_it or (overlaps and have_one_configuration([first.run.params, file.run.params]))


def _starts_over(run: LoggedRun, later: LoggedRun) -> bool:
    return any(
        name in run.curves and len(curve.steps) > 1 and curve.steps[0] <= run.curves[name].steps[0]
        for name, curve in later.curves.items()
    )


def _continued(run: LoggedRun, later: LoggedRun) -> LoggedRun:
    points = defaultdict[str, dict[int, float]](dict)
    for name, curve in (*run.curves.items(), *later.curves.items()):
        points[name].update(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
    curves = {name: curve_of(own.items()) for name, own in points.items()}
    return replace(run, curves=curves, params=run.params | later.params, warnings=run.warnings + later.warnings)


def _read_file(path: Path) -> _File:
    from google.protobuf.message import DecodeError

    points = defaultdict(list)
    params: dict[str, str] = {}
    warnings = []
    start, end = math.inf, -math.inf
    try:
        for record in _records(path):
            event = _message("Event").FromString(record)
            start, end = min(start, event.time), max(end, event.time)
            for value in event.summary.values:
                if value.metadata.plugin.name == b"hparams":
                    params |= _hyperparameters(value.metadata.plugin.content)
                elif (number := _scalar(value)) is not None and (tag := _text(value.tag)) != _PLACEHOLDER:
                    points[tag].append((event.step, number))
    except (DecodeError, EOFError):
        if start > end:
            raise InputError(
                f"{path} is named like TensorBoard's events, and holds none. Copy it again, as binary."
            ) from None
        warnings.append(Note("log-cut-short", file=str(path)))
    curves = {name: curve for name, own in points.items() if len((curve := curve_of(own)).steps)}
    return _File(LoggedRun(place=path.parent.parts, curves=curves, params=params, warnings=tuple(warnings)), start, end)


def _records(path: Path) -> Iterator[bytes]:
    """Each is framed by its length and two checksums."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(12):
            length = int.from_bytes(header[:8], "little")
            if len(header) < 12 or (end := file.tell() + length + 4) > size:
                raise EOFError
            if length <= _LARGEST_RECORD:
                yield file.read(length)
            file.seek(end)


def _scalar(value: Any) -> float | None:
    if value.HasField("simple"):
        return float(value.simple)
    tensor = value.tensor
    numbers = [*tensor.floats, *tensor.doubles]
    if (packing := _PACKING.get(tensor.dtype)) and len(tensor.content) == struct.calcsize(packing):
        numbers = list(struct.unpack(packing, tensor.content))
    return float(numbers[0]) if len(numbers) == 1 else None


def _hyperparameters(content: bytes) -> dict[str, str]:
    found = {}
    for entry in _message("Hyperparameters").FromString(content).session.entries:
        for _, setting in entry.setting.ListFields():
            found[_text(entry.name)] = _text(setting) if isinstance(setting, bytes) else str(setting).removesuffix(".0")
    return found


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")


@cache
def _message(name: str) -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    schema = descriptor_pb2.FileDescriptorProto(name="events.proto")
    for message, fields in _MESSAGES.items():
        described = schema.message_type.add(name=message)
        for field, (number, spelt) in fields.items():
            kind, label = spelt.lstrip("*"), kinds.LABEL_REPEATED if "*" in spelt else kinds.LABEL_OPTIONAL
            typed = {"type_name": f".{kind}"} if kind in _MESSAGES else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            described.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
