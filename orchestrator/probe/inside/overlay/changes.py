"""Writes, removes and renames, in a way that leaves everybody's files as they are."""

from __future__ import annotations

import os
import posix
import stat

from .places import FILES, MARKS, Place, is_error, make_folders, mark, os_error, status_of
from .sharing import is_shared

_CHUNK = 2**20


def to_write(place: Place, *, keeps: bool = True, is_new: bool = False) -> str:
    """The path to write to. With `keeps`, it holds what the place held. With `is_new`, nothing may be there."""
    if is_new and place.kind:
        raise os_error("EEXIST")
    if _is_real(place):
        return place.path
    if not place.above:
        _require_writable(place if place.below else place.parent)
        _copy_up(place, keeps)
    return FILES + place.path


def to_describe(place: Place) -> str:
    """The path whose mode, owner or times to change."""
    if not place.kind:
        return place.real
    if _is_real(place):
        return place.path
    _copy_up(place)
    return FILES + place.path


def remove(place: Place, *, is_folder: bool) -> None:
    erase = posix.rmdir if is_folder else posix.unlink
    if not place.kind or _is_real(place):
        return erase(place.real)
    if is_folder != (place.kind == stat.S_IFDIR):
        raise os_error("ENOTDIR" if is_folder else "EISDIR")
    if is_folder and place.names():
        raise os_error("ENOTEMPTY")
    _require_writable(place.parent)
    _hide(place)
    return erase(FILES + place.path) if place.above else None


def rename(source: Place, target: Place) -> None:
    for folder in (source.parent, target.parent):
        _require_there(folder, is_folder=True)
    _require_there(source)
    if source.path == target.path:
        return
    if target.path.startswith(f"{source.path}/"):
        raise os_error("EINVAL")
    if target.kind and (target.kind == stat.S_IFDIR) != (source.kind == stat.S_IFDIR):
        raise os_error("EISDIR" if target.kind == stat.S_IFDIR else "ENOTDIR")
    if target.kind == stat.S_IFDIR and target.names():
        raise os_error("ENOTEMPTY")
    from_disk, to_disk = _is_real(source), _is_real(target)
    if not to_disk:
        _require_writable(target.parent)
        _make_room(target)
    if not from_disk:
        _require_writable(source.parent)
        _copy_tree_up(source)
    _move(source.path if from_disk else FILES + source.path, target.path if to_disk else FILES + target.path)
    if not from_disk:
        _hide(source)
    if not to_disk:
        _hide(target)


def link(source: str, target: str) -> None:
    try:
        posix.link(source, target)
    except OSError as error:
        if not is_error(error, "EXDEV"):
            raise
        _copy(source, target)


def _is_real(place: Place) -> bool:
    if place.is_own:
        return True
    if place.above or place.is_hidden or place.parent.kind != stat.S_IFDIR or not is_shared(place):
        return False
    make_folders(place.parent.path)
    return True


def _require_there(place: Place, *, is_folder: bool = False) -> None:
    if not place.kind:
        _require_there(place.parent, is_folder=True)
        raise os_error("ENOENT")
    if is_folder and place.kind != stat.S_IFDIR:
        raise os_error("ENOTDIR")


def _require_writable(place: Place) -> None:
    """What the script couldn't do without orch, it can't do now."""
    _require_there(place)
    if not posix.access(place.real, os.W_OK):
        raise os_error("EROFS" if posix.statvfs(place.real).f_flag & os.ST_RDONLY else "EACCES")


def _make_room(place: Place) -> None:
    _require_there(place.parent, is_folder=True)
    make_folders(MARKS)
    make_folders(FILES + place.parent.path)


def _hide(place: Place) -> None:
    if place.below:
        _make_room(place)
        mark("gone", place.path)


def _copy_up(place: Place, keeps: bool = True) -> None:
    _make_room(place)
    if place.kind == stat.S_IFDIR:
        make_folders(FILES + place.path)
    elif place.below and not place.above:
        import contextlib
        import fcntl

        lock = posix.open(f"{MARKS}/lock", os.O_WRONLY | os.O_CREAT)
        try:
            with contextlib.suppress(OSError):  # a file system without locks
                fcntl.flock(lock, fcntl.LOCK_EX)  # another rank may be quicker, and write to its copy at once
            if not status_of(FILES + place.path):
                _copy(place.path, partial := _beside(f"{MARKS}/"), keeps)
                _move(partial, FILES + place.path)
        finally:
            posix.close(lock)


def _copy_tree_up(place: Place) -> None:
    if place.below:
        _copy_up(place)
        for name in place.names() if place.kind == stat.S_IFDIR else ():
            _copy_tree_up(Place(place, name))


def _move(source: str, target: str) -> None:
    """The run's folder may be on another device than the one that the script stays on."""
    try:
        posix.rename(source, target)
    except OSError as error:
        if not is_error(error, "EXDEV"):
            raise
        partial = _beside(target)
        _copy(source, partial)
        posix.rename(partial, target)
        _delete(source)


def _beside(path: str) -> str:
    return f"{os.path.dirname(path)}/.orch-{os.urandom(8).hex()}"


def _copy(source: str, target: str, keeps: bool = True) -> None:
    status = posix.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        return posix.symlink(posix.readlink(source), target)
    if stat.S_ISDIR(status.st_mode):
        posix.mkdir(target)
        for name in posix.listdir(source):
            _copy(f"{source}/{name}", f"{target}/{name}")
    else:
        with open(posix.open(target, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as copy:
            if keeps and stat.S_ISREG(status.st_mode):
                with open(posix.open(source, os.O_RDONLY), "rb") as original:
                    copy.writelines(iter(lambda: original.read(_CHUNK), b""))
    posix.chmod(target, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
    return posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _delete(path: str) -> None:
    if not stat.S_ISDIR(posix.lstat(path).st_mode):
        return posix.unlink(path)
    for name in posix.listdir(path):
        _delete(f"{path}/{name}")
    return posix.rmdir(path)
