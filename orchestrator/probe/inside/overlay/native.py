"""Hands real paths to what opens files outside Python: libraries' native code, and other programs."""

from __future__ import annotations

import os
import posix
import sys

from ..process.imports import after_import
from ..process.reads import note_read
from . import changes
from .calls import path_for
from .places import FOLDER, Place, is_error, is_used, locate, make_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Mode = Callable[[Any, Any], str]

_PROBE = os.fsencode(__file__.rpartition("/_orch_probe/")[0])
_ORDERS = {name: value for name, value in posix.environ.items() if name.startswith(b"ORCH_PROBE")}


def _mode_at(position: int) -> Mode:
    return lambda args, kwargs: str(args[position] if len(args) > position else kwargs.get("mode") or "r")


def _if_shared(args: Any, kwargs: Any) -> str:
    return "a" if (args[1] if len(args) > 1 else kwargs.get("shared")) else "r"


def _unless_read_only(args: Any, kwargs: Any) -> str:
    return "r" if "mode=ro" in str(args[0] if args else kwargs.get("database")) else "a"


# By module: a function, the position and the name of its path, and the mode in which it opens that.
_OPENERS: dict[str, list[tuple[str, int, str, str | Mode]]] = {
    "io": [("FileIO", 0, "file", _mode_at(1)), ("open_code", 0, "path", "r")],
    "torch": [
        ("_C.PyTorchFileWriter.__init__", 1, "", "w"),
        ("_C.PyTorchFileReader.__init__", 1, "", "r"),
        ("_C.ScriptModule.save", 1, "filename", "w"),
        ("_C.ScriptFunction.save", 1, "filename", "w"),
        ("_C.import_ir_module", 1, "", "r"),
        ("UntypedStorage.from_file", 0, "filename", _if_shared),
        ("distributed.FileStore.__init__", 1, "file_name", "a"),
        ("profiler.profile.export_chrome_trace", 1, "path", "w"),
    ],
    "safetensors": [("serialize_file", 1, "filename", "w"), ("safe_open", 0, "filename", "r")],
    "tokenizers": [
        ("Tokenizer.save", 1, "path", "w"),
        ("Tokenizer.from_file", 0, "path", "r"),
        ("Tokenizer.train", 1, "files", "r"),
        ("models.Model.save", 1, "folder", "folder"),
    ],
    "sqlite3.dbapi2": [("connect", 0, "database", _unless_read_only)],
    "h5py": [("File.__init__", 1, "name", _mode_at(2))],
    "cv2": [("imwrite", 0, "filename", "w"), ("imread", 0, "filename", "r")],
    "pyarrow": [("memory_map", 0, "path", _mode_at(1)), ("OSFile", 0, "path", _mode_at(1))],
    "pyarrow.parquet": [
        ("ParquetWriter.__init__", 1, "where", "w"),
        ("ParquetFile.__init__", 1, "source", "r"),
        ("read_table", 0, "source", "r"),
        ("ParquetDataset.__init__", 1, "path_or_paths", "r"),
    ],
    "pyarrow.dataset": [("write_dataset", 1, "base_dir", "folder"), ("dataset", 0, "source", "r")],
    "pyarrow.feather": [("write_feather", 1, "dest", "w"), ("read_table", 0, "source", "r")],
    "pyarrow.csv": [("write_csv", 1, "output_file", "w"), ("read_csv", 0, "input_file", "r")],
    "pyarrow.json": [("read_json", 0, "input_file", "r")],
    # With TensorFlow installed, it writes through that.
    "tensorboard.summary.writer.event_file_writer": [("EventFileWriter.__init__", 1, "logdir", "folder")],
}


def follow_libraries() -> None:
    for name in _OPENERS:
        after_import(name, _redirect_openers)
    after_import("subprocess", _redirect_programs)
    original = os.system
    os.system = lambda command: original(_with_real_paths(command))


def own_folder(name: Any) -> str:
    """A real folder that stands for this one, for a program that fills it."""
    os.makedirs(name, exist_ok=True)
    place = locate(name)
    real = changes.to_describe(place) if place else os.fspath(name)
    make_folders(real)
    return real


def _redirect_openers(module: Any) -> None:
    for dotted, position, keyword, mode in _OPENERS[module.__name__]:
        *parents, name = dotted.split(".")
        owner = module
        for parent in parents:
            owner = getattr(owner, parent, None)
        if original := getattr(owner, name, None):  # not every release has every one
            call = _redirected(original, position, keyword, mode)
            is_static = isinstance(owner, type) and not position
            setattr(owner, name, staticmethod(call) if is_static else _like(original, call))


