"""Replays two runs with the user's expressions recorded, and names the line that made a tensor differ."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from orchestrator.analysis.differences.tensors.matching import renamed
from orchestrator.analysis.differences.tensors.pairs import Pair, Window, align
from orchestrator.analysis.explain.backtracking import Backtracker, ValueOrigin
from orchestrator.analysis.explain.call_reproducers import call_reproducer
from orchestrator.analysis.explain.line_origins import explanation_of
from orchestrator.analysis.explain.line_traces import Evaluation, LineTrace, read_line_trace
from orchestrator.analysis.explain.replaying import INPUTS_WITHHELD, Answer, Investigator, ReplayRequest, Suspect
from orchestrator.analysis.explain.split_steps import backward_passes, by_whole_step
from orchestrator.records.explanations import Explanation
from orchestrator.records.notes import Note
from orchestrator.records.tasks import StoredCell

# A first replay records a line's early visits. If these show no origin, a second records them all.
_DETAIL_LEVELS = ({"visits": 32, "items": 4096}, {"visits": 10**9, "items": 100_000})
LIMITS = {"events": 300_000, "seconds": 120}
_ROUNDING, _COARSE_ROUNDING = 1e-4, 0.03
_ROLES = {
    "init": ["init"],
    "gradients": ["gradient"],
    "update": ["update"],
    "data": ["input", "target", "inner"],
}
_PASS_ROLES = ["input", "target", "inner", "output", "loss"]

Traces = tuple[LineTrace, LineTrace]


def by_lines(replays: Investigator, suspect: Suspect) -> Answer:
    for detail in _DETAIL_LEVELS:
        orders = [_orders(suspect, side, detail) for side in (0, 1)]
        replayed = replay_both(replays, suspect, [{"lines": each} for each in orders])
        if replayed is None:
            return Answer(notes=(Note("no-replay-for-lines", problem=replays.problem),))
        one, other = (_trace_of(replays, stored, suspect.difference.rank) for stored in replayed)
        pair, is_split = _same_tensor(replays, suspect, replayed), _is_split(replays, suspect, replayed, (one, other))
        replays.discard(replayed)
        if is_split:
            return Answer(by_whole_step((one, other), suspect))
        if pair is None:
            return Answer(notes=(Note("replay-hides-difference"),))
        shares_rng = bool(suspect.sharing and "random" in suspect.sharing.kinds)
        walk = Backtracker((one, other), _rounding(replays, suspect), shares_rng)
        start = _start((one, other), pair, suspect.difference.rank)
        origins = sorted(walk.back_from(start) if start else [], key=_when)
        if found := origins and explanation_of(origins, (one, other), suspect):
            found = replace(found, notes=(*found.notes, *[INPUTS_WITHHELD] * walk.rests_on_withheld(origins[0])))
            return Answer(_with_reproducer(replays, suspect, found, origins[0], one, orders[0]))
        if line := next(filter(None, map(other.line_of, walk.files)), None):
            return Answer(notes=(Note("file-differs", file=line.file, line=line.line),))
        if "limit" in (one.stopped, other.stopped):
            return Answer(notes=(Note("line-limit-reached", **(one.limits or other.limits or LIMITS)),))
        if "tracer" in (one.stopped, other.stopped):
            return Answer(notes=(Note("script-has-a-tracer"),))
        if not (one.sites or other.sites or one.stopped or other.stopped):
            return Answer(notes=(Note("no-own-lines"),))
        if one.stopped or other.stopped or not (one.skipped or other.skipped):
            break
    return Answer()


def _when(origin: ValueOrigin) -> tuple[int, float]:
    return origin.blamed[1].step, origin.blamed[1].time


def _is_split(replays: Investigator, suspect: Suspect, replayed: Sequence[StoredCell], traces: Traces) -> bool:
    if suspect.difference.stage == "init":
        return False
    passes = [len(backward_passes(trace, suspect.difference.step)) for trace in traces]
    return len({len(replays.ranks(stored)) for stored in replayed}) > 1 or (all(passes) and passes[0] != passes[1])


def replay_both(replays: Investigator, suspect: Suspect, orders: Sequence[dict[str, Any]]) -> list[StoredCell] | None:
    window = _window(suspect)
    if suspect.sharing is None:
        requests = [ReplayRequest(cell, [window], each) for cell, each in zip(suspect.cells, orders, strict=True)]
        return replays.replay(requests, "to find the line")
    sharing = replace(suspect.sharing, steps=(window,) if suspect.sharing.steps else ())
    leader = replays.lead(suspect.cells[0], [window], sharing, orders[0])
    follower = leader and replays.follow(suspect.cells[1], [window], sharing, leader, orders[1])
    return [leader, follower] if leader and follower else None


def _window(suspect: Suspect) -> Window:
    return max(suspect.difference.step - 1, 0), suspect.difference.step


def _orders(suspect: Suspect, side: int, detail: dict[str, int]) -> dict[str, Any]:
    given = [
        {**stored.cell.axes, **(stored.task.settings.values if stored.task else {}), "seed": ""}
        for stored in suspect.cells
    ]
    settings = sorted({str(value) for name, value in given[side].items() if value != given[1 - side].get(name)} - {""})
    step = suspect.difference.step
    roles = _ROLES.get(suspect.difference.stage, _PASS_ROLES)
    # A step's update and evaluation come after its end.
    return {"windows": [[max(step - 1, 0), step + 1]], "settings": settings, "roles": roles, **detail, **LIMITS}


def _trace_of(replays: Investigator, stored: StoredCell, rank: int) -> LineTrace:
    """Each process has a file, lines.PID.jsonl, and once it knows that it is a later rank, lines.PID.rankN.jsonl."""
    parts = [name.split(".") for name in replays.files(stored, "lines.*.jsonl")]
    foreign = {name[1] for name in parts if name[2] not in ("jsonl", f"rank{rank}")}
    names = [".".join(name) for name in parts if name[1] not in foreign]
    return read_line_trace(record for name in names for record in replays.records(stored, name))


def _same_tensor(replays: Investigator, suspect: Suspect, replayed: Sequence[StoredCell]) -> Pair | None:
    """The suspect tensor in these replays, if it differs there about as it did before."""
    difference = suspect.difference
    one, other = (replays.tensors(stored, difference.rank) for stored in replayed)
    other = renamed(other, suspect.sharing.names, one) if suspect.sharing and suspect.sharing.names else other
    place = difference.location
    wanted = place and (difference.step, difference.stage, place.identity, place.call)
    for pair in align(one, other):
        if (pair.one.step, pair.stage, pair.location.identity, pair.location.call) == wanted:
            norms = [tensor.norm if tensor else None for tensor in pair.tensors]
            before = [side.norm if side else None for side in difference.sides]
            is_as_before = suspect.are_repeats or suspect.sharing or all(map(_is_near, norms, before))
            return pair if is_as_before and not pair.same_bits else None
    return None


def _is_near(one: float | None, other: float | None) -> bool:
    return one == other or bool(one and other and abs(one - other) <= 0.05 * max(one, other))


def _start(traces: Traces, pair: Pair, rank: int) -> tuple[Evaluation, Evaluation] | None:
    found = []
    for trace, tensor, record in zip(traces, pair.tensors, (pair.one, pair.other), strict=True):
        if record is None:
            return None
        name, crc = record.location.name, tensor and tensor.crc
        fitting = [
            each
            for each in trace.watched
            if (each["crc"], each["rank"]) == (crc, rank) and 0 <= each["step"] - record.step <= 1
        ]
        fitting.sort(key=lambda each: each["location"].get("name", "") != name)
        if not fitting or fitting[0]["event"] not in trace.evaluations:
            return None
        found.append(trace.evaluations[fitting[0]["event"]])
    return found[0], found[1]


def _rounding(replays: Investigator, suspect: Suspect) -> float:
    observed = [replays.trace(stored).observed for stored in suspect.cells]
    precisions = [stored.task.settings.precision or "" for stored in suspect.cells if stored.task]
    is_coarse = any(seen.get("autocast") or "16" in str(seen.get("dtype")) for seen in observed)
    is_coarse = is_coarse or any("tf32" in precision for precision in precisions)
    is_coarse = is_coarse and not (suspect.sharing and suspect.sharing.lifted)
    return _COARSE_ROUNDING if is_coarse and suspect.difference.stage not in ("init", "data") else _ROUNDING


def _with_reproducer(
    replays: Investigator,
    suspect: Suspect,
    found: Explanation,
    origin: ValueOrigin,
    trace: LineTrace,
    orders: dict[str, Any],
) -> Explanation:
    """For a call or an operator that gave another result from equal arguments."""
    first = origin.sides[0]
    if found.cause != "result-differs" or origin.settings or not first or first.kind not in ("call", "operator"):
        return found
    if any(label.startswith(("state", "random", "return")) for label in first.sources):
        return found
    if suspect.cells[0].is_recorded:  # it would be made of a stranger's code
        return found
    watch = {"lines": {**orders, "capture": [first.site, *first.visit]}}
    replayed = replays.replay([ReplayRequest(suspect.cells[0], [_window(suspect)], watch)], "to keep a call's inputs")
    capture = replayed and _trace_of(replays, replayed[0], suspect.difference.rank).capture
    replays.discard(replayed or ())
    reproducer = capture and call_reproducer(capture, trace.sites[first.site or ""], found.call, suspect.labels)
    if not reproducer:
        return found
    if path := replays.offer(suspect.cells, reproducer):
        return replace(found, reproducer=path)
    return replace(found, notes=(*found.notes, Note("reproducer-unconfirmed")))
