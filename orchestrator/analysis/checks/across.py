"""Compares ranks with each other, and a loader's workers too. No process of the run sees another."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from orchestrator.analysis.checks.lines import Line, Ranks, finding, of_type
from orchestrator.records.checks import Finding
from orchestrator.records.notes import Note

_ROUNDING = 1e-6


def _agree(rows: Sequence[Line], key: str) -> bool:
    """By each tensor's norm and two projections."""
    first, *others = (row.get(key) for row in rows)
    if first is None or None in others:
        return False
    pairs = (pair for other in others for pair in zip(first, other or (), strict=True))
    return all(abs(one - other) <= _ROUNDING * first[0] or math.isnan(one + other) for one, other in pairs)


def _histories(ranks: Ranks) -> dict[str, list[tuple[Line, list[Line]]]]:
    """For each parameter: at each step that every rank took, the first rank's line and every holder's row."""
    histories = defaultdict(list)
    for lines in zip(*(of_type(own, "weights") for own in ranks), strict=False):
        for name in dict.fromkeys(name for line in lines for name in line["weights"]):
            if len(rows := [line["weights"][name] for line in lines if name in line["weights"]]) > 1:
                histories[name].append((lines[0], rows))
    return histories


def _starts_alike(histories: dict[str, list[tuple[Line, list[Line]]]]) -> bool:
    return bool(histories) and all(_agree(history[0][1], "before") for history in histories.values())


def check_ranks(ranks: Ranks) -> Iterator[Finding]:
    """A parameter is a replica if a wrapper says so, if the whole model starts alike, or if its gradients agree."""
    histories = _histories(ranks)
    is_declared = any(line["is_wrapped"] for line in of_type(ranks[0], "inputs"))
    starts_alike = _starts_alike(histories)
    replicas = {
        name: history
        for name, history in histories.items()
        if is_declared or starts_alike or any(_shares_gradient(history[0][1], key) for key in ("given", "seen"))
    }
    if not replicas and any(line["is_shared_out"] for line in of_type(ranks[0], "inputs")):
        replicas = histories  # the ranks split one dataset, and share nothing
    differing = {}
    for name, history in replicas.items():
        states = [(line, rows, key) for line, rows in history for key in ("before", "after")]
        agreeing = [_agree(rows, key) for _, rows, key in states]
        if not all(agreeing) and not any(agreeing[(at := agreeing.index(False)) :]) and at < len(states) - 2:
            differing[name] = states[at]  # or else they are averaged from time to time
    if differing:
        line, rows, key = min(
            differing.values(), key=lambda state: (state[0]["turn"], state[2] == "after", _agree(state[1], "given"))
        )
        cause, place = _why_ranks_differ(line, rows, key, is_declared)
        names = [name.partition("|")[0] for name in differing]
        yield finding("ranks", "failed", Note("replicas-part", names=names, step=line["step"], cause=cause), place)
    elif any(len(history) > 1 for history in replicas.values()):
        yield finding("ranks", "passed", Note("replicas-agree", ranks=len(ranks)))


def _shares_gradient(rows: Sequence[Line], key: str) -> bool:
    return _agree(rows, key) and rows[0][key][0] > 0


def _why_ranks_differ(line: Line, rows: Sequence[Line], key: str, is_declared: bool) -> tuple[Note, Line | None]:
    places = line["places"]
    if key == "before":
        writer = next((row["writer"] for row in rows if row.get("writer")), None)
        return (
            (Note("written-between-steps"), writer)
            if writer or line["turn"]
            else (Note("start-apart"), places.get("optimizer"))
        )
    if _agree(rows, "seen"):
        return Note("step-parts-them"), places.get("step")
    if _agree(rows, "given"):
        return Note("gradients-changed-by-rank"), places.get("clip") or places.get("step")
    where = (
        "backward" if is_declared else "call" if places.get("wrapper") else "step"
    )  # a call may go round the wrapper
    return Note("replicas-are-not-averaged"), places.get(where)


def check_batches(ranks: Ranks) -> Iterator[Finding]:
    """Tensor parallelism gives ranks one batch on purpose, so this asks only of replicas."""
    is_sharded = any(line["is_sharded"] for line in of_type(ranks[0], "end"))
    rounds = list(zip(*(of_type(own, "inputs") for own in ranks), strict=False))
    rounds = [lines for lines in rounds if len(lines) > 1 and all(line["hash"] is not None for line in lines)]
    if len(rounds) < 2:
        return
    if any(len({line["hash"] for line in lines}) > 1 for lines in rounds):
        yield finding("data", "passed", Note("ranks-get-other-batches"))
    elif len({lines[0]["hash"] for lines in rounds}) > 1 and (
        rounds[0][0]["is_wrapped"] or (not is_sharded and _starts_alike(_histories(ranks)))
    ):
        yield finding("data", "failed", Note("ranks-repeat-batches", ranks=len(ranks)), rounds[0][0]["place"])


def check_workers(ranks: Ranks) -> Iterator[Finding]:
    """Two first batches got the same random numbers if a generator had one state before both, and one after."""
    for lines in ranks:
        for loader in of_type(lines, "loader"):
            workers = [line for line in of_type(lines, "worker") if line["number"] in loader["numbers"]]
            if repeat := next(_repeats(workers), None):
                yield finding("data", "failed", repeat, loader["place"])
            elif sum(bool(worker["drawn"]) for worker in workers) > 1:
                yield finding("data", "passed", Note("workers-draw-apart"))


def _repeats(workers: Sequence[Line]) -> Iterator[Note]:
    pairs: list[Any] = sorted(
        itertools.combinations(workers, 2), key=lambda pair: pair[0]["number"] != pair[1]["number"]
    )
    for one, other in pairs:
        is_one_epoch = one["number"] == other["number"]
        for name in (name for name, places in one["drawn"].items() if other["drawn"].get(name) == places):
            yield Note("workers-repeat-draws" if is_one_epoch else "epochs-repeat-draws", generator=name)
