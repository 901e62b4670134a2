"""Replaces Python's own functions that take a path."""

from __future__ import annotations

import builtins
import io
import os
import posix
import stat
import sys

from . import changes
from .places import Place, as_seen, is_used, locate, path_of_descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# These may have been imported already, as by a .pth file, and have kept the functions under names of their own.
_EARLY_MODULES = ("pathlib", "pathlib._local", "glob", "tokenize", "tarfile", "bz2", "tempfile")


class _StandIn:
    """Unlike a function, and like the built-in that it replaces, it doesn't become a method in a class."""

    def __init__(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call = getattr(owner, name), call
        self.__module__, self.__name__, self.__qualname__ = owner.__name__, name, name
        self.__doc__ = self.__wrapped__.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def replace_functions() -> None:
    calls: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("stat", "access", "statvfs", "listxattr", "getxattr"), _at(_to_read)),
        **dict.fromkeys(("lstat", "readlink"), _at(_to_read, follow=False)),
        **dict.fromkeys(("chmod", "chown", "utime", "chflags", "setxattr", "removexattr"), _at(changes.to_describe)),
        **dict.fromkeys(("lchmod", "lchown"), _at(changes.to_describe, follow=False)),
        **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _at(_to_make, follow=False)),
        **dict.fromkeys(("remove", "unlink"), _removing(is_folder=False)),
        **dict.fromkeys(("rename", "replace"), _rename),
        "rmdir": _removing(is_folder=True),
        "truncate": _at(changes.to_write),
        "chdir": _at(_to_read),
        "open": _open_descriptor,
        "link": _link,
        "symlink": _symlink,
        "listdir": _listdir,
        "scandir": _scandir,
        "getcwd": lambda original: as_seen(original()),
    }
    stand_ins = [_StandIn(os, name, call) for name, call in calls.items() if hasattr(os, name)]
    for stand_in in stand_ins:
        setattr(os, stand_in.__name__, stand_in)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            able.update([stand_in] if stand_in.__wrapped__ in able else [])
    builtins.open = io.open = opening = _StandIn(io, "open", _open)
    by_original = {id(each.__wrapped__): each for each in (*stand_ins, opening)}
    by_original.update({id(getattr(posix, each.__name__)): each for each in stand_ins})
    for module in filter(None, map(sys.modules.get, _EARLY_MODULES)):
        classes = [value for value in vars(module).values() if isinstance(value, type)]
        for owner in (module, *classes):
            for name, value in list(vars(owner).items()):
                if known := by_original.get(id(value.__func__ if isinstance(value, staticmethod) else value)):
                    setattr(owner, name, known)


def path_for(name: Any, mode: str) -> Any:
    """What to give to code that opens `name` in that mode of `open`. Mostly that is `name` itself."""
    if "r" in mode and "+" not in mode:
        place = locate(name) if is_used() else None
        return name if place is None else _spelt(name, place, place.real)
    if (place := locate(name, follow="x" not in mode)) is None:
        return name
    try:
        return _spelt(name, place, changes.to_write(place, keeps="w" not in mode, is_new="x" in mode))
    except OSError as error:
        _name(error, name)
        raise


def _spelt(name: Any, place: Place, real: str) -> Any:
    if place.is_direct and real == place.path:
        return name
    real += "/" * os.fsdecode(name).endswith("/")
    return os.fsencode(real) if isinstance(os.fspath(name), bytes) else real


def _name(error: OSError, name: Any, second: Any = None) -> None:
    """By the paths that the script gave."""
    error.filename = name if isinstance(name, int) else os.fspath(name)
    if second is not None:
        error.filename2 = os.fspath(second)


def _to_read(place: Place) -> str:
    return place.real


def _to_make(place: Place) -> str:
    return changes.to_write(place, is_new=True)


def _at(choose: Callable[[Place], str], follow: bool = True) -> Callable[..., Any]:
    """For a function whose first argument is a path, in place of which it gets the chosen one."""

    def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not args and "path" in kwargs:
            args = (kwargs.pop("path"),)
        if not args or (choose is _to_read and not is_used()):
            return original(*args, **kwargs)
        try:
            place = locate(args[0], kwargs.get("dir_fd"), follow and kwargs.get("follow_symlinks", True))
            return original(_spelt(args[0], place, choose(place)) if place else args[0], *args[1:], **kwargs)
        except OSError as error:
            _name(error, args[0])
            raise

    return call


