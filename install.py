"""Installs this clone in a virtual environment: `python3 install.py [FOLDER]`, by default in `.venv`.

It gives what `pip install .` does, several times sooner: uv does the work, with pip's indexes and certificates.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

CLONE = Path(__file__).resolve().parent
GET_UV = ["install", "--no-compile", "uv", "beautifulsoup4"]  # orch decodes pip's files with the second
# What a sweep imports. Compiling all that is installed would take longer than installing it.
IMPORTS = """
import os, orchestrator.store.mlflow.client as client, orchestrator.workflows.sweep.run
os.environ.update(client.QUIET)
import mlflow.store.tracking.sqlalchemy_store, ray, scipy.stats
"""


def get_uv(folder: Path) -> bool:
    """With this Python's own pip if that can do it, since giving the environment one takes seconds."""
    own_pip = [sys.executable, "-m", "pip", f"--python={folder / 'bin/python'}"]
    if not subprocess.run([*own_pip, *GET_UV], capture_output=True).returncode:
        return True
    venv.create(folder, with_pip=True, symlinks=True)
    return not subprocess.run([folder / "bin/pip", "--quiet", *GET_UV]).returncode


def install_with_uv(folder: Path) -> bool:
    from orchestrator.environments.index.pip_settings import local_path, read_pip_settings

    sys.path += map(str, folder.glob("lib/python*/site-packages"))
    settings = read_pip_settings({**os.environ, "VIRTUAL_ENV": str(folder)})
    limits = [f"--constraints={local_path(file) or file}" for file in settings.constraints]
    command = [folder / "bin/uv", "pip", "install", "--quiet", f"--python={folder}", "--reinstall-package=orch"]
    variables = os.environ | settings.uv_variables()
    return not subprocess.run([*command, *settings.uv_options(), *limits, "pip", CLONE], env=variables).returncode


def main() -> None:
    if not (3, 11) <= sys.version_info[:2] <= (3, 14):
        sys.exit(
            f"orch needs Python 3.11 to 3.14, and this is {sys.version.split()[0]}. "
            "Run this with one of those, or let uv get one: `uv run --no-project --python 3.14 install.py`."
        )
    folder = Path(sys.argv[1] if sys.argv[1:] else ".venv").absolute()
    print(f"Installing orch in {folder}", file=sys.stderr)
    venv.create(folder, symlinks=True)
    if not (get_uv(folder) and install_with_uv(folder)):
        print("uv couldn't do it, so pip does, which takes longer.", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        sys.exit(subprocess.run([folder / "bin/pip", "install", CLONE]).returncode)
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):  # or every command would compile Ray and MLflow again
        subprocess.run([folder / "bin/python", "-c", IMPORTS], cwd=folder, check=True)


if __name__ == "__main__":
    main()
