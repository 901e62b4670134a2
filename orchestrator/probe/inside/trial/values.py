"""Hands the values of some expressions from the leading replay to a following one.

The driver has wrapped each expression in a call of `_orch_value_`, with the variables that it may change in place.
The leader writes what each gave. A follower notes where its own first differ, and takes those that it is `given`.
"""

from __future__ import annotations

import atexit
import builtins
import json
import marshal
import os
import re
import sys
import time
import zlib
from typing import IO, Any

from ..lockstep import exchange
from ..lockstep.activity import busy
from ..process import trace
from ..process.imports import is_a

_BYTES_A_SITE, _MOST_BYTES, _MOST_ITEMS = 64 * 2**20, 2**30, 10_000
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_PLAIN = (bool, int, float, str, bytes, type(None))
_settings: list[str] = []  # both sides' values of the axes that differ


class Handover:
    def __init__(self, orders: dict[str, Any], leads: bool) -> None:
        self._given, self._leads, self._surveys = set(orders["given"]), leads, orders["surveys"]
        self._written = 0
        self.forget_files()

    def forget_files(self) -> None:
        self._files: dict[int, IO[bytes] | None] = {}
        self._differing: set[int] = set()

    def flush(self) -> None:
        for file in self._files.values():
            if self._leads and file is not None and not file.closed:
                file.flush()

    def __call__(self, site: int, value: Any, *touched: Any) -> Any:
        if not (self._leads or site in self._given or (self._surveys and site not in self._differing)):
            return value
        if site not in self._files:
            self._files[site] = self._open(site)
        if (file := self._files[site]) is None:
            return value
        try:
            return self._exchange(file, site, value, touched)
        except Exception:  # the leader didn't come so far, or its value doesn't fit
            self._files[site] = None
            return value

    def _open(self, site: int) -> IO[bytes] | None:
        data = sys.modules.get("torch.utils.data")
        worker = data and data.get_worker_info()
        name = f"values/{site}-{trace.rank()}-{worker.seed if worker else 'main'}"
        path = exchange.outgoing(name) if self._leads else exchange.handed(name)
        # A worker ends without closing its files.
        return None if path is None else open(path, "ab" if self._leads else "rb", 0 if worker and self._leads else -1)

    def _exchange(self, file: IO[bytes], site: int, value: Any, touched: tuple[Any, ...]) -> Any:
        own = [_plain(value), *(None if type(each) in _PLAIN else _plain(each) for each in touched)]
        if self._leads:
            content = marshal.dumps(own, 2)
            file.write(len(content).to_bytes(4, "big") + content)
            self._written += len(content)
            if file.tell() > _BYTES_A_SITE or self._written > _MOST_BYTES:
                file.close()
            return value
        content = file.read(int.from_bytes(file.read(4), "big"))
        if content == marshal.dumps(own, 2):
            return value
        theirs = marshal.loads(content)
        if site not in self._differing:
            self._differing.add(site)
            is_setting = own[1:] == theirs[1:] and self._is_setting(value)
            line = {"type": "value", "site": site, "time": time.time(), "is_setting": is_setting}
            trace.append(trace.path_of("values"), line)
        if site not in self._given:
            return value
        for each, mine, wanted in zip(touched, own[1:], theirs[1:]):
            if wanted is not None and wanted != mine:
                _overwrite(each, _restored(wanted, each))
        return value if own[0] == theirs[0] else _restored(theirs[0], value)

    def _is_setting(self, value: Any) -> bool:
        """An axis's value, or a switch that follows from one."""
        if type(value) in (list, tuple, dict):
            return any(map(self._is_setting, value.values() if type(value) is dict else value))
        if type(value) in (int, float):
            return any(_NUMBER.fullmatch(word) and float(word) == value for word in _settings)
        return type(value) in (bool, str, type(None))


def _plain(value: Any) -> Any:
    """As any Python and any NumPy can read it. None for what isn't data."""
    kind = type(value)
    if kind is bytes or (kind is str and value not in _settings):
        # It may be a secret, so it is only compared, and by too few bits to confirm a guess.
        return ("text", zlib.crc32(value if kind is bytes else value.encode(errors="replace")) & 0xFFFF)
    if kind in _PLAIN:
        return ("plain", value)
    if kind in (list, tuple, dict) and len(value) <= _MOST_ITEMS:
        keys = [_plain(key) for key in value] if kind is dict else None
        return (kind.__name__, [_plain(each) for each in (value.values() if kind is dict else value)], keys)
    if is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "generic"):
        fits = value.dtype.kind in "biufc" and value.nbytes <= _BYTES_A_SITE
        return ("numpy", value.dtype.str, value.shape, value.tobytes()) if fits else None
    if is_a(value, "pandas", "DataFrame"):
        return ("frame", [_plain(column.to_numpy()) for _, column in value.items()])
    if is_a(value, "pandas", "Series"):
        return ("frame", [_plain(value.to_numpy())])
    if is_a(value, "torch", "Tensor") and value.numel() * value.element_size() <= _BYTES_A_SITE:
        torch = sys.modules["torch"]
        with busy():
            flat = value.detach().cpu().contiguous().reshape(-1)
            return ("torch", str(value.dtype)[6:], tuple(value.shape), flat.view(torch.uint8).numpy().tobytes())
    return None


def _restored(plain: Any, like: Any) -> Any:
    """A tensor keeps its place in the graph, and its device."""
    if plain is None or plain[0] == "text":
        return like
    kind, content, *rest = plain
    if kind == "plain":
        return content
    if kind == "numpy":
        return sys.modules["numpy"].frombuffer(rest[1], content).reshape(rest[0]).copy()[()]
    if kind == "frame":
        frame = like.to_frame() if like.ndim == 1 else like.copy()
        for name, column in zip(frame.columns, content):
            frame[name] = _restored(column, frame[name])
        return frame.iloc[:, 0].rename(like.name) if like.ndim == 1 else frame
    if kind == "torch":
        torch = sys.modules["torch"]
        with busy():
            found = torch.frombuffer(bytearray(rest[1]), dtype=getattr(torch, content)).reshape(rest[0])
            if not isinstance(like, torch.Tensor):
                return found
            if not (like.requires_grad and like.shape == found.shape):
                return found.to(like.device)
            own = like.to(found.dtype, copy=True)
            own.data.copy_(found)
            return own
    likes = [*(like.values() if type(like) is dict else like if type(like) in (list, tuple) else ())]
    items = [_restored(each, own) for each, own in zip(content, likes + [None] * len(content))]
    if kind == "dict":
        return dict(zip(map(_restored, rest[0], like), items))
    return items if kind == "list" else tuple(items)


def _overwrite(value: Any, wanted: Any) -> None:
    if is_a(value, "torch", "Tensor"):
        with busy():
            value.data.copy_(wanted.data)
    elif type(value) is dict:
        value.clear()
        value.update(wanted)
    elif is_a(value, "pandas", "DataFrame"):
        value[wanted.columns] = wanted
    elif type(value) is not tuple:
        value[:] = wanted


def start(path: str) -> None:
    with open(path) as file:
        orders = json.load(file)
    _settings.extend(orders["settings"])
    lockstep = json.loads(os.environ["ORCH_PROBE"])["watch"].get("lockstep", {})
    handover = Handover(orders, lockstep.get("role") == "lead")
    vars(builtins)["_orch_value_"] = handover
    os.register_at_fork(before=handover.flush, after_in_child=handover.forget_files)
    atexit.register(handover.flush)
