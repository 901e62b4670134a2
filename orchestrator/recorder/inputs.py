"""The settings and data files that the runs read, and the commit that they ran at."""

from __future__ import annotations

import os
import re
import subprocess
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

from orchestrator.files import digest
from orchestrator.probe.inside.inspection.bulk import LEAST
from orchestrator.probe.inside.process.file_access import MOST_FILES_A_LINE, SETTINGS_FILES
from orchestrator.recorder.surroundings import surroundings_of

_JSON_SETTINGS = re.compile(r"(.*/)?(confs?/[^/]*|configs?/[^/]*|[^/]*(config|settings|params))\.json")
# Any other ending may be part of a name.
_FORMAT = re.compile(
    r"\.(np[yz]|[ct]sv|jsonl?|txt|pth?|ckpt|bin|pkl|pickle|safetensors|parquet|arrow|h5|hdf5|tar|gz|zip|jpe?g|png|wav"
    r"|flac|mp[34]|ya?ml|toml|cfg|ini|gin)$"
)
_MOST_FILES = 1000
_MOST_WRAPPING = 2048  # packed bytes that a format such as torch's may put round one number
_PATIENCE = 10  # seconds for git


def files_read(
    folders: Iterable[Path], command: Sequence[str], *, with_values: bool, checkout: Path | None = None
) -> list[dict[str, str]]:
    """As `ReadFile`s. Without values, a data file has no name and a small file no digest."""
    named = {os.path.basename(word.rpartition("=")[2]) for word in command}
    found: list[dict[str, str]] = []
    for read in (read for folder in folders for read in _pooled(surroundings_of(folder, "read"))):
        name = read["name"]
        is_settings = read["is_own"] and bool(name.endswith(SETTINGS_FILES) or _JSON_SETTINGS.fullmatch(name))
        is_named = with_values or is_settings or os.path.basename(name) in named
        is_hashed = with_values or (read["packed"] >= LEAST if is_settings else read["is_large"])
        file = {
            "name": name if is_named else "",
            "format": _format_of(name),
            "reader": read["reader"],
            "digest": read["digest"] if is_hashed else "",
            "sample": read.get("sample", ""),
        }
        if (is_named or is_hashed) and len(found) < _MOST_FILES:
            is_small = is_named and read["is_own"] and not (read["is_large"] or "sample" in read)
            file["version"] = _version_of(checkout, name) if checkout and is_small else ""
            found += [file] * (file not in found)
    return found


def _format_of(name: str) -> str:
    return (_FORMAT.search(name.lower()) or ("",))[0]


def _pooled(reads: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """The first files of a data set count as one, and can be compared only with a sample of the same names."""
    by_line = defaultdict(list)
    for read in reads:
        read["is_large"] = read["packed"] >= max(LEAST, min(0.9 * read["sampled"], _MOST_WRAPPING))
        by_line[read["process"], read["reader"], read["name"].endswith(SETTINGS_FILES)].append(read)
    for (_, _, are_settings), files in by_line.items():
        if are_settings or len(files) < MOST_FILES_A_LINE:
            yield from files
            continue
        names, digests = zip(*sorted((os.path.basename(file["name"]), file["digest"]) for file in files))
        yield {
            **files[0],
            "name": os.path.join(os.path.dirname(files[0]["name"]), f"*{_format_of(files[0]['name'])}"),
            "is_own": False,
            "is_large": all(file["is_large"] for file in files),
            "digest": digest(digests, 16),
            "sample": digest(names, 3),  # too few bits to confirm a guess at so many names
        }


def commit_of(folder: Path) -> dict[str, Any]:
    """Nothing if the commit doesn't have this folder, as where the home folder is a repository."""
    if not (commit := _git(folder, "rev-parse", "HEAD", "HEAD:./")):
        return {}
    return {"commit": commit.split()[0], "dirty": _git(folder, "status", "--porcelain", "--untracked-files=no") != ""}


@lru_cache(maxsize=None)
def _version_of(folder: Path, name: str) -> str:
    """It tells two small files apart, and unlike a hash confirms no guess at them."""
    if _git(folder, "rev-parse", "--is-shallow-repository") != "false":
        return ""
    commit = _git(folder, "rev-list", "-1", "HEAD", "--", name)
    return commit + "+" * (_git(folder, "status", "--porcelain", "--", name) != "") if commit else ""


def _git(folder: Path, *words: str) -> str | None:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *words]
    try:
        output = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=_PATIENCE
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(output).strip()
