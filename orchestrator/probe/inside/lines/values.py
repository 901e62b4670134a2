"""Summarises any value so that two runs' can be compared, without running its code or showing its text.

`bits` is equal for equal values. `form` covers shapes, keys and texts, and `sketch` is a linear projection of the
numbers, so a dtype alone changes neither. An object that can't be compared has only its `text`.
"""

from __future__ import annotations

import functools
import io
import math
import os
import random
import re
import sys
import tempfile
import types
import weakref
import zlib
from collections import UserDict, deque
from typing import Any, Dict, Iterator

from .. import private
from ..inspection.bulk import SAMPLED, are_large_bytes, is_large
from ..process import portable
from ..process.imports import is_a

Summary = Dict[str, Any]
SEQUENCES = (list, tuple, deque)
_CHUNK = 16384
_WIDTH = 4
_ALWAYS_READ = 2**16  # values; larger arrays are read again only when they may have changed
_DEEPEST = 6
_TEMPORARY_NAME = re.compile(r"(^|/)tmp[a-z0-9_]{8}(/|\.|$)")  # as tempfile makes them, in any folder


def _crc(*parts: Any) -> int:
    return zlib.crc32(repr(parts).encode(errors="replace"))


@functools.lru_cache(maxsize=4096)
def _checksum(path: str, *_version: int) -> int:
    """Of the whole file, which is read once for each version of it."""
    total = 0
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(2**20), b""):
            total = zlib.crc32(chunk, total)
    return total


def _is_large_file(path: str) -> bool:
    with open(path, "rb") as file:
        return are_large_bytes(file.read(SAMPLED))


def _weight(number: int) -> float:
    return math.sin(number * number * 0.7390851 + 1.0) * 1.414


@functools.lru_cache(maxsize=None)
def _weights(library: Any) -> Any:
    numbers = library.arange(_CHUNK * _WIDTH, dtype=library.float64, **_on_cpu(library))
    return (library.sin(numbers * numbers * 0.7390851 + 1.0) * 1.414).reshape(_CHUNK, _WIDTH)


def _on_cpu(library: Any) -> dict[str, str]:
    return {"device": "cpu"} if library.__name__ == "torch" else {}


def is_array(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "numpy", "ndarray")


def items_of(value: Any) -> list[tuple[Any, Any]] | None:
    """Those of a container, or of a bare record of settings."""
    kind = type(value)
    if issubclass(kind, SEQUENCES):
        return list(enumerate(next(base for base in SEQUENCES if issubclass(kind, base)).__iter__(value)))
    if issubclass(kind, UserDict):
        value = vars(value).get("data", {})
    elif kind is types.SimpleNamespace or is_a(value, "argparse", "Namespace"):
        value = vars(value)
    return sorted(dict.items(value), key=lambda item: str(item[0])) if issubclass(type(value), dict) else None


def arrays_in(value: Any, depth: int = 3) -> Iterator[Any]:
    if is_array(value):
        yield value
    elif depth and not (type(value) in SEQUENCES and len(value) > 64):
        for _, item in (items_of(value) or ())[:64]:
            yield from arrays_in(item, depth - 1)


