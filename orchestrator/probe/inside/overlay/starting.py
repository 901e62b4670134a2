"""Puts the overlay in place, before the script's first line."""

from __future__ import annotations

import sys

from .calls import WrittenModules, replace_functions
from .native import follow_libraries
from .trackers import follow_trackers


def start() -> None:
    replace_functions()
    sys.meta_path.append(WrittenModules)
    follow_libraries()
    follow_trackers()