def _open(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("opener") or not isinstance(mode, str):  # an opener comes to `os.open`
        return original(file, mode, *args, **kwargs)
    real = path_for(file, mode)
    try:
        opened = original(real, mode, *args, **kwargs)
    except OSError as error:
        if real is not file:
            _name(error, file)
        raise
    if real is not file:
        buffered = getattr(opened, "buffer", opened)
        getattr(buffered, "raw", buffered).name = os.fspath(file)
    return opened


def _open_descriptor(original: Any, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
    is_new = bool(flags & os.O_CREAT and flags & os.O_EXCL)

    def to_write(place: Place) -> str:
        if place.kind == stat.S_IFDIR and not is_new:  # a file with no name, or an error
            return place.real
        return changes.to_write(place, keeps=not flags & os.O_TRUNC, is_new=is_new)

    call = _at(to_write if flags & _WRITING else _to_read, follow=not (is_new or flags & os.O_NOFOLLOW))
    return call(original, path, flags, *args, **kwargs)


def _removing(*, is_folder: bool) -> Callable[..., None]:
    def call(original: Any, path: Any, *, dir_fd: int | None = None) -> Any:
        place = locate(path, dir_fd, follow=False)
        if place is None or (place.is_own and place.is_direct):
            return original(path, dir_fd=dir_fd)
        try:
            return changes.remove(place, is_folder=is_folder)
        except OSError as error:
            _name(error, path)
            raise

    return call


def _rename(original: Any, src: Any, dst: Any, **folders: Any) -> Any:
    source = locate(src, folders.get("src_dir_fd"), follow=False)
    target = locate(dst, folders.get("dst_dir_fd"), follow=False)
    if source is None or target is None or all(place.is_own and place.is_direct for place in (source, target)):
        return original(src, dst, **folders)
    try:
        return changes.rename(source, target)
    except OSError as error:
        _name(error, src, dst)
        raise


def _link(original: Any, src: Any, dst: Any, **options: Any) -> Any:
    """A link to one of the disk's files would be a way to write to it, so it goes to a copy."""
    source, target = locate(src, options.get("src_dir_fd")), locate(dst, options.get("dst_dir_fd"), follow=False)
    if source is None or target is None:
        return original(src, dst, **options)
    try:
        return changes.link(changes.to_describe(source), _to_make(target))
    except OSError as error:
        _name(error, src, dst)
        raise


def _symlink(original: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    return _at(_to_make, follow=False)(lambda path, **_: original(src, path, *args, **kwargs), dst, **kwargs)


def _folder(path: Any) -> Place | None:
    """None if the system's own listing is right."""
    if not is_used():
        return None
    place = locate(path_of_descriptor(path) if isinstance(path, int) else "." if path is None else path)
    return None if place is None or (place.is_direct and place.is_as_on_disk) else place


def _listdir(original: Any, path: Any = None) -> Any:
    if (place := _folder(path)) is None:
        return original(path)
    given = "" if path is None or isinstance(path, int) else os.fspath(path)
    try:
        if place.real == place.path:
            original(place.real)  # for whoever notes what the run read
        return [os.fsencode(name) if isinstance(given, bytes) else name for name in place.names()]
    except OSError as error:
        _name(error, given)
        raise


def _scandir(original: Any, path: Any = None) -> Any:
    if (place := _folder(path)) is None:
        return original(path)
    given: Any = "." if path is None else "" if isinstance(path, int) else os.fspath(path)
    return _Entries(iter([_Entry(place.path, name, os.path.join(given, name)) for name in os.listdir(path)]))


class _Entries:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __iter__(self) -> _Entries:
        return self

    __enter__ = __iter__

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


class _Entry:
    """As `os.DirEntry`, of which Python lets nobody make one."""

    def __init__(self, folder: str, name: Any, path: Any) -> None:
        self.name, self.path, self._whole = name, path, f"{folder}/{os.fsdecode(name)}"

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._whole) and (follow_symlinks or not self.is_symlink())

    def is_symlink(self) -> bool:
        return os.path.islink(self._whole)

    def is_junction(self) -> bool:
        return False
