"""Reads the scalars and hyperparameters of TensorBoard's event files, with protobuf alone.

To install TensorBoard itself would change what Lightning and transformers log in cells that share orch's Python.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.readers.logs.logged_runs import LoggedRun, curve_of
from orchestrator.records.notes import Note

_LARGEST_RECORD = 2**20  # a larger one holds pictures or a graph
_PLACEHOLDER = "hp_metric"  # Lightning logs -1 under this name
_FLOAT, _DOUBLE, _INT32, _INT64 = 1, 2, 3, 9  # a tensor's dtype
_PACKING = {_FLOAT: "<f", _DOUBLE: "<d", _INT32: "<i", _INT64: "<q"}
# The part of TensorBoard's messages that is read: each field's number and type, with * where it repeats.
_MESSAGES = {
    "Event": {"step": (2, "int64"), "summary": (5, "Summary")},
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

Points = dict[str, list[tuple[int, float]]]


def read_events(paths: Sequence[Path]) -> list[LoggedRun]:
    """The files of one folder. A later one goes on with the run, unless it starts over."""
    runs: list[tuple[Points, dict[str, str], list[Note]]] = []
    for path in paths:
        points, params, warnings = _read_file(path)
        if not runs or any(
            name in runs[-1][0] and own[0][0] <= runs[-1][0][name][0][0] for name, own in points.items() if len(own) > 1
        ):
            runs.append((defaultdict(list), {}, []))
        for name, own in points.items():
            runs[-1][0][name] += own
        runs[-1][1].update(params)
        runs[-1][2].extend(warnings)
    return [
        LoggedRun(
            place=paths[0].parent.parts + (f"run {number}",) * (len(runs) > 1),
            curves={name: curve_of(own) for name, own in points.items()},
            params=params,
            warnings=tuple(warnings),
        )
        for number, (points, params, warnings) in enumerate(runs)
    ]


def _read_file(path: Path) -> tuple[Points, dict[str, str], list[Note]]:
    from google.protobuf.message import DecodeError

    points: Points = defaultdict(list)
    params: dict[str, str] = {}
    count = 0
    try:
        for record in _records(path):
            event = _message("Event").FromString(record)
            count += 1
            for value in event.summary.values:
                if value.metadata.plugin.name == b"hparams":
                    params |= _hyperparameters(value.metadata.plugin.content)
                elif (number := _scalar(value)) is not None and (tag := _text(value.tag)) != _PLACEHOLDER:
                    points[tag].append((event.step, number))
    except (DecodeError, EOFError):
        if not count:
            raise InputError(
                f"{path} is named like TensorBoard's events, and holds none. Copy it again, as binary."
            ) from None
        return points, params, [Note("log-cut-short", file=str(path))]
    return points, params, []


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
