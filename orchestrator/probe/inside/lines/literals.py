"""Writes a call's arguments as Python source and plain files, from which a reproducer is put together."""

from __future__ import annotations

import base64
import ctypes
import io
import os
import sys
import types
from typing import Any

from ..process.imports import is_a
from .events import Event

_MOST_BYTES = 8 * 2**20


def public_name(callee: Any, receiver: Any, attribute: str) -> str:
    """The shortest dotted name under which its package offers it."""
    if type(receiver) is types.ModuleType:
        return f"{receiver.__name__}.{attribute}"
    if attribute and receiver is not None:
        return (
            f"{public_name(receiver, None, '') if isinstance(receiver, type) else _named(type(receiver))}.{attribute}"
        )
    is_named = isinstance(callee, (type, types.FunctionType, types.BuiltinFunctionType))
    return _named(callee if is_named else type(callee))


def _named(thing: Any) -> str:
    parts, name = (getattr(thing, "__module__", None) or "builtins").split("."), thing.__name__
    packages = (".".join(parts[: length + 1]) for length in range(len(parts)))
    offering = (each for each in packages if each in sys.modules and vars(sys.modules[each]).get(name) is thing)
    package = next(offering, ".".join(parts))
    return name if package in ("builtins", "__main__") else f"{package}.{name}"


class Literals:
    def __init__(self) -> None:
        self._operands: dict[str, str | None] = {}
        self._files: dict[str, bytes] = {}
        self._imports: set[str] = set()

    def add(self, label: str, value: Any) -> None:
        try:
            self._operands[label] = self._source(value)
        except (TypeError, ValueError, RuntimeError):
            self._operands[label] = None

    def record(self, event: Event, result: Any) -> dict[str, Any]:
        self.add("result", result)
        files = {name: base64.b64encode(data).decode() for name, data in self._files.items()}
        return {"type": "capture", "operands": self._operands, "files": files, "imports": sorted(self._imports)}

    def _file(self, data: bytes, ending: str) -> str:
        if len(data) + sum(map(len, self._files.values())) > _MOST_BYTES:
            raise ValueError("too large")
        name = f"value{len(self._files)}{ending}"
        self._files[name] = data
        return f'(HERE / "{name}")'

    def _source(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not abs(value) < float("inf"):
            return f'float("{value}")'
        if issubclass(kind, (str, os.PathLike)) and os.path.isfile(value):
            with open(value, "rb") as file:
                return f"str{self._file(file.read(_MOST_BYTES + 1), os.path.splitext(os.fspath(value))[1])}"
        if value is None or kind in (bool, int, float, str, range):
            return repr(value)
        if kind is bytes:
            return f"{self._file(value, '.bin')}.read_bytes()"
        if kind is io.BytesIO:
            self._imports.add("io")
            return f"io.BytesIO({self._source(value.getvalue())})"
        if kind in (list, tuple) and len(value) <= 256:
            items = ", ".join(map(self._source, value))
            return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
        if kind is dict and len(value) <= 256:
            return "{" + ", ".join(f"{self._source(key)}: {self._source(item)}" for key, item in value.items()) + "}"
        if kind is types.ModuleType:
            self._imports.add(value.__name__)
            return str(value.__name__)
        if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)):
            name = _named(value)
            self._imports.update(filter(None, [name.rpartition(".")[0]]))
            return name
        return self._array(value)

    def _array(self, value: Any) -> str:
        if is_a(value, "numpy", "generic") or is_a(value, "numpy", "dtype"):
            self._imports.add("numpy")
            is_dtype = is_a(value, "numpy", "dtype")
            return f'numpy.dtype("{value}")' if is_dtype else f"numpy.{value.dtype.type.__name__}({value.item()!r})"
        if is_a(value, "numpy", "ndarray"):
            self._imports.add("numpy")
            sys.modules["numpy"].save(buffer := io.BytesIO(), value, allow_pickle=False)
            return f"numpy.load{self._file(buffer.getvalue(), '.npy')}"
        if is_a(value, "PIL.Image", "Image"):
            self._imports.add("PIL.Image")
            if getattr(value, "tile", None) and getattr(value, "fp", None):
                place = value.fp.tell()
                value.fp.seek(0)
                data = value.fp.read(_MOST_BYTES + 1)
                value.fp.seek(place)
                return f"PIL.Image.open{self._file(data, '.' + value.format.lower())}"
            return f"PIL.Image.frombytes({value.mode!r}, {value.size}, {self._source(value.tobytes())})"
        if is_a(value, "pandas", "Series") or is_a(value, "pandas", "DataFrame"):
            self._imports.add("pandas")
            if is_a(value, "pandas", "DataFrame"):
                return f"pandas.DataFrame({self._source(dict(value.items()))})"
            return f"pandas.Series({self._source(value.tolist() if value.dtype == object else value.to_numpy())})"
        self._imports.add("torch")
        if is_a(value, "torch", "dtype"):
            return str(value)
        if is_a(value, "torch", "Tensor"):
            plain = value.detach().cpu().contiguous()
            data = self._file(ctypes.string_at(plain.data_ptr(), plain.numel() * plain.element_size()), ".bin")
            return f"torch.frombuffer(bytearray({data}.read_bytes()), dtype={plain.dtype}).reshape({list(plain.shape)})"
        raise TypeError("no source for it")
