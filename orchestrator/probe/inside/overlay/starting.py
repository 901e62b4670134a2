"""Puts the overlay in place, before the script's first line."""

from __future__ import annotations

from .calls import replace_functions
from .modules import find_written_modules
from .native import follow_libraries
from .trackers import follow_trackers


def start() -> None:
    replace_functions()
    find_written_modules()
    follow_libraries()
    follow_trackers()
