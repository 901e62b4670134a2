"""Judges the values with which each model starts: the same, those of another seed, or a difference."""

from dataclasses import dataclass, field

from orchestrator.analysis.differences.tensors.step_faults import wholes_of
from orchestrator.analysis.lockstep.gaps import Alignment, Gap
from orchestrator.analysis.lockstep.random_calls import SharedRun, are_resampled, twin_on_one_side
from orchestrator.records.notes import Note


@dataclass
class Start:
    found: Gap | None = None
    notes: list[Note] = field(default_factory=list)  # on what was found
    resampled: list[str] = field(default_factory=list)  # tensors with other samples from one distribution
    untold: list[str] = field(default_factory=list)  # those of which nothing can tell that


def judge_start(sides: Alignment, shared: tuple[SharedRun, SharedRun], last_step: float) -> Start:
    start, (first, second) = Start(), shared
    own_names = {theirs: own for own, theirs in second.names.items()}
    for gap in sides.gaps.values():
        pair, name = gap.pair, gap.pair.one.location.name
        if not (pair.one.role == "init" and pair.same_shape and gap.is_suspect and gap.step <= last_step):
            continue
        in_step = sides.by_step[gap.step]
        wholes = wholes_of(in_step)
        is_apart = bool(wholes and name in wholes[0].apart_on_ranks("init") ^ wholes[1].apart_on_ranks("init"))
        origins = (first.origins.get(name, {}), second.origins.get(own_names.get(name, name), {}))
        is_shared = second.shares(gap.step, "init") and name in first.origins
        if twin := twin_on_one_side(pair, [each for each in in_step if each.one.role == "init" and each.same_shape]):
            start.notes.append(Note("copy-on-one-side", name=twin.one.location.name))
        elif pair.other and pair.one.repeats_a_part != pair.other.repeats_a_part:
            start.notes.append(Note("shards-repeat"))
        elif is_apart:
            start.notes.append(Note("ranks-start-apart"))
        elif is_shared and (is_resampled := are_resampled(pair, *origins)) is not False:
            (start.resampled if is_resampled else start.untold).append(name)
            continue
        elif is_shared and all(origin.get("drawn") for origin in origins):
            distributions = tuple((origin["law"],) if origin["law"] else () for origin in origins)
            start.notes.append(Note("another-distribution", laws=distributions if all(distributions) else ((), ())))
        start.found = gap
        break
    return start
