"""Files in the safetensors format, which hold numbers and JSON and can run no code."""

from __future__ import annotations

import json
import struct
from typing import Any

import torch

from ..inspection.fingerprints import memory_of, size_of
from ..inspection.parts import Layout, Part, local_of

_CODES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "complex64": "C64",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "uint64": "U64",
    "uint32": "U32",
    "uint16": "U16",
    "uint8": "U8",
    "bool": "BOOL",
}
_DTYPES = {code: getattr(torch, name) for name, code in _CODES.items() if hasattr(torch, name)}
_CODE_OF = {dtype: code for code, dtype in _DTYPES.items()}


def can_write(tensor: Any) -> bool:
    return tensor.dtype in _CODE_OF and tensor.layout == torch.strided


def write_tensors(path: str, tensors: dict[str, Any], facts: Any = None) -> None:
    """Copies one tensor at a time to the host, so a model on a GPU needs no room there."""
    layouts = {name: value.place for name, value in tensors.items() if isinstance(value, Part)}
    about = {"format": "pt", "orch": "2", "facts": json.dumps(facts), "parts": json.dumps(layouts)}
    header: dict[str, Any] = {"__metadata__": about}
    tensors = {name: local_of(value) for name, value in tensors.items()}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + size_of(tensor)
        header[name] = {"dtype": _CODE_OF[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            # A copy, since a view may be strided, or negated or conjugated by a flag alone.
            dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
            file.write(memory_of(dense))


class TensorFile:
    def __init__(self, path: str) -> None:
        self._path = path
        with open(path, "rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            self._entries = json.loads(file.read(length))
        self._start = 8 + length
        about = self._entries.pop("__metadata__", {})
        self.facts = json.loads(about.get("facts", "null"))
        self.layouts = {name: Layout(*fields) for name, fields in json.loads(about.get("parts", "{}")).items()}
        self.names = self._entries.keys()

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._entries[name]["shape"])

    def read(self, name: str) -> Any:
        entry = self._entries[name]
        tensor = torch.empty(entry["shape"], dtype=_DTYPES[entry["dtype"]], device="cpu")
        with open(self._path, "rb") as file:
            file.seek(self._start + entry["data_offsets"][0])
            if file.readinto(memory_of(tensor)) != size_of(tensor):
                raise ValueError(f"{self._path} was cut short")
        return tensor
