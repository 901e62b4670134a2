"""Which runs make a recording, and what the probe watches in each."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Sequence

from orchestrator.recorder.options import Options

Windows = Sequence[Sequence[int]]  # the first and the last step of each

FIRST_STEPS = (0, 2)
_MOST_FOLLOWED = 12  # steps of a window, and windows, in which lines and operators are recorded
_LINES = {
    "visits": 32,
    "items": 4096,
    "roles": ["init", "input", "target", "inner", "output", "loss", "gradient", "update"],
}
_BRIEFLY, _CLOSELY = (
    {"events": 60_000, "seconds": 10, "values": 10**9, "is_brief": True},
    {"events": 300_000, "seconds": 120},
)
_SHARED = ["buffers", "gradients", "init", "optimizer", "parameters", "random"]


@dataclass(frozen=True)
class Leader:
    """What a follower takes from the recording that it follows, beside its tensors."""

    id: str
    runs: Sequence[str]  # those for its orders, and then the whole one
    seed: int | None
    windows: Windows
    ranks: int


@dataclass(frozen=True)
class PlannedRun:
    seed: int | None  # None leaves the script's random numbers alone
    steps: int | None
    watch: dict[str, Any]
    is_look: bool = False  # a short run beside those that were asked for, whose output isn't shown
    follows: str | None = None  # the leader's run, which is its own for each order, as two of them may differ


def plan_runs(options: Options, settings: Sequence[str], leader: Leader | None) -> list[PlannedRun]:
    """`settings` are the values on the command line, which a difference may be traced to."""
    seeds: Sequence[int | None] = [leader.seed] if leader else options.seeds or [None]
    is_close = options.lead or options.orders
    windows: Windows = leader.windows if leader else options.watch or ([[*FIRST_STEPS]] if is_close else [])
    if not windows:
        brief = {"windows": [] if options.curves_only else [[0, FIRST_STEPS[1] + 1]], "settings": settings}
        watch: dict[str, Any] = {"portable": True, "lines": {**brief, **_LINES, **_BRIEFLY}}
        runs = [PlannedRun(seed, options.steps, watch) for seed in seeds]
        # Watching operators can move a last bit, so it gets a run of its own. That also shows if the script repeats.
        may_rerun = (options.seeds or options.steps) and not options.curves_only
        steps = min(FIRST_STEPS[1] + 1, options.steps or FIRST_STEPS[1] + 1)
        return [PlannedRun(seeds[0], steps, detailed_watch([FIRST_STEPS], settings), True)] * bool(may_rerun) + runs
    watch = detailed_watch(windows, settings, curves_only=options.curves_only)
    if leader or options.lead:
        role = {"role": "follow", "ranks": leader.ranks} if leader else {"role": "lead"}
        watch["lockstep"] = {**role, "kinds": _SHARED, "steps": watch["steps"], "names": {}, "without_dropout": False}
    steps = watch["steps"][-1][1] + 1
    further = [
        {**watch, **{name: {**watch.get(name, {}), **part} for name, part in each.items()}} for each in options.orders
    ]
    led: Sequence[str | None] = leader.runs if leader else [None]
    detailed_runs = [
        PlannedRun(seeds[0], steps, each, True, led[min(n, len(led) - 1)]) for n, each in enumerate(further)
    ]
    return [
        *detailed_runs,
        *(PlannedRun(seed, max(steps, options.steps or 0), watch, follows=led[-1]) for seed in seeds),
    ]


def detailed_watch(windows: Windows, settings: Sequence[str], *, curves_only: bool = False) -> dict[str, Any]:
    """Orders that watch tensors in the first steps and in `windows`, and lines and operators towards their ends."""
    ends = [(max(first, last - _MOST_FOLLOWED + 1), last) for first, last in [FIRST_STEPS, *windows[-_MOST_FOLLOWED:]]]
    # A step's update and evaluation come after its end.
    followed = [] if curves_only else merged([(first, last + 1) for first, last in ends])
    watch: dict[str, Any] = {
        "portable": True,
        "asked": [list(window) for window in windows],
        "steps": merged([FIRST_STEPS, *windows]),
        "lines": {"windows": followed, "settings": list(settings), **_LINES, **_CLOSELY},
    }
    steps = [step for first, last in followed for step in range(first, last + 1)]
    return {**watch, "operators": {"steps": steps}} if steps else watch


def merged(windows: Windows) -> list[list[int]]:
    found: list[list[int]] = []
    for first, last in sorted(map(tuple, windows)):
        if found and first <= found[-1][1] + 2:
            found[-1][1] = max(found[-1][1], last)
        else:
            found.append([first, last])
    return found


def settings_in(command: Sequence[str]) -> list[str]:
    values = (word.rpartition("=")[2] for word in command[1:])
    return sorted({value for value in values if re.fullmatch(r"(?!-\D)[\w.+-]{1,64}", value) and value[-3:] != ".py"})
