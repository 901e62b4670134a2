"""What `orch plan` and `orch status` print."""

import time
from collections import Counter
from typing import Any

from orchestrator.phrases import counted
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.formatting import duration

_MOST_ROWS = 200


def _label(axes: dict[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in axes.items()) or "(no axes)"


def print_plan(plan: dict[str, Any]) -> None:
    screen = Screen()
    running = [cell for cell in plan["cells"] if not cell["skipped"]]
    skipped = Counter(cell["skipped"] for cell in plan["cells"] if cell["skipped"])
    also = f", {skipped.total():,} skipped" if skipped else ""
    cost = plan["cost"]
    steps = f", of up to {cost['steps'] // cost['runs'] * len(running):,} steps in all" if cost["steps"] else ""
    screen.line((plan["name"], "bold"), f": {counted(len(running), 'cell')} to run{steps}{also}")
    groups: dict[str, list[dict[str, Any]]] = {}
    for cell in running:
        groups.setdefault(_label(cell["axes"]), []).append(cell)
    if groups:
        screen.heading("Cells")
        for label, cells in list(groups.items())[:_MOST_ROWS]:
            nodes = ", ".join(dict.fromkeys(node for cell in cells for node in cell["nodes"]))
            where = f"environment {cells[0]['environment'] + 1}, as a {cells[0]['runtime']} on {nodes}"
            screen.line(label, (f"  {counted(len(cells), 'run')}, {where}", "dim"), indent=2)
        if len(groups) > _MOST_ROWS:
            screen.say(f"and {len(groups) - _MOST_ROWS:,} more configurations, which --json lists")
        screen.heading("Environments")
        for number, description in enumerate(plan["environments"][:_MOST_ROWS], 1):
            screen.say(f"{number}. {description}", hang=3)
    if skipped:
        screen.heading("Skipped")
        for reason, amount in skipped.items():
            screen.say(f"{counted(amount, 'cell')}: {reason}", hang=2)
    if plan["warnings"]:
        screen.heading("Notes")
        for warning in plan["warnings"]:
            screen.say(warning, hang=2)


def _progress(sweep: dict[str, Any]) -> str:
    return ", ".join(f"{amount:,} {status}" for status, amount in sweep["counts"].items() if amount)


def print_sweeps(status: dict[str, Any]) -> None:
    screen = Screen()
    rows = [
        [
            sweep["sweep"],
            time.strftime("%Y-%m-%d %H:%M", time.localtime(sweep["created"])),
            sweep["kind"],
            sweep["verdict"] or sweep["state"],
            _progress(sweep),
        ]
        for sweep in status["sweeps"]
    ]
    if rows:
        screen.table(rows, header=("sweep", "started", "kind", "result", "cells"))
    else:
        screen.line(f"There is no sweep in {status['store']}.")
    for problem in status["damaged"]:
        screen.say(problem)


def print_sweep(sweep: dict[str, Any]) -> None:
    screen = Screen()
    screen.line((sweep["sweep"], "bold"), f": {sweep['verdict'] or sweep['state']}; {_progress(sweep)}")
    for cell in sweep["cells"]:
        if cell["status"] != "skipped":
            took = duration(cell["seconds"]) if cell["seconds"] else ""
            reason = f"  {cell['reason'].splitlines()[0]}" if cell["reason"] else ""
            screen.line(f"{cell['id']}  {cell['status']:<8}{took:>8}  {cell['label']}", (reason, "dim"), indent=2)
    for reason, amount in Counter(cell["reason"] for cell in sweep["cells"] if cell["status"] == "skipped").items():
        screen.say(f"{amount:,} skipped: {reason}", hang=2)
