"""Ends a replay whose ranks wait for each other, long before torch's own half hour is up."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import sys
import threading
import time
import traceback
from typing import Any, Callable

from . import faults, trace
from .frames import is_script, module_of

_PATIENCE = 10  # times the longest pause so far; and times as long again while some rank is still at work
_WAITING = ("torch.distributed.", "torch.autograd.", "torch.nn.parallel.", "deepspeed.")


def watch(progress: Callable[[], Any], spins: bool) -> None:
    """`progress` changes with each pass. A rank that waits for a GPU `spins`, so its CPU time says nothing."""
    threading.Thread(target=trace.guarded(_follow), args=(progress, spins), daemon=True).start()


def _follow(progress: Callable[[], Any], spins: bool) -> None:
    least = float(os.environ.get("ORCH_HANG_SECONDS") or 60)
    folder, rank = f"{os.environ['ORCH_PROBE_FOLDER']}-ranks", trace.rank()
    os.makedirs(folder, exist_ok=True)
    tick, path, now = min(least / 10, 1.0), os.path.join(folder, str(rank)), time.time()
    own: dict[str, Any] = {"rank": rank, "moved": now, "worked": now, "pause": 0.0}
    reached, place, used = progress(), None, time.process_time()
    while True:
        time.sleep(tick)
        frames = [
            each for each, _ in traceback.walk_stack(sys._current_frames().get(threading.main_thread().ident or 0))
        ]
        before, now = (reached, place, used), time.time()
        reached, place, used = progress(), [(each.f_code, each.f_lasti) for each in frames], time.process_time()
        if reached != before[0]:
            own.update(moved=now, pause=max(own["pause"], now - own["moved"] - tick))
        if place != before[1] or (used - before[2] > tick / 5 and not spins):
            own["worked"] = now
        line = next((f"{os.path.basename(f.f_code.co_filename)}:{f.f_lineno}" for f in frames if is_script(f)), "")
        own.update(line=line, waits=any(module_of(each).startswith(_WAITING) for each in frames[:3]))
        del frames  # they hold the script's tensors
        with contextlib.suppress(OSError):
            with open(f"{path}.partial", "w") as file:
                json.dump(own, file)
            os.replace(f"{path}.partial", path)
            if now - own["moved"] > least and (reason := _hang(folder, now, least)):
                faults.fail(reason)


def _hang(folder: str, now: float, least: float) -> str | None:
    ranks = []
    for path in glob.glob(os.path.join(glob.escape(folder), "*[0-9]")):
        with open(path) as file:
            ranks.append(json.load(file))
    limit = max(least, _PATIENCE * max(each["pause"] for each in ranks))
    still, idle = (now - max(each[name] for each in ranks) for name in ("moved", "worked"))
    if not any(each["waits"] for each in ranks) or still < limit * (1 if idle > limit else _PATIENCE):
        return None
    ranks.sort(key=lambda each: (each["waits"], each["rank"]))
    places = [f"rank {each['rank']} {'waits' if each['waits'] else 'is stuck'} at {each['line']}" for each in ranks[:4]]
    return (
        f"{faults.HANG}: {', '.join(places)}. None has made a pass for {still:.0f} s. "
        "If such a pause is meant, set ORCH_HANG_SECONDS to more"
    )
