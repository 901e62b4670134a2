"""A project's `train.py`: runs `program.py` with the edit that the variable CASE names in `cases.json`.

An edited library is compiled under its own path, as if it had been changed in place. No installed file is touched.
"""

import json
import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

PROGRAM, ORIGINAL = "program.py", "original"
LIBRARIES = Path(sysconfig.get_path("purelib"))


def edited(source: str, edit: Mapping[str, Any]) -> str:
    start = edit["offset"]
    if not source.startswith(edit["old"], start):
        raise ValueError(f"{edit['file']} has changed since its mutants were made. Use a new results folder.")
    return source[:start] + edit["new"] + source[start + len(edit["old"]) :]


def compiled(path: Path, edit: Mapping[str, Any] | None) -> CodeType:
    source = path.read_text(encoding="utf-8")
    return compile(edited(source, edit) if edit else source, str(path), "exec", dont_inherit=True)


def edit_on_import(edit: Mapping[str, Any]) -> None:
    path, get_code = LIBRARIES / edit["file"], SourceFileLoader.get_code

    def get_edited_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return compiled(path, edit) if Path(loader.path) == path else get_code(loader, name)

    SourceFileLoader.get_code = get_edited_code


def prepared(folder: Path, edit: Mapping[str, Any] | None) -> CodeType:
    """The program's code, once the edit is in place."""
    if edit and edit["file"] != PROGRAM:
        edit_on_import(edit)
        edit = None
    return compiled(folder / PROGRAM, edit)


def chosen() -> CodeType:
    folder = Path(__file__).parent
    edit = json.loads((folder / "cases.json").read_text())[os.environ["CASE"]]
    if edit and edit["file"].removesuffix(".py").removesuffix("/__init__").replace("/", ".") in sys.modules:
        sys.exit(f"{edit['file']} was imported before it could be edited.")
    return prepared(folder, edit)


if __name__ == "__main__":
    exec(chosen())
