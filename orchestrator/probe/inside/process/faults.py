"""Tells the probe's failures from the script's, so that a torch which the probe doesn't fit isn't blamed for them.

A cell that orch ends, or whose log shows that the probe failed, says nothing of its axes: it counts as never run.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
from typing import Any, Callable

from . import trace

_SEEDED_OR_WATCHED = ("torch", "random", "numpy.random")
_WHOSE = "This is a fault of orch, which a newer orch may fix, and says nothing of the script or its packages"
HANG = "the ranks hang"
_HOOK_MISSING = "orch: the probe failed in "
_AROUND_TORCH = "hooks|inspection|recording|operators|lockstep|results|resume"
# A frame in those packages of the probe, with its source lines.
_FRAME = re.compile(rf'File ".*/_orch_probe/((?:{_AROUND_TORCH})/.+)", line (\d+), in .*((?:\n    (?! *File ").*)*)')
# How every wrapper hands a call on to what it wraps, or stops the script. An error from there isn't the probe's.
_HANDS_ON = re.compile(r"\*args|\b(?:original|func)\(|raise SystemExit")
_SEEN_LATE = re.compile(r"CUDA error|HIP error|DataLoader worker|KeyboardInterrupt")  # in whichever line runs next
_setups_failed: list[str] = []


def fail(reason: str) -> None:
    """Ends the cell in a way that no `except` in the script can turn into a run on other terms."""
    sys.stdout.flush()
    print(f"RuntimeError: orch: {reason}.", file=sys.stderr, flush=True)
    os._exit(1)


def needed(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `guarded`, for what the run would compute other numbers without."""
    return trace.guarded(function, _give_up)


def setup_failed(module: str, error: Exception) -> None:
    """Most scripts never use the other modules, so they go on. If one then crashes, its log ends with this fault."""
    doing = f"setting up {module}"
    _setups_failed.append(module)
    if module in _SEEDED_OR_WATCHED:
        _give_up(doing, error)
    else:
        trace.report_fault(doing, error)
        atexit.register(print, f"{_HOOK_MISSING}{doing} ({trace.cause_of(error)})", file=sys.stderr)


def _give_up(doing: str, error: Exception) -> None:
    trace.report_fault(doing, error)
    if not trace.IS_PORTABLE:  # a job that is being recorded is the user's real one
        fail(_reason(f"{doing} ({trace.cause_of(error)})"))


def probes_failure(log: str, error: str) -> str | None:
    """The reason, if the crash that `log` ends with, whose last words are `error`, may be the probe's doing."""
    if missing := re.search(f"{_HOOK_MISSING}(.*)", log):
        return _reason(f"{missing[1]}, and the run then crashed ({error})")
    for printed in () if _SEEN_LATE.search(error) else log.split("Traceback (most recent call last)")[1:]:
        for file, line, source in _FRAME.findall(printed)[-1:]:
            if not _HANDS_ON.search(source):
                return _reason(f"{file}, line {line} ({error})")
    return None


def may_have_raised(error: BaseException) -> bool:
    """The same question from inside the process, for a run that keeps no log."""
    import traceback

    printed = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    return bool(_setups_failed or probes_failure(printed, repr(error)))


def _reason(place: str) -> str:
    return f"orch's probe failed in {place}. {_WHOSE}"