def _redirected(original: Any, position: int, keyword: str, mode: str | Mode) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        name = args[position] if len(args) > position else kwargs.get(keyword)
        real = _real_argument(name, mode if isinstance(mode, str) else mode(args, kwargs))
        if len(args) > position:
            args = (*args[:position], real, *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = real
        return original(*args, **kwargs)

    return call


def _real_argument(name: Any, mode: str) -> Any:
    """It may be a path, a list of paths, a `file:` address, or something else, which stays as it is."""
    if isinstance(name, list):
        return [_real_argument(each, mode) for each in name]
    if isinstance(name, str) and name.startswith("file:") and "memory" not in name:
        from urllib.parse import quote, unquote, urlsplit

        address = urlsplit(name)
        real = _real_argument(path := unquote(address.path), mode)
        return name if real == path else f"file://{quote(real)}{'?' * bool(address.query)}{address.query}"
    if not isinstance(name, (str, bytes, os.PathLike)) or name == "" or ":" in os.fsdecode(name).partition("/")[0]:
        return name
    real = _real_path(name, mode)
    if mode.startswith("r"):
        note_read(real)
        if is_used() and (place := locate(name)) and place.above and not place.is_private:
            return _merged(place, f"{FOLDER}/views/{os.urandom(8).hex()}{place.path}")
    return real


def _merged(place: Place, view: str) -> str:
    """A folder of links that shows native code both the disk's files and the run's."""
    make_folders(view)
    for name in place.names():
        child = Place(place, name)
        if child.above and not child.is_private:
            _merged(child, f"{view}/{name}")
        else:
            posix.symlink(child.real, f"{view}/{name}")
    return view


def _real_path(name: Any, mode: str) -> Any:
    try:
        return own_folder(name) if mode == "folder" else path_for(name, mode)
    except OSError as error:
        if not is_error(error, "EACCES", "EROFS", "ENOENT"):
            raise
        return path_for(name, "r")  # the library can't write there either, and says so or only reads


def _like(original: Any, call: Any) -> Any:
    """A class stays one, for `isinstance` and for those who derive from it."""
    if not isinstance(original, type):
        call.__name__, call.__doc__, call.__wrapped__ = original.__name__, original.__doc__, original
        return call

    class Redirecting(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs) if cls is stand_in else super().__call__(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, original) if cls is stand_in else super().__instancecheck__(value)

    class Combinable(Redirecting, sys.modules["abc"].ABCMeta):  # type: ignore[misc]
        pass

    may_derive = original.__flags__ & 1 << 10
    stand_in = Combinable(original.__name__, (original,) if may_derive else (), {"__module__": original.__module__})
    return stand_in


def _redirect_programs(subprocess: Any) -> None:
    original = subprocess.Popen.__init__

    def start_with_real_paths(self: Any, args: Any, *more: Any, **options: Any) -> None:
        if is_used():
            folder = options.get("cwd") or ""
            if isinstance(args, (list, tuple)):
                args = [_real_word(word, folder) for word in args]
            elif options.get("shell"):
                args = _with_real_paths(args, folder)
            if folder:
                options["cwd"] = path_for(folder, "r")
        if variables := _with_probe(options.get("env")):
            options["env"] = variables
        original(self, args, *more, **options)

    subprocess.Popen.__init__ = start_with_real_paths


def _with_probe(given: Any) -> dict[bytes, bytes] | None:
    """A child's variables with the probe put back, if the script has dropped it."""
    own: Any = os.environ
    chosen = own._data if given is None or given is own else given  # past those who note what the script reads
    variables = {os.fsencode(name): os.fsencode(value) for name, value in chosen.items()}
    path = variables.get(b"PYTHONPATH", b"")
    if _PROBE in path.split(b":"):
        return None
    return {**_ORDERS, **variables, b"PYTHONPATH": b":".join(filter(None, [_PROBE, path]))}


def _with_real_paths(command: Any, folder: Any = "") -> Any:
    if not (isinstance(command, str) and is_used()):
        return command
    import re
    import shlex

    def replaced(match: Any) -> str:
        word, before = match.group(), command[: match.start()]
        real = str(_real_word(word, folder))
        return real if real == word or before.count('"') % 2 or before.count("'") % 2 else shlex.quote(real)

    return re.sub(r"""[^\s"'<>|;&=()*?$]+""", replaced, command)


def _real_word(word: Any, folder: Any) -> Any:
    """Another program finds only on the disk what the run wrote, or a folder that it made."""
    if not isinstance(word, (str, os.PathLike)):
        return word
    text = os.fsdecode(word)
    if text.startswith("-") and "=" in text:
        flag, _, value = text.partition("=")
        return f"{flag}={_real_word(value, folder)}"
    try:
        start = locate("/" if text.startswith("/") else folder or ".")
        may_name_one = start and not start.is_private and ("/" in text or "." in text)  # or it is right as it is
        place = locate(os.path.join(os.fsdecode(folder), text)) if may_name_one else None
    except OSError:
        return word
    is_written = place and place.is_private and (place.kind or "/" in text)
    return place.real + "/" * text.endswith("/") if place and is_written else word