class Summaries:
    def __init__(self, settings: list[str], most_items: int, most_values: float) -> None:
        self._settings, self._most_items, self._most_values = settings, most_items, most_values
        self._large: dict[int, tuple[Any, Any, Summary]] = {}
        self._room = self.values_read = 0
        self.stores = 0  # how often an array may have been written to

    def of(self, value: Any) -> Summary:
        self._room = self._most_items
        try:
            return self._summary(value, 0)
        except Exception:
            return {"text": f"a {type(value).__name__}", "partial": True}

    def forget(self, value: Any) -> None:
        self._large.pop(id(value), None)

    def _summary(self, value: Any, depth: int) -> Summary:
        kind = type(value)
        self._room -= 1
        if value is None or kind is bool or is_a(value, "torch", "dtype") or is_a(value, "torch", "device"):
            return _exact(str(value), value, setting=True)
        if kind is int or kind is float:
            return self._number(value, "")
        if issubclass(kind, (str, os.PathLike)):
            return self._string(os.fspath(value))
        if kind in (bytes, bytearray, io.BytesIO):
            data = value.getvalue() if kind is io.BytesIO else value
            return _exact(f"{len(data)} bytes", zlib.crc32(data), data=True, large=are_large_bytes(data))
        if is_array(value):
            return self._array(value, depth)
        if is_a(value, "numpy", "generic") and value.dtype.kind in "biuf":
            return self._number(value.item() + 0, f"{value.dtype} ")
        if kind in (range, slice, complex) or value is Ellipsis or is_a(value, "numpy", "generic"):
            return _exact(f"a {kind.__name__}" if kind is not range else repr(value), repr(value))
        if kind in (types.FunctionType, types.BuiltinFunctionType, types.ModuleType) or issubclass(kind, type):
            return _exact(value.__name__, value.__name__.rpartition(".")[2], fixed=True)
        if kind in (set, frozenset):
            return _exact(f"a set of {len(value)}", sorted(self._summary(v, depth + 1).get("bits", 0) for v in value))
        if (items := items_of(value)) is not None:
            return self._container(value, items, depth)
        return self._library_object(value, depth)

    def _number(self, value: Any, prefix: str) -> Summary:
        if not math.isfinite(value):
            return _exact(f"{prefix}{value}", str(value))
        found = {"text": f"{prefix}{value:.7g}", "form": 0, "bits": _crc(float(value)), "norm": abs(float(value))}
        found.update(sketch=[float(value)] * _WIDTH, whole=type(value) is int)
        return {**found, "setting": any(_as_number(word) == value for word in self._settings)}

    def _string(self, text: str) -> Summary:
        """Only an axis's own value is shown, since any other text may be a secret."""
        is_setting = any(word in text for word in self._settings)
        shown = repr(text) if text in self._settings else f"a text of {len(text)} characters"
        if len(text) < 1024 and ("." in text or os.sep in text) and "\0" not in text and os.path.isfile(text):
            status = os.stat(text)
            content = _checksum(os.path.abspath(text), status.st_size, status.st_ctime_ns), status.st_size
            flags = {
                "setting": is_setting,
                "data": True,
                "file": True,
                "large": portable.IS_ON and _is_large_file(text),
            }
            return _exact(f"a file of {content[1]} bytes", content, **flags)
        scratch = (tempfile.gettempdir(), os.path.dirname(os.environ["ORCH_PROBE_FOLDER"]))
        if text.startswith(scratch) or _TEMPORARY_NAME.search(text[:1024]):
            return _exact("a temporary path", [word for word in self._settings if word in text[-40:]], setting=True)
        if not portable.IS_ON:
            return _exact(shown, text, setting=is_setting)
        if text.startswith(("/", "~/")):  # every machine keeps the same things in other places
            is_above = f"{os.getcwd()}/".startswith(text.rstrip("/") + "/") or text == os.path.expanduser("~")
            return _exact("a path", "" if is_above else os.path.basename(text.rstrip("/")), setting=is_setting)
        return _exact(shown, _crc(text) & 0xFFFF, setting=is_setting)  # too few bits to confirm a guess at a secret

    def _container(self, value: Any, items: list[tuple[Any, Any]], depth: int) -> Summary:
        is_sequence = issubclass(type(value), SEQUENCES)
        text = f"a {type(value).__name__} of {len(items)}"
        if depth > _DEEPEST or len(items) > self._room:
            return {"text": text, "partial": True}
        parts = [self._summary(item, depth + 1) for _, item in items]
        keys = [] if is_sequence else [self._summary(key, depth + 1).get("bits") for key, _ in items]
        numeric = [(number, part) for number, part in enumerate(parts) if "sketch" in part]
        sketch = [sum(part["sketch"][k] * _weight(n * _WIDTH + k) for n, part in numeric) for k in range(_WIDTH)]
        # The command line names the script's file, and is still no data.
        data = value is not sys.argv and any(part.get("data") for part in parts)
        words = not is_sequence or all(type(item) is str for _, item in items)
        return {
            "text": f"{text} ({'; '.join(part['text'] for part in parts[:3])}{'; ...' * (len(parts) > 3)})"
            if parts and is_sequence and not depth
            else text,
            "form": _crc(keys, [part.get("form") for part in parts]),
            "bits": _crc(keys, [part.get("bits") for part in parts]),
            "sketch": sketch,
            "norm": math.sqrt(sum(part["norm"] * part["norm"] for _, part in numeric)),
            "whole": all(part.get("whole") for _, part in numeric),
            "mixed": True,
            "large": is_sequence and bool(parts) and all(part.get("large") for part in parts),
            "data": data,
            "partial": any(part.get("partial") for part in parts),
            "hides": any("bits" not in part or part.get("hides") for part in parts),
            "setting": words and not data and any(part.get("setting") for part in parts),
        }

    def _library_object(self, value: Any, depth: int) -> Summary:
        name = type(value).__name__
        if (state := generator_state(value)) is not None:
            return _exact(f"a random generator in state {state:08x}", state)
        if is_a(value, "PIL.Image", "Image") and not getattr(value, "tile", None):  # or it isn't read yet
            text = f"a {value.mode} image of {value.width} by {value.height}"
            if "numpy" not in sys.modules:
                return _exact(text, zlib.crc32(value.tobytes()), data=True)
            return {**self._array(sys.modules["numpy"].asarray(value), depth), "text": text}
        if is_a(value, "pandas", "DataFrame"):
            columns = [(str(label), column.to_numpy()) for label, column in value.items()]
            return {**self._summary(columns, depth + 1), "text": f"a DataFrame{list(value.shape)}", "data": True}
        if is_a(value, "pandas", "Series") or is_a(value, "pandas", "Index"):
            found = self._array(value.to_numpy(), depth)
            return {**found, "text": f"a {name} of {found['text']}"}
        if is_a(value, "scipy.sparse", "spmatrix") and math.prod(value.shape) < 2**24:
            return self._array(value.toarray(), depth)
        return {"text": f"a {name}"}

    def _array(self, value: Any, depth: int) -> Summary:
        is_tensor = is_a(value, "torch", "Tensor")
        if not is_tensor and value.dtype.kind not in "biuf":
            found = _exact(f"{value.dtype}{list(value.shape)}", value.tolist(), data=True)
            return (
                {**self._summary(value.tolist(), depth + 1), "text": found["text"]} if value.dtype == object else found
            )
        if (value.numel() if is_tensor else value.size) <= _ALWAYS_READ:
            return _numbers(value, is_tensor)
        state = tensor_state(value) if is_tensor else (self.stores, value.flat[:: value.size // 251].tobytes())
        known = self._large.get(id(value))
        if known is None or known[0]() is not value or known[1] != state:
            self.values_read += value.numel() if is_tensor else value.size
            if self.values_read > self._most_values:
                raise OverflowError("too many values")
            known = self._large[id(value)] = (weakref.ref(value), state, _numbers(value, is_tensor))
        return known[2]


def tensor_state(tensor: Any) -> Any:
    """Changes when the tensor does, unless that is through `.data`."""
    try:
        return id(tensor), private.version_of(tensor), tensor.data_ptr(), tensor.requires_grad
    except RuntimeError:
        return id(tensor)


def generator_state(value: Any) -> int | None:
    if type(value) is random.Random:
        return hash(value.getstate()[1]) & 0xFFFFFFFF
    if is_a(value, "numpy.random", "RandomState") and isinstance(state := value.get_state(), tuple):
        return zlib.crc32(state[1].tobytes(), state[2])
    if is_a(value, "numpy.random", "Generator"):
        return _crc(value.bit_generator.state)
    if is_a(value, "torch", "Generator"):
        from ..inspection.fingerprints import checksum

        return checksum(value.get_state())
    return None


def _exact(text: str, content: Any, **flags: bool) -> Summary:
    return {"text": text, "form": _crc(content), "bits": _crc(content), **flags}


def _as_number(word: str) -> float | None:
    try:
        return float(word)
    except ValueError:
        return None


def _is_freed(tensor: Any) -> bool:
    """FSDP empties a whole parameter's storage between its uses."""
    if tensor.is_sparse or not hasattr(tensor, "untyped_storage"):
        return False
    return bool(tensor.numel()) and not tensor.untyped_storage().size()


def _numbers(value: Any, is_tensor: bool) -> Summary:
    library = sys.modules["torch" if is_tensor else "numpy"]
    if is_tensor:
        from ..inspection.fingerprints import flat
        from ..inspection.settings import is_tracing
        from ..inspection.tensors import is_plain

        if not is_plain(value) or is_tracing() or _is_freed(value):
            raise TypeError("reading it would fail, or become part of the script's work")
    whole = flat(value) if is_tensor else library.asarray(value).reshape(-1)
    low, high, total, squares, lost = math.inf, -math.inf, 0.0, 0.0, 0
    sketch = [0.0] * _WIDTH
    for number, start in enumerate(range(0, len(whole), _CHUNK)):
        chunk = whole[start : start + _CHUNK]
        chunk = chunk.cpu().double() if is_tensor else chunk.astype("float64")
        if not (-1e150 < (least := float(chunk.min())) <= (most := float(chunk.max())) < 1e150):
            usable = abs(chunk) < 1e150
            lost += len(chunk) - int(usable.sum())
            chunk = library.where(usable, chunk, library.zeros_like(chunk))
            least, most = float(chunk.min()), float(chunk.max())
        low, high, total = min(low, least), max(high, most), total + float(chunk.sum())
        squares += float(chunk.dot(chunk))
        projected = library.matmul(chunk, _weights(library)[: len(chunk)]).tolist()
        sketch = [old + new * _weight(number * _WIDTH + k) for k, (old, new) in enumerate(zip(sketch, projected))]
    dtype, shape = str(value.dtype).replace("torch.", ""), list(value.shape)
    text = f"{dtype}{shape}"
    if len(whole):
        text += f" {low:.7g}" if len(whole) == 1 else f", {low:.4g} to {high:.4g}, mean {total / len(whole):.4g}"
    return {
        "text": f"{text}, {lost} not finite" if lost else text,
        "form": _crc(shape, lost) if shape or lost else 0,
        "bits": _crc(shape, lost, sketch, squares),
        "sketch": sketch,
        "norm": math.sqrt(squares),
        "whole": "float" not in dtype and "complex" not in dtype,
        "data": True,
        "large": is_large(library, whole, low, high, squares),
        "learns": is_tensor and value.requires_grad,
    }
