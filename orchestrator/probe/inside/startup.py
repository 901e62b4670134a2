"""Waits for the script's own imports. Until then the probe loads nothing that Python hasn't loaded already."""

from __future__ import annotations

import os
import sys
import time

from .process import file_access, reads
from .process.imports import after_import, watch_imports


def start() -> None:
    try:
        _announce()
    except OSError:
        return
    reads.watch()
    watch_imports()
    file_access.watch()
    if os.environ.get("ORCH_PROBE_OVERLAY"):
        from .overlay import starting

        starting.start()
    if os.environ.get("ORCH_PROBE_SEED"):
        from .process import seeds

        after_import("random", seeds.take_over_python)
        after_import("numpy.random", seeds.take_over_numpy)
        after_import("torch", seeds.take_over_torch)
    if '"lines": {' in os.environ.get("ORCH_PROBE", ""):
        from .lines import hooks

        hooks.start()
    if '"changed": [' in os.environ.get("ORCH_PROBE", ""):
        import json

        from .process import changed_lines

        orders = json.loads(os.environ["ORCH_PROBE"])
        changed_lines.follow(
            orders["watch"]["reach"]["changed"][orders["watch"].get("side", 0)], orders["own_folders"][0]
        )
    if '"watch": {' in os.environ.get("ORCH_PROBE", ""):
        from .trial import starting as trial

        trial.start()
    after_import("torch", _attach)
    if '"flow": {' in os.environ.get("ORCH_PROBE", ""):
        from .flow import starting as flow

        flow.start()
    if os.environ.get("ORCH_PROBE_MEETING"):
        from .process import rendezvous

        rendezvous.arrange()
    if "PET_NPROC_PER_NODE" in os.environ and "RANK" not in os.environ and os.environ.get("ORCH_PROBE_MEETING"):
        from .process import launchers

        launchers.instruct()


def _announce() -> None:
    """Says that the probe was loaded, which tells a script without torch from one that dropped PYTHONPATH.

    Every Python of the cell also says which environment it belongs to.
    """
    prefix = "".join(c if c >= " " and c not in '"\\' else f"\\u{ord(c):04x}" for c in sys.prefix)
    with open(os.path.join(os.environ["ORCH_PROBE_FOLDER"], "trace.jsonl"), "ab") as file:
        if file.tell() == 0:
            header = f'{{"type": "header", "format": 2, "started": {time.time()}}}\n'
            file.write(f'{header}{{"type": "observed", "python": "{sys.version.split()[0]}"}}\n'.encode())
        file.write(f'{{"type": "interpreter", "prefix": "{prefix}"}}\n'.encode(errors="replace"))


def _attach(_torch: object) -> None:
    import json

    from .hooks import attaching, compile_axis

    orders = json.loads(os.environ["ORCH_PROBE"])
    compile_axis.follow_orders(orders)  # first, so that the probe watches a compiled model from outside
    attaching.attach()
    if "check" in (orders.get("watch") or {}):
        from .checks import starting

        starting.start(lambda: attaching._probe.recorder, orders["watch"]["check"], orders["own_folders"])
    if "interrupt" in orders or "start" in orders:
        from .resume import following

        following.attach(orders, lambda: attaching._probe.recorder)
