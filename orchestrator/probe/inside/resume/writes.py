"""Notices a checkpoint by what it holds, whichever library wrote it."""

from __future__ import annotations

import ctypes
import mmap
import os
import time
import zipfile
from typing import Any

import torch

from ..inspection.fingerprints import flat
from ..overlay.changed_files import ChangedFiles, Listing

_SAMPLED_PARAMETERS, _SAMPLED_VALUES = 6, 16
_QUIET_SECONDS = 0.3
_PACKED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def sample_of(parameters: list[Any]) -> list[Any]:
    """The first values of a few parameters, by which a file that holds them is known."""
    chosen = parameters[:: -max(len(parameters) // _SAMPLED_PARAMETERS, 1)]
    return [flat(parameter)[:_SAMPLED_VALUES].to("cpu", copy=True) for parameter in chosen]


def as_bytes(sample: list[Any]) -> set[bytes]:
    """In each type in which they might be saved. Equal values, such as zeros, could be in any file."""
    telling = [values for values in sample if len(values.unique()) > 1] or [v for v in sample if v.count_nonzero()]
    found = set()
    for values in telling:
        halves = (torch.float16, torch.bfloat16) if len(values) >= 4 else ()
        for cast in (values.to(dtype) for dtype in (torch.float32, torch.float64, values.dtype, *halves)):
            found.add(ctypes.string_at(cast.data_ptr(), len(cast) * cast.element_size()))
    return found


class Writes(ChangedFiles):
    def new_checkpoints(self, parameter_bytes: set[bytes], named: list[str], outdated_bytes: set[bytes]) -> list[str]:
        """Once nothing more is being written. A file that `resume` names counts unless it is known to be outdated."""

        def among(listing: Listing) -> list[str]:
            changed = [path for path, status in listing.items() if self._known.get(path) != status and status[0]]
            return sorted(path for path in changed if path in named or _holds(path, parameter_bytes))

        listing = self._listing()
        if found := among(listing):
            listing = self._when_quiet(listing)
            found = among(listing) or found
        self._known = listing
        return [path for path in found if _holds(path, parameter_bytes) or not _holds(path, outdated_bytes)]

    def _when_quiet(self, listing: Listing) -> Listing:
        """A thread may still be writing. A log that never rests is given up on."""
        for _ in range(200):
            time.sleep(_QUIET_SECONDS)
            earlier, listing = listing, self._listing()
            if listing == earlier:
                break
        return listing


def _holds(path: str, parameter_bytes: set[bytes]) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if any(content.find(values) >= 0 for values in parameter_bytes) or content[:6].startswith(_PACKED):
                return True
        with zipfile.ZipFile(path) as archive:
            packed = (archive.read(member) for member in archive.infolist() if member.compress_type)
            return any(values in member for member in packed for values in parameter_bytes)
    except (OSError, ValueError, zipfile.BadZipFile):
        return False
