"""Tells the script's frames from those of libraries and of the probe."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def module_of(frame: Any) -> str:
    """With a dot at its end, so that a package's name is a prefix."""
    return f"{frame.f_globals.get('__name__')}."


def is_script(frame: Any) -> bool:
    file = frame.f_code.co_filename
    is_library = "-packages" in file or file.startswith((STANDARD_LIBRARY, "<frozen"))
    return not is_library and not module_of(frame).startswith("_orch_probe.")
