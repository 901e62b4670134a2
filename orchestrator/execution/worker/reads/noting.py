"""From the probe's notes on a finished cell to the states of all that it read."""

import os
import re
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from orchestrator.execution.commands import PYTHON
from orchestrator.execution.workdir.inputs import WHOLE_BYTES, WHOLE_FILES, path_on_node
from orchestrator.execution.worker.reads.named_paths import named_paths
from orchestrator.execution.worker.reads.states import NATIVE, States, files_in, is_relevant
from orchestrator.execution.worker.scratch import Scratch
from orchestrator.files import cache_folder
from orchestrator.probe.inside.process.reads import NOTES_SUFFIX
from orchestrator.records.reads import UNSETTLED, Kind, Reads, entry
from orchestrator.records.tasks import CellTask
from orchestrator.redaction import MASK, is_secret_name, redact

_MOST_FILES = 2000  # any more are known by their folders
# Nothing of the user's is in these, or it is filed under a hash of what it was made from.
_NO_INPUT = re.compile(
    r"^/(proc|sys|dev(?!/shm/))(/|$)|\.lock$|/(torchinductor_[^/]*|torch_extensions|\.triton|\.nv)(/|$)"
)


def notes_file(scratch: Scratch) -> Path:
    return Path(f"{scratch.traces}{NOTES_SUFFIX}")


