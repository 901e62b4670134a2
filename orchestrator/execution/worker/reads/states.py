"""The state of a file, a folder or a variable, as a keyed hash. A node takes it after a cell, and before its reuse."""

import hmac
import os
import re
import secrets
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice

from filelock import FileLock

from orchestrator.execution.worker.variables import OUTER_JOB, THREADS
from orchestrator.files import cache_folder, write_failure

ABSENT = ""
LARGEST_HASHED = 4 * 2**20  # bytes
MOST_IN_A_TREE = 5000
NATIVE = "*native*"  # stands for the starts of the names below
# Compiled code reads these without passing through Python.
_NATIVE = re.compile(
    r"(G?OMP|KMP|MKL|OPENBLAS|BLIS|VECLIB|NUMEXPR|NPY|ONEDNN|DNNL|IDEEP|FBGEMM|ATEN|C10|CAFFE2|CUDA|CUBLAS(LT)?|CUDNN|NCCL"
    r"|GLOO|NVIDIA|NVTE|HIP|HSA|ROCM|ROCBLAS|MIOPEN|MTL|XLA|TF|ORT|OPENCV|HDF5|ARROW|POLARS|RAYON|TOKENIZERS|LD|DYLD|LC)_.*"
    r"|(PY)?TORCH.*|PYTHON.*|LANG|TZ|GLIBC_TUNABLES"
)
_SET_BY_ORCH = re.compile(
    "|".join([OUTER_JOB.pattern, *THREADS, "CUDA_VISIBLE_DEVICES|WANDB_MODE|PYTHONUNBUFFERED|PWD"])
)
# These say which terminal, login, test or store orch was started with. They count only if the script itself asks.
_OF_THE_LOGIN = re.compile(
    r"(SSH|TMUX|XDG_SESSION|ITERM|VSCODE|KITTY|TERM|RAY)_.*|_|OLDPWD|SHLVL|(COLOR)?TERM|TMUX|STY|WINDOWID|DISPLAY"
    r"|COLUMNS|LINES|GPG_TTY|TMPDIR|HOSTNAME|DBUS_SESSION_BUS_ADDRESS|SECURITYSESSIONID|WT_SESSION|PYTEST_CURRENT_TEST"
    r"|ORCH_(HOME|CACHE|ENGINE)"
)
_BOOKKEEPING = (".git", ".orch", ".DS_Store", "__pycache__", ".locks")


def hashing_key() -> bytes:
    """It stays outside the store, so that nobody who gets a sweep can test guesses at a secret against its hashes."""
    path = cache_folder() / "reads.key"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"), open(path, "a+b", opener=partial(os.open, mode=0o600)) as file:
            if not file.tell():
                file.write(secrets.token_bytes(32))
            file.seek(0)
            return file.read()
    except OSError as error:
        raise write_failure(path, error) from error


def is_relevant(variable: str, *, is_asked_for: bool = False) -> bool:
    return not _SET_BY_ORCH.fullmatch(variable) and (is_asked_for or not _OF_THE_LOGIN.fullmatch(variable))


def files_in(folder: str, *, deep: bool) -> Iterator[tuple[str, os.stat_result | None]]:
    """Level by level, with None for a folder."""
    waiting = deque([folder])
    while waiting:
        with suppress(OSError), os.scandir(waiting.popleft()) as listed:
            for item in sorted(listed, key=lambda item: item.name):
                if item.name not in _BOOKKEEPING and not item.name.endswith(".lock"):
                    with suppress(OSError):
                        yield item.path, None if item.is_dir() else item.stat()
                        waiting += [item.path] if deep and item.is_dir() else []


class States:
    def __init__(self, key: bytes, variables: Mapping[str, str]) -> None:
        self._key, self._variables = key, variables
        self.key_name = self._hash(b"")

    def of(self, entry: str) -> tuple[str, float]:
        """The state, and when it last changed; 0 where that isn't known."""
        kind, _, name = entry.partition(" ")
        if kind in ("variable", "secret"):
            return self._hash(os.fsencode(f"{name}={self._variables[name]}")) if name in self._variables else ABSENT, 0
        if kind == "variables":
            return " ".join(self.variables_from(name)), 0
        if kind == "modules":
            folder, _, names = name.rpartition("/")
            present = {file.partition(".")[0] for file in _importable(folder)}
            return " ".join(sorted(present.intersection(names.split()))), 0
        try:
            return self._file(name) if kind == "file" else self._folder(name, deep=kind == "tree")
        except (OSError, ValueError):
            return ABSENT, 0

    def of_all(self, entries: Iterable[str]) -> dict[str, str]:
        return {entry: self.of(entry)[0] for entry in entries}

    def variables_from(self, start: str) -> list[str]:
        fits = _NATIVE.fullmatch if start == NATIVE else lambda name: name.startswith(start)
        return sorted(name for name in self._variables if fits(name) and is_relevant(name))

    def _file(self, path: str) -> tuple[str, float]:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return "there", 0
        if status.st_size > LARGEST_HASHED:
            return self._hash(repr((status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()), status.st_ctime
        with open(path, "rb") as file:
            return self._hash(file.read()), status.st_ctime

    def _folder(self, path: str, *, deep: bool) -> tuple[str, float]:
        times = [os.stat(path).st_mtime]
        listed = []
        for name, status in islice(files_in(path, deep=deep), MOST_IN_A_TREE if deep else None):
            listed.append((name, status and (status.st_size, status.st_mtime_ns)))
            times.append(status.st_mtime if status else 0)
        return self._hash(ascii(listed).encode()), max(times)

    def _hash(self, content: bytes) -> str:
        return hmac.digest(self._key, content, "sha256").hex()[:16]


def _importable(folder: str) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as listed:
        yield from (item.name for item in listed if item.name.endswith((".py", ".pyc", ".so")) or item.is_dir())
