"""Judges the text and the files that two replays leave, with the further replays that it takes."""

from collections.abc import Sequence

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep import printed
from orchestrator.analysis.lockstep.findings import Finding, printed_difference
from orchestrator.analysis.lockstep.gaps import Alignment
from orchestrator.analysis.lockstep.observations import Observations, Trial, Trials
from orchestrator.records.notes import Note


class Results:
    def __init__(self, trials: Trials, compared: Sequence[Observations], labels: Labels, *, is_lifted: bool) -> None:
        self._trials, self._compared, self._labels, self._is_lifted = trials, compared, labels, is_lifted
        self.notes: list[Note] = []
        self.doubts: list[Note] = []

    def first_difference(self, sides: Alignment, before: float) -> Finding | None:
        found = printed.mismatches(*map(printed.printed_by, self._compared))
        found = [mismatch for mismatch in found if mismatch.shown.step < before]
        is_split = any(
            pair.one.facts["is_split"] if pair.one.role == "whole" and pair.one.facts else pair.distance() > 1e-4
            for pair in sides.pairs
            if pair.one.role in ("whole", "loss")
        )
        uneven = {each.shown.column for each in found if None in each.sides}  # as when it is logged less often

        def is_of_a_part(mismatch: printed.Mismatch) -> bool:
            return mismatch.shown.is_of_training and (is_split or mismatch.shown.column in uneven)

        def said(mismatch: printed.Mismatch) -> Note:
            return printed_difference(mismatch, self._labels).description

        losses = dict.fromkeys(each for each in found if is_of_a_part(each) and "loss" in each.shown.label.lower())
        self.notes += [Note("training-loss-printed", what=said(each)) for each in list(losses)[:1]]
        if not (found := [each for each in found if each not in losses]):
            return None
        own = sorted({mismatch.side for mismatch in found})
        trials = [Trial(side, self._is_lifted, printed.SCRAMBLE) for side in own]
        if not (scrambled := self._trials.run(trials, "with other weights, to tell printed results from settings")):
            self.doubts.append(Note("may-be-a-result", what=said(found[0])))
            return None
        results = dict.fromkeys(printed.of_the_model(found, self._compared, dict(zip(own, scrambled, strict=True))))
        settings = [each for each in found if each.shown.source and all(each.sides) and each not in results]
        self.notes += [Note("saved-setting-differs", what=said(each)) for each in settings[:1]]
        for mismatch in printed.repeating(list(results), self._trials.controls(self._is_lifted)) if results else ():
            if mismatch.is_certain and not is_of_a_part(mismatch):
                return Finding(printed_difference(mismatch, self._labels))
            self.doubts.append(Note("second-side-adds" if mismatch.side else "may-be-a-result", what=said(mismatch)))
        return None

    def check_unread_files(self) -> None:
        """One that holds the time, as a PDF does, can't be compared by its bytes."""
        one, other = (run.unread_files for run in self._compared)
        if files := {name for name, _ in one ^ other}:
            again = self._trials.need(
                [Trial(0, self._is_lifted, last=self._trials.leader.last_step)],
                "to see which files repeat",
            )[0]
            unsteady = files & {name for name, _ in one ^ again.unread_files}
            self.notes += [Note("files-never-repeat", files=tuple(sorted(unsteady)))] * bool(unsteady)
            self.doubts += [Note("unread-files-differ", files=tuple(sorted(files - unsteady)))] * (files > unsteady)
