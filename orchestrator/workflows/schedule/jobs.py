"""What a scheduler must run, whichever it is."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.files import digest, home_folder
from orchestrator.redaction import is_secret_name, redact

# Schedulers start with next to no variables. These decide which Python runs, where packages come from and where
# results go, so a scheduled night gets them as they are now.
_CARRIED = re.compile(
    r"PATH|PYTHONPATH|VIRTUAL_ENV|CONDA_PREFIX|PYENV_(ROOT|VERSION)|(DY)?LD_LIBRARY_PATH|CUDA_(HOME|VISIBLE_DEVICES)"
    r"|CONDA_(EXE|ROOT)|CONDARC|MAMBA_ROOT_PREFIX"
    r"|XDG_(CACHE|CONFIG)_HOME|CONTAINERS_CONF|DOCKER_HOST|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE"
    r"|(ORCH|PIP|UV|RAY_AUTH|MLFLOW_TRACKING)_\w+|RAY_ADDRESS|(HTTPS?|NO)_PROXY|(https?|no)_proxy"
)
_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")


@dataclass(frozen=True, kw_only=True)
class ScheduledJob:
    name: str  # the same for the same matrices, so that installing again replaces it
    hour: int
    minute: int
    matrices: tuple[Path, ...]
    flags: tuple[str, ...]  # further words for `orch nightly`
    folder: Path
    store: Path
    variables: dict[str, str]
    withheld: tuple[str, ...] = ()  # variables that hold secrets

    @property
    def command(self) -> list[str]:
        script = Path(sys.executable).with_name("orch")
        program = [str(script)] if script.is_file() else [sys.executable, "-m", "orchestrator"]
        return [*program, "nightly", *map(str, self.matrices), *self.flags]

    @property
    def log(self) -> Path:
        return self.store / "logs" / f"{self.name}.log"


def job_name(matrices: Sequence[Path]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", min(matrices).stem.lower()).strip("-")[:24]
    return "-".join(filter(None, ["orch", stem, digest(sorted(map(str, matrices)), 6)]))


def make_job(paths: Sequence[Path], at: str, flags: Sequence[str]) -> ScheduledJob:
    if not (time := _TIME.fullmatch(at.strip())):
        raise InputError(f"--at {at}: write the time as HH:MM on a 24-hour clock, as in --at 02:00.")
    matrices = tuple(dict.fromkeys(path.resolve() for path in paths))
    folder, store = Path.cwd(), home_folder()
    for word in map(str, [*matrices, *flags, folder, store]):
        if not word.isprintable():
            raise InputError(f"{word!r} holds a control character, which a scheduler's file can't. Rename it.")
    for word in flags:
        if _is_secret(word.partition("=")[0], word):
            raise InputError("A flag holds a secret, which would stand in the scheduler's file. Use --env-file for it.")
    carried = {name: value for name, value in os.environ.items() if _CARRIED.fullmatch(name)}
    withheld = [name for name, value in carried.items() if _is_secret(name, value) or not value.isprintable()]
    return ScheduledJob(
        name=job_name(matrices),
        hour=int(time[1]),
        minute=int(time[2]),
        matrices=matrices,
        flags=tuple(flags),
        folder=folder,
        store=store,
        variables=_for_later({name: value for name, value in carried.items() if name not in withheld}, store),
        withheld=tuple(sorted(withheld)),
    )


def _is_secret(name: str, value: str) -> bool:
    return is_secret_name(name) or redact(value) != value


def _for_later(variables: Mapping[str, str], store: Path) -> dict[str, str]:
    folders = [*variables.get("PATH", "").split(os.pathsep), str(Path(sys.executable).parent), "/usr/bin", "/bin"]
    path = os.pathsep.join(dict.fromkeys(os.path.abspath(folder) for folder in folders if os.path.isdir(folder)))
    return dict(sorted({**variables, "PATH": path, "ORCH_HOME": str(store)}.items()))


def call(*words: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    """Runs one of the scheduler's own programs. One that is missing fails like one that refuses."""
    try:
        return subprocess.run(words, input=given, capture_output=True, timeout=60, env={**os.environ, "LC_ALL": "C"})
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(words, 127, b"", str(error).encode())


def require(done: subprocess.CompletedProcess[bytes], consequence: str) -> None:
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"status {done.returncode}"
        raise OrchError(f"`{' '.join(done.args)}` failed ({said}). {consequence}")


def delete(paths: Sequence[Path]) -> bool:
    """Whether there was anything to delete."""
    present = [path for path in paths if path.exists()]
    try:
        for path in present:
            path.unlink()
    except OSError as error:
        raise OrchError(f"Can't delete {error.filename}: {error.strerror}. Fix its folder's permissions.") from error
    return bool(present)