class Noting:
    def __init__(self, task: CellTask, scratch: Scratch, outer: Mapping[str, str], key: bytes) -> None:
        self._task, self._scratch, self._started = task, scratch, time.time()
        self._variables = {**outer, **task.settings.env}
        self._states = States(key, outer)
        self._secrets = States(key, task.settings.env)
        self._notes: dict[str, dict[str, float]] = defaultdict(dict)  # the first time of each name, by kind
        self._real = lru_cache(maxsize=None)(os.path.realpath)
        notes_file(scratch).touch()

    def finish(self, node: str, command: Sequence[str], secrets: list[str]) -> Reads:
        for note in os.fsdecode(notes_file(self._scratch).read_bytes()).split("\0")[:-1]:
            with suppress(ValueError):
                kind, when, name = note.split(" ", 2)
                self._notes[kind].setdefault(name, float(when))
        self._covered = tuple(f"{self._real(str(folder))}/" for folder in self._known_otherwise())
        variables = dict(self._variable_states(command))
        values = [self._variables.get(name, "") for name in self._notes["setting"]]
        states = dict(self._path_states([*command, *self._notes["started"], *values])) | dict(self._module_states())
        private = {value: f"${{{name}}}" for name, value in self._variables.items() if value in secrets}
        shown = {redact(_replaced(name, private), secrets): state for name, state in states.items()}
        unknown = [*self._notes["unknown"], *("a path that it read holds a secret" for name in shown if MASK in name)]
        return Reads(node=node, key=self._states.key_name, states=variables | shown, unknown=next(iter(unknown), ""))

    def _known_otherwise(self) -> Iterator[Path | str]:
        """What the cell's identity covers: its own folders, what orch built or fetched, and inputs of no great size."""
        yield from (self._scratch.root, cache_folder())
        for path in (path_on_node(item) for item in self._task.inputs if item.location):
            with suppress(OSError):
                found = files_in(path, deep=True) if os.path.isdir(path) else [(path, os.stat(path))]
                sizes = [status.st_size for _, status in islice(found, WHOLE_FILES + 1) if status]
                if len(sizes) < WHOLE_FILES // 2 and sum(sizes) <= WHOLE_BYTES:
                    yield path

    def _variable_states(self, command: Sequence[str]) -> Iterator[tuple[str, str]]:
        programs = [command[0], *self._notes["started"]]
        is_seen = len(self._notes["python"]) >= len(programs) and all(map(self._is_python, programs))
        starts = {NATIVE, *self._notes["variables"]} if is_seen else {""}
        names = {name for name in self._notes["setting"] if is_relevant(name, is_asked_for=True)}
        names.update(filter(is_relevant, self._notes["variable"]), *map(self._states.variables_from, starts))
        given = self._task.settings.env
        entries = [entry("variable", name) for name in sorted(names) if name not in given]
        for each in [*entries, *(entry("variables", start) for start in sorted(starts))]:
            yield each, self._states.of(each)[0]
        for name in given:
            if is_secret_name(name) and f"env.{name}" not in self._task.cell.axes and (name in names or "" in starts):
                yield entry("secret", name), self._secrets.of(entry("secret", name))[0]

    def _is_python(self, command: str) -> bool:
        program = command if os.path.exists(command) else command.partition(" ")[0]
        if PYTHON.fullmatch(os.path.basename(program)) or program == "torchrun":
            return True
        found = shutil.which(program, path=self._variables.get("PATH")) if "/" not in program else None
        with suppress(OSError), open(found or self._scratch.copy / program, "rb") as file:
            return bool(re.match(rb"#!.*python", file.readline(1024)))
        return False

    def _module_states(self) -> Iterator[tuple[str, str]]:
        sought = defaultdict(list)
        for folder, _, name in (path.rpartition("/") for path in self._notes["imported"]):
            sought[self._outside(folder)].append(name)
        for outside, names in sought.items():
            if outside:
                each = entry("modules", f"{outside}/{' '.join(sorted(names))}")
                yield each, self._states.of(each)[0]

    def _path_states(self, words: list[str]) -> Iterator[tuple[str, str]]:
        notes = self._notes
        read = {path: when for path, when in notes["read"].items() if when < notes["replaced"].get(path, when + 1)}
        written = {**notes["made"], **notes["replaced"]}
        sought = {path: when for path, when in notes["sought"].items() if path not in written}
        wanted: dict[tuple[Kind, str], float] = {}
        for number, (path, when) in enumerate((sought | read).items()):
            if outside := self._outside(path, is_read=path in read):
                is_one_of_many = number > _MOST_FILES and os.path.isfile(outside)
                wanted.setdefault(("folder", os.path.dirname(outside)) if is_one_of_many else ("file", outside), when)
        for path, when in (notes["installed"] | notes["listed"]).items():
            if outside := self._outside(path):
                wanted.setdefault(("folder", outside), when)
        for (kind, path), when in wanted.items():
            state, changed = self._states.of(entry(kind, path))
            is_unsettled = when < changed <= time.time() and not _was_first_compiled(path, changed)
            yield entry(kind, path), UNSETTLED if is_unsettled else state
        # A folder that it looked at, and in which Python read nothing, may have been read by native code.
        explained = _with_parents([*read, *notes["listed"], *notes["installed"], *notes["imported"]]) - read.keys()
        unseen = sorted(filter(os.path.isdir, set(map(os.path.normpath, sought | read)) - explained))
        outputs = _with_parents([*written, *self._kept_apart()])
        named = named_paths(words, list(read), str(self._scratch.copy), self._variables)
        for path in dict.fromkeys([*unseen, *named]):
            outside = self._outside(path)
            if not outside or self._real(path) in outputs or self._is_too_wide(outside):
                continue
            kind = "tree" if os.path.isdir(outside) else "file"
            if (kind, outside) not in wanted:
                state, changed = self._states.of(entry(kind, outside))
                if not self._started < changed <= time.time():  # or it is an output
                    yield entry(kind, outside), state

    def _kept_apart(self) -> Iterator[str]:
        """The files that it wrote outside its folder, by the paths that it gave."""
        files = str(self._scratch.written)
        return (path.removeprefix(files) for path, status in files_in(files, deep=True) if status)

    def _outside(self, path: str, *, is_read: bool = False) -> str | None:
        """The path to look at later, unless the cell's identity covers it."""
        folder, name = os.path.split(path)
        real = os.path.join(self._real(folder), name) if name not in ("", ".", "..") else self._real(path)
        if f"{real}/".startswith(self._covered):
            inside = os.path.relpath(real, self._scratch.copy)
            if is_read and inside in self._task.snapshot.not_code:
                return str(self._task.snapshot.workdir / inside)
            path = real = self._real(real)  # it may be a link
        elif path.startswith(self._covered):
            path = real
        if f"{real}/".startswith(self._covered) or _NO_INPUT.search(real):
            return None
        if self._task.placement.runtime == "container":  # anything else is in its image
            mounted = tuple(f"{self._real(path_on_node(item))}/" for item in self._task.inputs if item.location)
            return path if f"{real}/".startswith(mounted) else None
        return path

    def _is_too_wide(self, path: str) -> bool:
        """Such as /tmp or the home folder, in which something always changes."""
        busy = (self._scratch.root, self._task.snapshot.workdir, self._variables.get("HOME"), tempfile.gettempdir())
        return any(Path(self._real(str(each))).is_relative_to(self._real(path)) for each in (*busy, "/tmp", "/dev"))


def _was_first_compiled(path: str, changed: float) -> bool:
    """Whether a folder's last change was that Python made its `__pycache__`, just before the first file in that."""
    compiled = [status.st_mtime for _, status in files_in(f"{path}/__pycache__", deep=False) if status]
    return bool(compiled) and changed == os.stat(path).st_mtime and 0 <= min(compiled) - changed < 1


def _with_parents(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in map(os.path.normpath, paths):
        while path not in found:
            found.add(path)
            path = os.path.dirname(path)
    return found


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    for old in sorted(replacements, key=len, reverse=True):
        text = text.replace(old, replacements[old])
    return text
