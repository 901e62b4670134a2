"""Packs the recorder and the probe into one file that any Python from 3.8 runs."""

from __future__ import annotations

import io
import zipfile
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.files import write_atomically

_PACKAGE = Path(__file__).resolve().parent.parent
SHIPPED = (
    *("recorder/*.py", "probe/inside/**/*.py", "probe/installing.py", "probe/sitecustomize.py"),
    *("errors.py", "files.py", "owned_folders.py", "phrases.py", "recording_file.py", "redaction.py"),
    *("records/notes.py", "execution/worker/output.py", "execution/worker/printed_*.py"),
)
_ONLY_IN_REPLAYS = ("probe/inside/flow", "probe/inside/checks")
# Any Python can read this much. The probe is copied from real files, so the archive unpacks itself first.
_MAIN = """import os
import shutil
import sys
import tempfile
import zipfile

if sys.hexversion < 0x03080000:
    sys.stderr.write("orch: The recorder needs Python 3.8 or later, and this is %s.\\n" % sys.version.split()[0])
    sys.exit(2)
folder = tempfile.mkdtemp(prefix="orch-recorder-")
try:
    with zipfile.ZipFile(os.path.dirname(__file__)) as archive:
        archive.extractall(folder)
    sys.path[0] = folder
    from orchestrator.owned_folders import OwnedFolder

    OwnedFolder("", os.path.dirname(folder), name=os.path.basename(folder))
    from orchestrator.recorder.main import main
    from orchestrator.recorder.passing import end_with

    status = main(sys.argv[1:], standalone=sys.argv[0])
finally:
    shutil.rmtree(folder, ignore_errors=True)
end_with(status)
"""


def write_standalone(path: Path) -> None:
    if path.is_dir() or (path.exists() and path.suffix != ".pyz"):
        raise InputError(f"--standalone {path} would replace something else. Name a file such as record.pyz.")
    sources = sorted(source.relative_to(_PACKAGE) for pattern in SHIPPED for source in _PACKAGE.glob(pattern))
    sources = [source for source in sources if str(source.parent) not in _ONLY_IN_REPLAYS]
    files = {f"orchestrator/{folder / '__init__.py'}": b"" for source in sources for folder in source.parents}
    files.update({f"orchestrator/{source}": (_PACKAGE / source).read_bytes() for source in sources})
    buffer = io.BytesIO()
    buffer.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, content in {"__main__.py": _MAIN.encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)  # undated: equal code, equal file
    write_atomically(path, buffer.getvalue())
    path.chmod(path.stat().st_mode | 0o111)
