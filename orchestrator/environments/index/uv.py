"""Runs uv with pip's settings and with nothing of the caller's Python."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

from orchestrator.environments.index.pip_settings import PipSettings
from orchestrator.environments.installed import canonical
from orchestrator.errors import OrchError
from orchestrator.files import cache_folder
from orchestrator.redaction import redact, secret_values

# These would send uv to another environment, or repeat a setting that PipSettings has already taken in.
_DROPPED = re.compile(
    r"PYTHON(PATH|HOME)|VIRTUAL_ENV|CONDA_PREFIX|RUST_LOG|UV_(PYTHON|SYSTEM_PYTHON|(NO_)?MANAGED_PYTHON|VENV_.*"
    r"|COMPILE_BYTECODE|REQUIRE_HASHES|INDEX_URL|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|TORCH_BACKEND)"
)
_FIXED = {"UV_PYTHON_DOWNLOADS": "never", "UV_NO_WRAP": "1", "UV_NO_PROGRESS": "1", "NO_COLOR": "1"}
_ONLY_GIT = {"UV_NO_GITHUB_FAST_PATH": "1"}  # or uv asks GitHub's API and its file server about a git dependency
_OLDEST_MACOS = "14.0"  # with --python-platform, even on a Mac, uv assumes one older than recent torch wheels need
_REASON_LENGTH = 1200
_SEARCHING = Lock()  # uv's search uses sysconfig, whose first call isn't safe in threads


class UvFailure(OrchError):
    """uv's reason, on one line and without credentials."""

    def __init__(self, output: str) -> None:
        self.unbuildable = set(map(canonical, re.findall(r"Failed to (?:download and )?build `([\w.-]+)", output)))
        self.unsatisfiable = "No solution found" in output
        explanation = " ".join(output[max(output.find("error:"), 0) :].split()).removeprefix("error: ")
        # Every word, as a package's name. One that merely looks like a name frees a version that then stays put.
        self.blamed = set(map(canonical, re.findall(r"\w(?:[\w.-]*\w)?", explanation.split("hint:")[0])))
        reason = re.sub(r"^No solution found when resolving dependencies:? (cause: )?", "", explanation)
        self.may_suit_another_python = bool(re.search(r"Python|wheels|[Ff]ailed to build", reason))
        half = _REASON_LENGTH // 2
        super().__init__(reason if len(reason) <= _REASON_LENGTH else f"{reason[:half]} [...] {reason[-half:]}")


@contextmanager
def exclusively(lock: Path) -> Iterator[int]:
    """Holds a lock that no crash leaves behind. A child that inherits the descriptor holds it until it ends too."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def run_uv(
    words: Sequence[str],
    settings: PipSettings,
    *,
    folder: Path,
    variables: Mapping[str, str] | None = None,
    stdin: str = "",
    holding: Sequence[int] = (),
) -> str:
    """uv's output. `folder` is where it runs, away from any project whose uv settings aren't meant for this."""
    variables = os.environ if variables is None else variables
    given = (
        {"MACOSX_DEPLOYMENT_TARGET": _OLDEST_MACOS}
        if any(word.startswith("--python-platform") for word in words)
        else {}
    )
    given |= {name: value for name, value in variables.items() if not _DROPPED.fullmatch(name)}
    given |= _FIXED | _ONLY_GIT | _cache_choice(variables) | settings.uv_variables()
    done = subprocess.run(
        [_find_uv(variables), *words],
        cwd=folder,
        env=given,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        pass_fds=holding,
    )
    if done.returncode:
        raise UvFailure(redact(done.stderr or f"uv ended with status {done.returncode}.", secret_values(given)))
    return done.stdout


def _cache_choice(variables: Mapping[str, str]) -> dict[str, str]:
    """Environments share files through hard links into uv's cache, and those can't cross file systems."""
    own = cache_folder(variables)
    usual = Path(variables.get("XDG_CACHE_HOME") or Path(variables.get("HOME") or Path.home(), ".cache"), "uv")
    if variables.get("UV_CACHE_DIR") or _device(usual) == _device(own):
        return {}
    return {"UV_CACHE_DIR": str(own / "uv")}


def _device(path: Path) -> int:
    return next(folder for folder in (path, *path.absolute().parents) if os.path.exists(folder)).stat().st_dev


def _find_uv(variables: Mapping[str, str]) -> str:
    with _SEARCHING, suppress(ImportError, FileNotFoundError):
        from uv import find_uv_bin

        return find_uv_bin()
    return shutil.which("uv", path=variables.get("PATH")) or str(install_tool("uv", variables) / "bin/uv")


def install_tool(name: str, variables: Mapping[str, str]) -> Path:
    """For a node of a cluster that has Ray but not orch. Returns the folder that the package is in."""
    folder = cache_folder(variables) / "tools" / name
    with exclusively(folder / "install.lock") as lock:
        if not (folder / "install.done").exists():
            command = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", f"--target={folder}", name]
            if subprocess.run(command, env=dict(variables), capture_output=True, pass_fds=[lock]).returncode:
                raise UvFailure(
                    f"This node has no {name}, and pip could not install it. Run `pip install {name}` there."
                )
            (folder / "install.done").touch()
    return folder
