"""A search asks for replays. On recordings, it gets a run that already watched as much, or else says what to record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.analysis.differences.scalar_gaps import find_parting, gaps_by_name
from orchestrator.analysis.explain.replaying import Answer
from orchestrator.records.differences import Comparison
from orchestrator.records.recordings import CloserLook
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell

Orders = Mapping[str, Any]
Window = tuple[int, int]
_FIRST_STEPS = [[0, 2]]
_BEFORE, _AFTER = 3, 4  # steps round a suspect one: its cause may lie before it, and a small fault must come again
_MOST_LEAPS = 3
_DRIFT = 1e-5  # past this gap in the numbers, the weights differ enough to lead the search for a line astray
_EARLY = 50
_OWN_RUN = ("repeat", "excerpt", "inject")  # orders for operators that the usual look doesn't carry out


@dataclass(frozen=True)
class Wish:
    """A replay that no recorded run could stand for."""

    cell: StoredCell
    watch: Orders


def stand_in_for(task: CellTask, runs: Sequence[StoredCell]) -> StoredCell | None:
    """Of one side's runs with the task's seed. A run made only to watch comes first, as it also shows repeatability."""
    fitting = [
        run for run in runs if run.task and run.task.settings == task.settings and _serves(run, task.watch or {})
    ]
    return min(fitting, key=lambda run: (run.id == task.id) + 2 * ("steps" not in run.watch), default=None)


def role_of(watch: Orders) -> str | None:
    return watch.get("lockstep", {}).get("role")


def _covers(windows: Sequence[Sequence[int]], step: int) -> bool:
    return any(first <= step <= last for first, last in windows)


def _serves(run: StoredCell, wanted: Orders) -> bool:
    had = run.watch
    if not wanted.get("steps") or (role_of(had) != role_of(wanted) and (role_of(wanted) or role_of(had) == "follow")):
        return False
    step = wanted["steps"][-1][1]
    if lines := wanted.get("lines"):
        own = had.get("lines", {"windows": [], "visits": 0})
        if lines["visits"] > own["visits"]:
            return False
        if not all(_covers(own["windows"], each) for each in (max(step - 1, 0), step + 1)):
            return False
    if operators := wanted.get("operators"):
        own = had.get("operators", {"steps": []})
        return set(operators["steps"]) <= set(own["steps"]) and _own_run(operators) == _own_run(own)
    return _covers(had.get("steps", _FIRST_STEPS), step)


def _own_run(operators: Orders) -> dict[str, Any]:
    return {name: operators[name] for name in _OWN_RUN if name in operators}


def _further(watch: Orders) -> dict[str, Any]:
    """What the orders ask beyond the usual look."""
    lines = watch.get("lines", {})
    found = {"operators": _own_run(watch.get("operators", {}))}
    found["lines"] = {name: lines[name] for name in ("visits", "items")} if lines.get("visits", 0) > 1000 else {}
    return {name: orders for name, orders in found.items() if orders}


def closer_look(
    runs: tuple[Sequence[StoredCell], Sequence[StoredCell]],
    traces: tuple[Trace, Trace],
    comparison: Comparison,
    answer: Answer | None,
    wishes: Sequence[Wish],
) -> CloserLook | None:
    """`runs` are each side's runs with the compared seed, the compared one first. `answer` is None unless sought."""
    in_lockstep = role_of(runs[1][0].watch) == "follow"
    watched = tuple((first, last) for first, last in runs[0][0].watch.get("asked", _FIRST_STEPS))
    if special := [wish for wish in wishes if _further(wish.watch)]:
        return _with_orders(runs, special, watched, in_lockstep, wants_reproducer=bool(answer and answer.explanation))
    first = comparison.first_difference
    is_material = bool(first and first.kind == "material")
    if not comparison.differ or (answer.explanation if answer else is_material and first and first.location):
        return None
    length = min(trace.steps for trace in traces)
    if not length or any(note.code == "replay-differs" for note in comparison.notes):
        return None
    steps = [first.step] if first and is_material else _leaps(traces)
    wished = [wish.watch for wish in wishes if wish.watch.get("steps")]
    steps = steps or [min(step, length - 1) for watch in wished for step in watch.get("operators", {}).get("steps", ())]
    windows = [(max(step - _BEFORE, 0), max(min(step + _AFTER, length - 1), step)) for step in sorted(set(steps))]
    led = next((watch["lockstep"]["steps"] for watch in wished if role_of(watch) == "lead"), None)
    is_data = first and is_material and first.stage == "data"
    wants_lockstep = in_lockstep or bool(led) or bool(steps and not is_data and _had_drifted(traces, max(steps)))
    if led and not in_lockstep and not is_material:
        windows = [*((start, end) for start, end in led), *windows]
    elif led and not in_lockstep and first and first.step < _EARLY:
        windows = [(0, min(_EARLY, length) - 1), *windows, *((s - _BEFORE, s) for s in _leaps(traces) if s >= _EARLY)]
    is_seen = all(
        all(any("steps" in run.watch and _covers(run.watch["lines"]["windows"], step) for run in side) for side in runs)
        for step in steps
    )
    if is_seen and wants_lockstep == in_lockstep:
        return None
    return CloserLook(tuple(dict.fromkeys(windows)), wants_lockstep) if windows else None


def look_with_values(comparison: Comparison, traces: tuple[Trace, Trace]) -> CloserLook:
    """At the steps in which the runs part, or else at the first."""
    first, length = comparison.first_difference, min(trace.steps for trace in traces)
    step = first.step if first else 0
    return CloserLook(((max(step - _BEFORE, 0), max(min(step + _AFTER, length - 1), step)),), with_values=True)


def lockstep_look(traces: tuple[Trace, Trace], steps: int) -> CloserLook:
    """To verify so many steps, and those at which the stored numbers leap apart."""
    length = min(trace.steps for trace in traces)
    later = [(step - _BEFORE, min(step + _AFTER, length - 1)) for step in _leaps(traces) if step >= steps]
    return CloserLook(((0, min(steps, length) - 1), *later), in_lockstep=True)


def _with_orders(
    runs: tuple[Sequence[StoredCell], Sequence[StoredCell]],
    wishes: Sequence[Wish],
    windows: tuple[Window, ...],
    in_lockstep: bool,
    *,
    wants_reproducer: bool,
) -> CloserLook:
    """Each further recording stands alone, so it repeats the orders of the one before."""
    orders = []
    for side in runs:
        asked = [*(run.watch for run in side), *(wish.watch for wish in wishes if wish.cell.id == side[0].id)]
        further = [each for each in map(_further, asked) if each]
        orders.append(tuple(each for place, each in enumerate(further) if each not in further[:place]))
    sides = tuple(side for side in (0, 1) if in_lockstep or any(wish.cell.id == runs[side][0].id for wish in wishes))
    return CloserLook(windows, in_lockstep, sides, (orders[0], orders[1]), with_tensors=wants_reproducer)


def _leaps(traces: tuple[Trace, Trace]) -> list[int]:
    leaps = find_parting(*traces).leaps
    return sorted(sorted(leaps, key=lambda step: -leaps[step])[:_MOST_LEAPS])


def _had_drifted(traces: tuple[Trace, Trace], step: int) -> bool:
    by_name = gaps_by_name(*traces)
    before = slice(max(step - _EARLY, 0), max(step - _BEFORE, 0))
    return any(by_name[name][before].max(initial=0) > _DRIFT for name in ("loss", "grad_norm") if name in by_name)
