"""The disk as one run sees it: its own writes above everybody's files, less those that it removed.

All of the state is on disk, so the run's processes share it, and it outlasts a kill. This package calls `posix`
itself, since it replaces the functions of `os`.
"""

from __future__ import annotations

import os
import posix
import stat
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator


def variable(name: str) -> str:
    """Past `os.environ`, or it would count as one that the script read."""
    return os.fsdecode(posix.environ.get(name.encode(), b""))


FOLDER = os.path.realpath(variable("ORCH_PROBE_OVERLAY"))
FILES = os.path.realpath(f"{FOLDER}/files")  # a written file lies here, under its whole path
MARKS = f"{FOLDER}/marks"  # exists once the run's view differs from the disk
TEMPORARY = {os.path.realpath(each) for each in (variable("TMPDIR") or "/tmp", "/tmp", "/var/tmp", "/dev/shm")}
_OWN = {FOLDER, os.path.realpath(os.path.dirname(variable("ORCH_PROBE_FOLDER")))}
_OTHER_RUNS = None if FILES.startswith(FOLDER) else os.path.dirname(FILES)  # where `files` links to a folder that stays
_MOST_LINKS = 40
_is_used = bool(_OTHER_RUNS)


class Place:
    """A path with no link in it. `above` is the status of the run's own entry there, and `below` of the disk's."""

    __slots__ = ("above", "below", "is_direct", "is_hidden", "is_own", "parent", "path")

    def __init__(self, parent: Place | None, name: str) -> None:
        self.parent: Place = parent or self
        self.path: str = f"{parent.path}/{name}" if parent else ""
        self.is_direct = True  # whether the system would come to this path too, from what the script gave
        self.above: os.stat_result | None = status_of(FILES + self.path) if not parent or parent.above else None
        self.is_hidden: bool = parent is not None and (
            parent.is_hidden or self.path == _OTHER_RUNS or bool(parent.above and is_marked("gone", self.path))
        )
        is_there = not self.is_hidden and (not parent or parent.below)
        self.below: os.stat_result | None = status_of(self.path or "/") if is_there else None
        self.is_own: bool = parent is not None and (
            parent.is_own or self.path in _OWN or (parent.path in TEMPORARY and is_marked("temporary", self.path))
        )

    @property
    def kind(self) -> int:
        """0 if nothing is there."""
        status = self.above or self.below
        return stat.S_IFMT(status.st_mode) if status else 0

    @property
    def real(self) -> str:
        """Where to read it. A folder that both have is the disk's."""
        return FILES + self.path if self.is_private else self.path or "/"

    @property
    def is_private(self) -> bool:
        if self.below:
            return bool(self.above) and not (stat.S_ISDIR(self.below.st_mode) and self.kind == stat.S_IFDIR)
        return bool(self.above) or self.is_hidden or self.parent.is_private

    @property
    def is_as_on_disk(self) -> bool:
        return not (self.above or self.is_hidden or (_OTHER_RUNS and os.path.dirname(_OTHER_RUNS) == self.path))

    def names(self) -> list[str]:
        below = posix.listdir(self.real)
        if self.is_private:
            return below
        there = [name for name in below if f"{self.path}/{name}" != _OTHER_RUNS]
        if not self.above:
            return there
        there = [name for name in there if not is_marked("gone", f"{self.path}/{name}")]
        return list(dict.fromkeys([*there, *posix.listdir(FILES + self.path)]))


def is_used() -> bool:
    global _is_used
    _is_used = _is_used or posix.access(MARKS, os.F_OK)
    return _is_used


def locate(name: Any, dir_fd: int | None = None, follow: bool = True) -> Place | None:
    """None for what is no place on a disk, such as a device or an open file."""
    if isinstance(name, int):
        return None
    try:
        given = os.fsdecode(name)
        start = "" if given.startswith("/") else posix.getcwd() if dir_fd is None else path_of_descriptor(dir_fd)
    except (TypeError, OSError):
        return None
    if not given or "\0" in given:
        return None
    pending, is_direct = f"{start}/{given}".split("/")[::-1], True
    place = root = Place(None, "")
    links = 0
    while pending:
        part = pending.pop()
        if part == ".." and place.kind == stat.S_IFDIR:
            place, is_direct = place.parent, is_direct and bool(place.below)
        elif part not in ("", "."):
            if (place is root and part in ("proc", "sys")) or (place.path == "/dev" and part != "shm"):
                return None
            place = Place(place, part)
            if place.path == FILES:  # the script may learn a file's real path, as from a library
                place, is_direct = root, False
            elif place.kind == stat.S_IFLNK and (follow or pending):
                if (links := links + 1) > _MOST_LINKS:
                    raise os_error("ELOOP", given)
                target = posix.readlink(place.real)
                is_direct = is_direct and not place.above
                pending += target.split("/")[::-1]
                place = root if target.startswith("/") else place.parent
    place.is_direct = is_direct
    return place


def as_seen(path: str) -> str:
    return path[len(FILES) :] or "/" if f"{path}/".startswith(f"{FILES}/") else path


def path_of_descriptor(descriptor: int) -> str:
    if sys.platform != "darwin":
        return posix.readlink(f"/proc/self/fd/{descriptor}")
    import fcntl

    return os.fsdecode(fcntl.fcntl(descriptor, getattr(fcntl, "F_GETPATH", 50), bytes(1024)).rstrip(b"\0"))


def written(folder: str = "") -> Iterator[str]:
    """The files that the run has written, by the paths that it gave."""
    try:
        entries = list(posix.scandir(FILES + folder))
    except OSError:
        return
    for entry in entries:
        path = f"{folder}/{entry.name}"
        yield from written(path) if entry.is_dir(follow_symlinks=False) else [path]


def status_of(path: str) -> os.stat_result | None:
    try:
        return posix.lstat(path)
    except OSError:
        return None


def make_folders(path: str) -> None:
    if not status_of(path or "/"):
        make_folders(os.path.dirname(path))
        try:
            posix.mkdir(path)
        except FileExistsError:
            return


def is_marked(kind: str, path: str) -> bool:
    return posix.access(_mark(kind, path), os.F_OK)


def mark(kind: str, path: str) -> None:
    make_folders(_mark(kind, path))


def _mark(kind: str, path: str) -> str:
    """The path's own names lie in folders called `in`, so that none can be taken for a mark."""
    return f"{MARKS}{path.replace('/', '/in/')}/{kind}"


def is_error(error: OSError, *names: str) -> bool:
    return any(error.errno == os_error(name).errno for name in names)


def os_error(name: str, *paths: str) -> OSError:
    import errno  # late, since the probe loads nothing before the script does

    number = getattr(errno, name)
    return OSError(number, os.strerror(number), *paths)
