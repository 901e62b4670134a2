"""Tells installed code from the user's own, where both lie under the workdir."""

from __future__ import annotations

import functools
import os
import sys

# A workdir such as the home folder may hold Python itself.
_PYTHONS_OWN = tuple(os.path.realpath(each) + os.sep for each in (os.path.dirname(os.__file__), f"{sys.prefix}/bin"))


def is_installed(path: str, workdir: str) -> bool:
    """Both are real paths."""
    if path.startswith(_PYTHONS_OWN) or {"site-packages", "dist-packages"} & set(path.split(os.sep)):
        return True
    folder = os.path.dirname(path)
    while folder.startswith(workdir.rstrip(os.sep) + os.sep) and folder != os.sep:
        if _has_distributions(folder):
            return True
        folder = os.path.dirname(folder)
    return False


@functools.lru_cache(maxsize=4096)
def _has_distributions(folder: str) -> bool:
    """As `pip install --target` leaves them. A project's own sources have an egg-info at most."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False
