"""A recording's zip, opened as a stranger's: its names are checked and its sizes limited. It runs on Python 3.8."""

from __future__ import annotations

import contextlib
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from orchestrator.errors import InputError
from orchestrator.files import FORMAT, write_failure
from orchestrator.redaction import is_secret_name

SUFFIX = ".orch"
MANIFEST = "recording.json"
_PART = r"\w[\w.-]{0,127}"
# A run's own files, and those that it sends on. Nothing else is ever written to disk.
_MEMBER = re.compile(rf"runs/([\w-]{{1,64}})/({_PART}\.jsonl|log\.txt|files(?:/{_PART}){{1,4}}\.safetensors)", re.ASCII)
_NUMERICAL = re.compile(
    r"(OMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|ATEN|CUBLAS|CUDNN|(PY)?TORCH(?!ELASTIC))\w*"
    r"|NVIDIA_TF32_OVERRIDE|CUDA_LAUNCH_BLOCKING|NCCL_(ALGO|PROTO)|PYTHONHASHSEED"
)
_MOST_MEMBERS = 200_000
_MOST_BYTES = 8 * 2**30  # a three-day job with steps of 10 ms takes about half
_MOST_TEXT = 32 * 2**20  # of the manifest, a source file or one line
_MOST_SHRINKING = 200  # times; real traces shrink to a tenth at best
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError, ValueError)


def is_recording(path: str | Path) -> bool:
    """By its name, or else by its content, as when it was renamed to .zip so that it could be posted."""
    if Path(path).suffix == SUFFIX:
        return not Path(path).is_dir()
    with contextlib.suppress(OSError, *_UNREADABLE):
        if Path(path).is_file():
            with zipfile.ZipFile(path) as archive:
                return any(name.endswith((MANIFEST, SUFFIX)) for name in archive.namelist())
    return False


def numerical_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """The only ones that a recording holds, and that are taken from one: settings of torch and its libraries."""
    return {
        name: value
        for name, value in sorted(variables.items())
        if _NUMERICAL.fullmatch(name) and re.fullmatch(r"[\w.,:;=+-]{0,100}", value) and not is_secret_name(name)
    }


def damaged(path: Path, why: object) -> InputError:
    return InputError(f"{path} is damaged, or is no recording: {why}. Copy it again as a binary file, or record anew.")


class RecordingFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as archive:
            members = archive.infolist()
            size, packed = sum(member.file_size for member in members), path.stat().st_size
            if len(members) > _MOST_MEMBERS or size > min(_MOST_BYTES, max(_MOST_TEXT, _MOST_SHRINKING * packed)):
                raise InputError(
                    f"{path} would unpack to {size:,} bytes in {len(members):,} files, which is over the limit for a "
                    "recording of its size. Record fewer --steps."
                )
            for member in members:
                if member.filename.startswith("/") or ".." in re.split(r"[/\\]", member.filename):
                    raise damaged(path, f"it names the file {member.filename[:80]!r}, which lies outside it")
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack unbounded
                    raise damaged(path, "it was packed again in a way that orch doesn't read")
            names = [member.filename for member in members]
            if MANIFEST not in names and (inner := next((n for n in names if n.endswith((MANIFEST, SUFFIX))), None)):
                fix = (
                    "Unpack it, and give that file" if inner.endswith(SUFFIX) else "Ask for the file as it was written"
                )
                raise InputError(f"{path} is a recording that was packed again: it holds {inner[:80]!r}. {fix}.")
            self.checksums = [(member.filename, member.CRC, member.file_size) for member in members]
        self.manifest = self._manifest()
        self._lines = self._listed_traces()
        if missing := next(iter(sorted(self._lines.keys() - set(names))), None):
            raise damaged(path, f"it lacks {missing[:80]!r}")

    def _listed_traces(self) -> dict[str, int]:
        """The least number of lines in each."""
        try:
            if (counted := self.manifest.get("lines")) is not None:
                return {name: int(count) for name, count in counted.items()}
            # An older recording doesn't list them. A run that left any other trace has its main one too.
            names = filter(None, (_MEMBER.fullmatch(name) for name, _, _ in self.checksums))
            runs = {
                name[1] for name in names if name[2].startswith(("close.", "lines.")) and not self.manifest.get("rank")
            }
        except (AttributeError, TypeError, ValueError, OverflowError) as error:
            raise damaged(self.path, "its list of traces can't be read") from error
        return {f"runs/{run}/trace.jsonl": 1 for run in runs}

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except _UNREADABLE as error:
            raise damaged(self.path, error) from error
        except OSError as error:
            raise InputError(f"Can't read {self.path}: {error.strerror or error}. Check the path.") from error

    def _manifest(self) -> dict[str, Any]:
        found = self.texts(lambda name: name == MANIFEST)
        try:
            manifest = json.loads(found[MANIFEST])
            version = manifest["format"]
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise damaged(self.path, f"it has no {MANIFEST} that gives a format") from error
        if not isinstance(version, int) or version > FORMAT:
            raise InputError(f"{self.path} has format {version!r}, and this orch reads up to {FORMAT}. Upgrade orch.")
        return dict(manifest)

    def texts(self, wanted: Callable[[str], bool]) -> dict[str, str]:
        with self._opened() as archive:
            members = [member for member in archive.infolist() if wanted(member.filename)]
            if sum(member.file_size for member in members) > _MOST_TEXT:
                raise damaged(self.path, f"{members[0].filename[:80]!r} is too large")
            return {member.filename: archive.read(member).decode(errors="replace") for member in members}

    def unpack(self, place: Callable[[str, str], Path | None]) -> None:
        """`place` takes a run's name and one of its files', and says where that goes, if anywhere."""
        with self._opened() as archive:
            for member in archive.infolist():
                parts = _MEMBER.fullmatch(member.filename)
                if parts and (target := place(parts[1], parts[2])):
                    with archive.open(member) as source:
                        lines, is_ended = self._copy(source, target)
                    if target.suffix == ".jsonl" and (not is_ended or lines < self._lines.get(member.filename, 0)):
                        raise damaged(self.path, f"{member.filename} is cut short")

    def _copy(self, source: Any, target: Path) -> tuple[int, bool]:
        """Gives the number of lines, and whether the last one is whole."""
        since_line, lines, is_ended = 0, 0, True
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                while piece := source.read(2**20):
                    since_line = 0 if b"\n" in piece else since_line + len(piece)
                    if since_line > _MOST_TEXT and target.suffix == ".jsonl":
                        raise damaged(self.path, f"a line of {target.name} is too long")
                    file.write(piece)
                    lines, is_ended = lines + piece.count(b"\n"), piece.endswith(b"\n")
        except OSError as error:
            raise write_failure(target, error) from error
        return lines, is_ended
