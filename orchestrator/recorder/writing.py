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
from orchestrator.recorder.surroundings import SHORT, records_in
from orchestrator.recorder.withholding import Withholder
from orchestrator.recording_file import MANIFEST, is_recording

_OPTIONAL = {
    "values": "single values from your data",
    "tensors": "tensors",
    "source": "source text",
    "log": "log",
}


def contents(holds: Iterable[str]) -> str:
    """For whoever is about to post it."""
    held, lacking = ([words for name, words in _OPTIONAL.items() if (name in holds) == has] for has in (True, False))
    sentences = [
        "It holds the command, curves, shapes, sums of large tensors, hashes of large files, the commit, and the names "
        "of scripts, settings files, layers, packages and hardware."
    ]
    sentences += [f"As asked, it also holds: {', '.join(held)}."] if held else []
    if "values" not in holds and held:  # a log or a script may have values of its own
        return " ".join([*sentences, "Read those before you post it."])
    sentences += [f"It holds no {listed(lacking, 'or')}."] if lacking else []
    if "values" not in holds:
        sentences.append("Its sums are exact, so they can tell a number by which the script scales a whole tensor.")
    return " ".join(sentences)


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
            withholder = None if "values" in holds else Withholder(keeps_log="log" in holds)
            lines: dict[str, int] = {}
            scrubber.telling_reads = _telling_reads(runs.values(), is_one_side=bool(manifest["program"]))
            for name, folder in runs.items():
                lines.update(_add_traces(archive, f"runs/{name}", folder, scrubber, withholder))
                _add_extras(archive, f"runs/{name}", folder, holds, scrubber)
            for name, text in sources.items():
                archive.writestr(f"source/{scrubber.text(name)}", scrubber.text(text))
            code = {name: _digest(digest, withholder) for name, digest in manifest["code"].items()}
            whole = {"format": FORMAT, "about": contents(holds), **scrubber.data({**manifest, "code": code})}
            archive.writestr(MANIFEST, json.dumps({**whole, "holds": holds, "lines": lines}, indent=1))
        os.replace(scratch, out)
    except OSError as error:
        raise write_failure(out, error) from error
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def _digest(digest: str, withholder: Withholder | None) -> str:
    return "" if withholder and digest.startswith(SHORT) else digest.rpartition(SHORT)[2]


def _telling_reads(folders: Iterable[Path], *, is_one_side: bool) -> set[str]:
    """The files that may have carried something in from another side. The names of data files stay behind."""
    events = [event for folder in folders for event in records_in(folder / "trace.jsonl", '"file"')]
    written = {event["path"] for event in events if event.get("access") != "read"}
    cached = {event["path"] for event in events if event.get("cached")}
    return cached - written if is_one_side else cached | written


def _add_traces(
    archive: zipfile.ZipFile, prefix: str, folder: Path, scrubber: Scrubber, withholder: Withholder | None
) -> dict[str, int]:
    """Gives the number of lines in each."""
    counts: dict[str, int] = {}
    # A running job's files grow, so nothing is read beyond what the survey of its run will have seen.
    sizes = {path: path.stat().st_size for path in folder.glob("*.jsonl") if not path.name.startswith(SURROUNDINGS)}
    if withholder:
        withholder.begin_run(folder)
    for path in sorted(sizes, key=lambda path: (len(path.name), path.name)):  # processes, as they were started
        name, left = f"{prefix}/{path.name}", sizes[path]
        counts[name] = 0
        if withholder:
            withholder.begin_file(path.name)
        with path.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
            while left > 0 and (lines := file.readlines(min(2**20, left))):
                left -= sum(map(len, lines))
                kept = b"".join(scrubber.line(line, withholder) for line in lines if line.endswith(b"\n"))
                counts[name] += kept.count(b"\n")
                member.write(kept)
                if not lines[-1].endswith(b"\n"):
                    break  # the rest of it may come at any moment
    return counts


def _add_extras(archive: zipfile.ZipFile, prefix: str, folder: Path, holds: list[str], scrubber: Scrubber) -> None:
    if "log" in holds and (folder / "log.txt").exists():
        archive.writestr(f"{prefix}/log.txt", scrubber.text((folder / "log.txt").read_text("utf-8", "replace")))
    for path in sorted(folder.glob("files/**/*.safetensors")) if "tensors" in holds else ():
        with path.open("rb") as file, archive.open(
            f"{prefix}/{path.relative_to(folder)}", "w", force_zip64=True
        ) as member:
            shutil.copyfileobj(file, member)
