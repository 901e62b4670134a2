"""Tells lockstep's own operators from the script's."""

from __future__ import annotations

import contextlib
import threading
from typing import Iterator


class _Activity(threading.local):
    busy = False


_activity = _Activity()


def is_busy() -> bool:
    return _activity.busy


@contextlib.contextmanager
def busy() -> Iterator[None]:
    before, _activity.busy = _activity.busy, True
    try:
        yield
    finally:
        _activity.busy = before
