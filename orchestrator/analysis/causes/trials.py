"""A trial replays a mix in lockstep with the first side, as far as one difference, and says whether that is gone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from orchestrator.analysis.causes.mixes import Mix
from orchestrator.analysis.causes.releases import Census
from orchestrator.analysis.explain.replaying import Answer, Investigator, Suspect
from orchestrator.analysis.lockstep import printed
from orchestrator.analysis.lockstep.findings import printed_difference
from orchestrator.analysis.lockstep.judging import Judge
from orchestrator.analysis.lockstep.observations import Follower, NoReplay, Observations, Trial, Trials, observe
from orchestrator.analysis.lockstep.search import EVERYTHING
from orchestrator.analysis.programs.comparing import Programs
from orchestrator.records.differences import Difference
from orchestrator.records.lockstep import Question, Sharing
from orchestrator.records.tasks import StoredCell

_FURTHER = (0, 4)  # steps past the difference; a loss of precision must last to count


class OutOfTime(Exception):
    """The search's budget is spent."""


class Lab(Protocol):
    """Makes and runs the mixes of one pair."""

    replays: Investigator
    width: int  # how many trials can run side by side

    def files(self, side: int) -> dict[str, bytes]: ...

    def imports(self, side: int) -> tuple[str, ...]:
        """The installed modules that its first replay imported, in the order in which each was complete."""

    def cell(self, side: int, mix: Mix, preload: Sequence[str] = ()) -> StoredCell | None:
        """None for a mix that isn't even Python."""

    def attempt(self, followers: Sequence[Follower], leader: StoredCell) -> list[StoredCell]:
        """Any of them may fail. Raises OutOfTime."""

    def limited(self, stored: StoredCell) -> StoredCell:
        """With a timeout, since a mix may never end."""

    def check_time(self) -> None: ...

    def trace_lines(self, suspect: Suspect) -> Answer: ...

    def census(self, suspect: Suspect) -> tuple[Census, Census] | None: ...


class MixTrials:
    """Raises NoReplay unless `sides` differ. The second has undone what was found so far."""

    def __init__(
        self, lab: Lab, suspect: Suspect, sides: tuple[Mix, Mix], preload: Callable[[int], Sequence[str]]
    ) -> None:
        self._lab, self._labels, self._preload = lab, suspect.labels, preload(1)
        self.count = 0
        good, bad = lab.cell(0, sides[0], preload(0)), lab.cell(1, sides[1], self._preload)
        wanted, sharing = suspect.difference, suspect.sharing or Sharing(kinds=EVERYTHING | {"copies"})
        # A mix may have the first side's names back.
        sharing = replace(sharing, names={name: name for name in sharing.names.values()} | sharing.names)
        for more in _FURTHER:
            sharing = replace(sharing, steps=((0, wanted.step + more),), lifted=False)
            leader = good and lab.replays.lead(good, sharing.steps, sharing, {"reach": {"detailed": wanted.step}})
            if not (good and bad and leader):
                break
            self._trials = Trials(lab.replays, (good, bad), observe(lab.replays, leader), sharing.steps, sharing)
            judged = Judge(self._trials, self._labels, Question(), glance=True)
            judged = judged if judged.finding else Judge(self._trials, self._labels, Question(), after=judged)
            if judged.finding:
                self.difference: Difference = judged.finding.difference
                self.start = judged.ran[1]
                return
        raise NoReplay

    def end_it(self, mixes: Sequence[Mix]) -> list[bool | None]:
        """None for a mix that can't run."""
        cells = [self._lab.cell(1, mix, self._preload) for mix in mixes]
        own = {place: self._trials.against(cell) for place, cell in enumerate(cells) if cell}
        ran = self._lab.attempt([each.follower(Trial(1)) for each in own.values()], self._trials.leader.cell)
        self.count += len(ran)
        effects: list[bool | None] = [None] * len(mixes)
        for (place, trials), replay in zip(own.items(), ran, strict=True):
            if replay.result.status == "done":
                effects[place] = self._has_ended(trials, observe(self._lab.replays, replay))
        for trials in own.values():
            trials.discard_second_side()
        self._lab.replays.discard(ran)
        return effects

    def _has_ended(self, trials: Trials, run: Observations) -> bool | None:
        trials.know(Trial(1), run)
        if not run.steps and trials.leader.steps and self.start.steps:  # unlike either side, it never trains
            return None
        if self._is_as_before(run) or (glance := Judge(trials, self._labels, Question(), glance=True)).finding:
            return False
        try:
            return Judge(trials, self._labels, Question(), after=glance).finding is None
        except NoReplay:
            return None

    def _is_as_before(self, run: Observations) -> bool:
        """Most mixes give the second side's very bits, and need no controls."""
        leader = self._trials.leader
        if self.difference.stage == "reported" and not self.difference.location:
            found = printed.mismatches(printed.printed_by(leader), printed.printed_by(run))
            return any(printed_difference(each, self._labels) == self.difference for each in found)
        return _bits(run) == _bits(self.start) != _bits(leader)


class ProgramTrials:
    """The same for programs that don't train. A trial runs to the end, and must end every difference."""

    def __init__(
        self, lab: Lab, suspect: Suspect, sides: tuple[Mix, Mix], preload: Callable[[int], Sequence[str]]
    ) -> None:
        self._lab, self._preload, self.count = lab, preload(1), 0
        good, bad = lab.cell(0, sides[0], preload(0)), lab.cell(1, sides[1], self._preload)
        if not (good and bad):
            raise NoReplay
        self._programs = Programs(lab.replays, (good, bad), suspect.labels)
        if not (first := self._programs.compare(math.inf, explains=False).first_difference):
            raise NoReplay
        self.difference = first

    def end_it(self, mixes: Sequence[Mix]) -> list[bool | None]:
        return [self._agrees(cell) if (cell := self._lab.cell(1, mix, self._preload)) else None for mix in mixes]

    def _agrees(self, cell: StoredCell) -> bool | None:
        self._lab.check_time()
        self.count += 1
        programs = self._programs.against(self._lab.limited(cell))
        verdict = programs.compare(math.inf, explains=False).verdict
        programs.discard([1])
        return None if verdict == "inconclusive" else verdict == "same"


def _bits(run: Observations) -> list[object]:
    return [
        (each.step, each.tensor.crc if each.tensor else each.facts)
        for trace in run.tensor_traces
        for each in trace.records
    ]
