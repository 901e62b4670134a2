"""The record of each night, one folder a matrix. Records are small, and outlive the sweeps that they came from."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.errors import InputError, OrchError, suggestion
from orchestrator.files import DamagedFile, read_json, write_failure, write_json
from orchestrator.records.nights import Night
from orchestrator.store.baselines import file_stem, pack, read_baseline, read_packed
from orchestrator.store.encoding import decode
from orchestrator.store.sweeps import Store

_ID = "%Y%m%d-%H%M%S"
_ID_PATTERN = f"{'[0-9]' * 8}-{'[0-9]' * 6}"


def dashboard_path(store: Store) -> Path:
    return store.folder / "nightly.html"


def _newest_first(folder: Path) -> Iterator[Night]:
    """A record that can't be read is left out, so that it spoils no later night."""
    for path in sorted(folder.glob(f"{_ID_PATTERN}.json"), reverse=True):
        with suppress(DamagedFile, InputError):
            yield _read(path)


def _read(path: Path) -> Night:
    return decode(Night, read_packed(path, "a night's record"), path)


def _folders(store: Store) -> list[Path]:
    return sorted(store.folder.glob("nights/*/"))


def last_nights(store: Store) -> list[Night]:
    """The latest of each matrix, oldest first."""
    found = (night for folder in _folders(store) for night in islice(_newest_first(folder), 1))
    nights = sorted(found, key=lambda night: night.id)
    latest = {night.source: night for night in nights}
    # A file that couldn't be read went by its file's name, until it was fixed and gave its own.
    return [night for night in nights if night.configurations or not night.source or latest[night.source] is night]


def sweeps_to_keep(store: Store, nights: int) -> set[str]:
    """The sweeps of each matrix's last `nights` nights, their searches, and those that baselines came from.

    Baselines and the nights' records lie outside the sweep folders, and hold all that a later night needs.
    """
    kept: list[Night] = []
    for folder in _folders(store):
        kept += islice(_newest_first(folder), nights)
        with suppress(DamagedFile, InputError):
            baseline = read_baseline(store.folder / "baselines" / f"{folder.name}.json")
            sources = {configuration.night for configuration in baseline.configurations}
            kept += [night for night in _newest_first(folder) if night.id in sources]
    named = [sweep for night in kept for sweep in (night.sweep, *(cause.sweep for cause in night.causes))]
    return {sweep for sweep in named if sweep}


class Nights:
    def __init__(self, store: Store, matrix: str) -> None:
        self.matrix = matrix
        self.folder = store.folder / "nights" / file_stem(matrix)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is the kernel's, which frees it when its holder dies, however it dies."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / "lock").acquire(timeout=0)
        except Timeout:
            raise OrchError(f"Another night of {self.matrix} is still running. Try again when it has ended.") from None
        except OSError as error:
            raise write_failure(self.folder, error) from error
        with held:
            yield

    def new_id(self, started: datetime) -> str:
        """Later than every stored one, even if the clock was set back."""
        moment = started.astimezone(UTC).replace(tzinfo=None)
        if last := max((path.stem for path in self.folder.glob(f"{_ID_PATTERN}.json")), default=None):
            with suppress(ValueError):
                moment = max(moment, datetime.strptime(last, _ID) + timedelta(seconds=1))
        return moment.strftime(_ID)

    def save(self, night: Night) -> None:
        write_json(self.folder / f"{night.id}.json", pack(night))

    def latest(self, count: int) -> list[Night]:
        """Newest first."""
        return list(islice(_newest_first(self.folder), count))

    def find(self, night_id: str) -> Night:
        """By its id, or the start of it: a date gives that day's last night."""
        paths = {path.stem: path for path in self.folder.glob(f"{_ID_PATTERN}.json")}
        wanted = night_id.replace("-", "")
        if matches := [stem for stem in paths if stem.replace("-", "").startswith(wanted)]:
            return _read(paths[max(matches)])
        raise InputError(f"{self.matrix} has no night '{night_id}' in {self.folder}.{suggestion(night_id, paths)}")

    def announced(self) -> str | None:
        """What the webhook last delivered."""
        try:
            return str(read_json(self.folder / "announced.json").get("state"))
        except (FileNotFoundError, DamagedFile):
            return None

    def mark_announced(self, state: str) -> None:
        write_json(self.folder / "announced.json", {"state": state})
