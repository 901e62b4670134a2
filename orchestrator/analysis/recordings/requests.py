"""A search asks for replays. On recordings, it gets a run that already watched as much, or else says what to record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.analysis.differences.scalar_gaps import find_gap_growth, gaps_by_name
from orchestrator.analysis.explain.replaying import Answer
from orchestrator.records.differences import Comparison
from orchestrator.records.recordings import RecordingRequest
from orchestrator.records.runs import Trace
from orchestrator.records.tasks import CellTask, StoredCell

Orders = Mapping[str, Any]
Window = tuple[int, int]
Runs = tuple[Sequence[StoredCell], Sequence[StoredCell]]
_FIRST_STEPS = (0, 2)
_BEFORE, _AFTER = 3, 4  # steps round a suspect one: its cause may lie before it, and a small fault must come again
_MOST_LEAPS = 3
_DRIFT = 1e-5  # past this gap in the numbers, the weights differ enough to lead the search for a line astray
_EARLY = 50
_OWN_RUN = ("repeat", "excerpt", "inject")  # orders for operators that the usual detailed run doesn't carry out
_EVERY_VISIT = {"visits": 10**9, "items": 100_000}
# After these, another recording would end the same way.
_FINAL = ("replay-differs", "script-has-a-tracer", "no-own-lines", "file-differs", "only-another-seed")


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
    return min(
        fitting,
        key=lambda run: ("steps" not in run.watch, _has_every_visit(run.watch), run.id == task.id),
        default=None,
    )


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
        return set(operators["steps"]) <= set(own["steps"]) and _own_run(wanted) == _own_run(had)
    return _covers(had.get("steps", [_FIRST_STEPS]), step)


def _own_run(watch: Orders) -> dict[str, Any]:
    operators = watch.get("operators", {})
    return {name: operators[name] for name in _OWN_RUN if name in operators}


def _has_every_visit(watch: Orders) -> bool:
    return bool(watch.get("lines", {}).get("visits", 0) >= _EVERY_VISIT["visits"])


def next_request(
    runs: Runs,
    traces: tuple[Trace, Trace],
    comparison: Comparison,
    answer: Answer | None,
    wishes: Sequence[Wish],
    *,
    has_values: bool,
    skips_visits: bool,
) -> RecordingRequest | None:
    """All that the search may come to need, as a round can cost a day in a queue. None if nothing more would help.

    `runs` are each side's runs with the compared seed, the compared one first. `answer` is None unless sought.
    """
    in_lockstep = role_of(runs[1][0].watch) == "follow"
    asked = tuple((first, last) for first, last in runs[0][0].watch.get("asked", ()))
    codes = {note.code for note in (*comparison.notes, *(answer.notes if answer else ()))}
    first, is_explained = comparison.first_difference, bool(answer and answer.explanation)
    fault = first if first and first.kind == "material" else None
    wants_visits = any(map(_has_every_visit, [*(wish.watch for wish in wishes), *(run.watch for run in runs[0])]))
    if sides := tuple(
        n for n in (0, 1) if any(_own_run(each.watch) for each in wishes if each.cell.id == runs[n][0].id)
    ):
        request = RecordingRequest(asked or (_FIRST_STEPS,), in_lockstep, with_values=not is_explained)
        sides = (0, 1) if in_lockstep or not (is_explained or has_values) else sides
        request = replace(request, sides=sides, with_tensors=is_explained or "line-needs-values" in codes)
        return _with_orders(request, runs, wishes, wants_visits)
    length = min(trace.steps for trace in traces)
    if is_explained or codes.intersection(_FINAL) or (fault and fault.location and not answer) or not length:
        return None
    led = [window for each in wishes if role_of(each.watch) == "lead" for window in each.watch["lockstep"]["steps"]]
    watched = [min(step, length - 1) for each in wishes for step in each.watch.get("operators", {}).get("steps", ())]
    steps = [fault.step] if fault else _leaps(traces) or watched
    if not (comparison.differ and (steps or led)) or (in_lockstep and not first):
        return RecordingRequest(asked, with_values=True) if "evaluation-withheld" in codes and not has_values else None
    # Withheld initial weights may be what differs, and only lockstep looks past those.
    may_be_seed = bool(fault and (fault.step, fault.stage) == (0, "forward") and "may-begin-in-withheld" in codes)
    has_drifted = bool(steps) and not (fault and fault.stage == "data") and _had_drifted(traces, max(steps))
    wants_lockstep = in_lockstep or bool(led) or may_be_seed or has_drifted
    # A run of every visit is the first to reach a limit, and may watch no operator in those steps.
    trusted = runs if not (wishes or "line-limit-reached" in codes) else [_usual(side) for side in runs]
    is_seen = all(any(_follows(run, step) for run in side) for side in trusted for step in steps)
    lacks_visits = wants_visits and not all(any(_has_every_visit(run.watch) for run in side) for side in runs)
    if has_values and is_seen and wants_lockstep == in_lockstep and not lacks_visits:
        return None
    windows = [(max(step - _BEFORE, 0), max(min(step + _AFTER, length - 1), step)) for step in sorted(set(steps))]
    if not in_lockstep:
        windows = [*(map(tuple, led) if led else [(0, min(_EARLY, length) - 1)] * may_be_seed), *windows]
    request = RecordingRequest(tuple(dict.fromkeys(windows)), wants_lockstep, with_values=True)
    return _with_orders(request, runs, wishes, wants_visits or skips_visits)


def _usual(runs: Sequence[StoredCell]) -> list[StoredCell]:
    return [run for run in runs if not _has_every_visit(run.watch)]


def _follows(run: StoredCell, step: int) -> bool:
    return "steps" in run.watch and _covers(run.watch["lines"]["windows"], step)


def lockstep_request(traces: tuple[Trace, Trace], steps: int, *, explains: bool) -> RecordingRequest:
    """To verify so many steps, and those at which the stored numbers leap apart."""
    length = min(trace.steps for trace in traces)
    later = [(step - _BEFORE, min(step + _AFTER, length - 1)) for step in _leaps(traces) if step >= steps]
    request = RecordingRequest(((0, min(steps, length) - 1), *later), in_lockstep=True)
    return _with_orders(request, ((), ()), (), wants_visits=False) if explains else request


def _with_orders(request: RecordingRequest, runs: Runs, wishes: Sequence[Wish], wants_visits: bool) -> RecordingRequest:
    """Each further recording stands alone, so it repeats the orders of the one before."""
    lines: dict[str, Any] = dict(_EVERY_VISIT) if wants_visits else {}
    if any(
        last - first > _BEFORE + _AFTER for first, last in request.windows
    ):  # the usual detailed run follows only their ends
        lines = {**_EVERY_VISIT, "windows": [[first, last + 1] for first, last in request.windows]}
    orders = []
    for side in runs:
        asked = [*(run.watch for run in side), *(wish.watch for wish in wishes if wish.cell.id == side[0].id)]
        further = [{"lines": lines}] * bool(lines) + [{"operators": own} for own in map(_own_run, asked) if own]
        orders.append(tuple(each for place, each in enumerate(further) if each not in further[:place]))
    return replace(request, orders=(orders[0], orders[1]))


def _leaps(traces: tuple[Trace, Trace]) -> list[int]:
    leaps = find_gap_growth(*traces).leaps
    return sorted(sorted(leaps, key=lambda step: -leaps[step])[:_MOST_LEAPS])


def _had_drifted(traces: tuple[Trace, Trace], step: int) -> bool:
    by_name = gaps_by_name(*traces)
    before = slice(max(step - _EARLY, 0), max(step - _BEFORE, 0))
    return any(by_name[name][before].max(initial=0) > _DRIFT for name in ("loss", "grad_norm") if name in by_name)
