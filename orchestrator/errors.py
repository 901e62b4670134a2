"""The errors that reach a user as a message and an exit status. Anything else is a bug and keeps its traceback."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class OrchError(Exception):
    """orch could not finish the work."""

    status = 3


class InputError(OrchError):
    """Bad input: the message names the file, the place and the fix."""

    status = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, to append to a message; empty if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
