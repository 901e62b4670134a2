"""Writes a recording's zip, whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any, Iterable, Mapping

from orchestrator.errors import InputError
from orchestrator.files import FORMAT, write_failure
from orchestrator.phrases import listed
from orchestrator.probe.inside.process.portable import SURROUNDINGS
from orchestrator.recorder.privacy import Scrubber
from orchestrator.recorder.surroundings import records_in
from orchestrator.recording_file import MANIFEST, is_recording

_OPTIONAL = {"tensors": "tensors", "source": "source text", "log": "log"}


def contents(holds: Iterable[str]) -> str:
    """For whoever is about to post it."""
    held, lacking = ([words for name, words in _OPTIONAL.items() if (name in holds) == has] for has in (True, False))
    sentences = ["It holds curves, fingerprints of values, the command, and the names of packages, files and hardware."]
    sentences += [f"As asked, it also holds your {listed(held, 'and')}."] if held else []
    return " ".join([*sentences, f"It holds no {listed(lacking, 'or')}."] if lacking else sentences)


def check_target(out: Path) -> None:
    if out.is_dir() or (out.exists() and not (is_recording(out) and zipfile.is_zipfile(out)) and out.stat().st_size):
        raise InputError(f"--out {out} would replace something that is no recording. Name another file.")


def write_recording(
    out: Path,
    manifest: Mapping[str, Any],
    runs: Mapping[str, Path],
    scrubber: Scrubber,
    *,
    sources: Mapping[str, str],
    is_final: bool = True,
) -> None:
    """`runs` has each run's folder. Until `is_final`, speed counts for more than size, and tensors wait."""
    holds = [kind for kind in manifest["holds"] if is_final or kind != "tensors"]
    scratch = out.with_name(f".{out.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=4 if is_final else 1) as archive:
            whole = {"format": FORMAT, "about": contents(holds), **scrubber.data(manifest), "holds": holds}
            archive.writestr(MANIFEST, json.dumps(whole, indent=1))
            scrubber.telling_reads = _telling_reads(runs.values(), is_one_side=bool(manifest["program"]))
            for name, folder in runs.items():
                _add_run(archive, f"runs/{name}", folder, holds, scrubber)
            for name, text in sources.items():
                archive.writestr(f"source/{scrubber.text(name)}", scrubber.text(text))
        os.replace(scratch, out)
    except OSError as error:
        raise write_failure(out, error) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _telling_reads(folders: Iterable[Path], *, is_one_side: bool) -> set[str]:
    """The files that may have carried something in from another side. The names of data files stay behind."""
    events = [event for folder in folders for event in records_in(folder / "trace.jsonl", '"file"')]
    written = {event["path"] for event in events if event.get("access") != "read"}
    cached = {event["path"] for event in events if event.get("cached")}
    return cached - written if is_one_side else cached | written


def _add_run(archive: zipfile.ZipFile, prefix: str, folder: Path, holds: list[str], scrubber: Scrubber) -> None:
    for path in sorted(folder.glob("*.jsonl")):
        if not path.name.startswith(SURROUNDINGS):
            with path.open("rb") as file, archive.open(f"{prefix}/{path.name}", "w", force_zip64=True) as member:
                while lines := file.readlines(2**20):
                    member.write(b"".join(map(scrubber.line, lines)))
                    if not lines[-1].endswith(b"\n"):
                        break  # the rest of it may come at any moment
    if "log" in holds and (folder / "log.txt").exists():
        archive.writestr(f"{prefix}/log.txt", scrubber.text((folder / "log.txt").read_text("utf-8", "replace")))
    for path in sorted(folder.glob("files/**/*.safetensors")) if "tensors" in holds else ():
        with path.open("rb") as file, archive.open(
            f"{prefix}/{path.relative_to(folder)}", "w", force_zip64=True
        ) as member:
            shutil.copyfileobj(file, member)
