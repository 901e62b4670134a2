"""Carries out the orders in a replay's `trial` folder, before the script's first line."""

from __future__ import annotations

import json
import os

from ..process import trace
from . import preloading

FOLDER = os.path.join(os.environ["ORCH_PROBE_FOLDER"], "trial")


@trace.guarded
def start() -> None:
    if not trace.IS_PORTABLE:
        preloading.note_imports()
    if '"census": true' in os.environ["ORCH_PROBE"]:
        from . import census

        census.start(json.loads(os.environ["ORCH_PROBE"])["own_folders"][0])
    if os.path.isdir(f"{FOLDER}/modules"):
        from . import laying

        laying.lay_over(f"{FOLDER}/modules")
    if os.path.exists(f"{FOLDER}/values.json"):
        from . import values

        values.start(f"{FOLDER}/values.json")
