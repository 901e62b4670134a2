"""Shrinks all that differs between two sides to the fewest changes that end their difference."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.analysis.causes.candidates import Candidates, Item
from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import FileEdit
from orchestrator.analysis.causes.library_edits import LibraryEdit
from orchestrator.analysis.causes.mixes import Aspect, Mix
from orchestrator.analysis.causes.trials import Lab, MixTrials, OutOfTime, ProgramTrials
from orchestrator.analysis.causes.value_sites import ValueSites
from orchestrator.analysis.explain.replaying import OTHER_RANKS, Answer, Suspect
from orchestrator.analysis.lockstep.observations import NoReplay
from orchestrator.analysis.programs.deciding import compare_programs, compare_tasks
from orchestrator.analysis.shrinking.subsets import Shrinker
from orchestrator.records.explanations import Explanation
from orchestrator.records.lockstep import Question
from orchestrator.records.notes import Note

_MOST_CAUSES = 4
_TRIALS_AMONG_CRASHES = 16  # for each pool


@dataclass
class Outcome:
    undone: list[Item] = field(default_factory=list)  # a trial with just these ended the difference
    idle: list[Item] = field(default_factory=list)  # those among them that only the others used
    suspects: Sequence[Item] = ()  # what was left when the search was cut short
    notes: list[Note] = field(default_factory=list)
    is_cut_short: bool = False


class CauseSearch:
    """`question` says how far to look for a further cause. `progress` gets the changes left and the trials done."""

    def __init__(self, lab: Lab, suspect: Suspect, question: Question, progress: Callable[[int, int], None]) -> None:
        self._lab, self._suspect, self._question, self._progress = lab, suspect, question, progress
        good, bad = (stored.task for stored in suspect.cells)
        assert good and bad
        self.candidates, self.outcome = Candidates(lab, good, bad), Outcome()
        self.proposed: Answer | None = None
        self._rounds: list[MixTrials | ProgramTrials] = []
        self._is_warm = True

    @property
    def trials(self) -> int:
        return sum(each.count for each in self._rounds)

    def run(self) -> None:
        outcome = self.outcome
        try:
            with suppress(NoReplay):
                self._find_changes()
            outcome.suspects = ()
            if self._suspect.is_of_programs:
                self._propose()
            elif not _have_a_place(outcome.undone):
                with suppress(NoReplay):
                    self._find_value(self._propose())
            elif self._suspect.difference.stage in ("init", "data") and isinstance(outcome.undone[0], LibraryEdit):
                self._propose()  # for a reproducer
        except (OutOfTime, KeyboardInterrupt) as error:
            outcome.is_cut_short = True
            outcome.notes.insert(0, Note("search-out-of-time" if isinstance(error, OutOfTime) else "search-stopped"))

    def _propose(self) -> Answer:
        """The line at which the differing values begin."""
        first = self._suspect.difference
        if self._suspect.is_of_programs:
            self.proposed = Answer(self._suspect.first_seen)
        elif self.proposed is None:
            self.proposed = (
                self._lab.trace_lines(self._suspect) if first.location and first.stage != "reported" else Answer()
            )
        return self.proposed

    def _shrinker(self, suspect: Suspect, start: Mix) -> Shrinker[Item]:
        """Warm processes are used only if they show the same difference."""
        candidates, trials = self.candidates, None
        kind = ProgramTrials if suspect.is_of_programs else MixTrials
        if self._is_warm and candidates.preload(1):
            with suppress(NoReplay):
                trials = kind(self._lab, suspect, (candidates.mix(), start), candidates.preload)
            self._is_warm = bool(trials and trials.difference.step == suspect.difference.step)
        own = (self._is_warm and trials) or kind(self._lab, suspect, (candidates.mix(), start), lambda _: ())
        self._rounds.append(own)

        def closing(suspects: Sequence[Item]) -> None:
            self.outcome.suspects = suspects
            self._progress(len(suspects), self.trials)

        width = 1 if suspect.is_of_programs else self._lab.width
        return Shrinker(lambda sets: own.end_it(list(map(candidates.mix, sets))), width=width, closing=closing)

    def _find_changes(self) -> None:
        """One difference after another, each with the earlier ones' causes undone."""
        suspect, outcome, aspects = self._suspect, self.outcome, self.candidates.aspects
        if suspect.is_of_programs and self.candidates.are_two_scripts:  # one can't be made of the other's statements
            return
        has_libraries = any(each.may_bring_libraries for each in aspects)
        if len(aspects) < 2 and not has_libraries and not any(map(self.candidates.is_in_files, aspects)):
            outcome.undone = list(aspects)
            return
        for _ in range(_MOST_CAUSES):
            if has_libraries and (sides := self._lab.census(suspect)):
                self.candidates.library.releases.learn(*sides)
            known = list(outcome.undone)
            found = self._narrowed(self._shrinker(suspect, self.candidates.mix(known)), known)
            outcome.undone = [*known, *found] if _have_a_place(found) or not known else known
            if not (_have_a_place(found) and (later := self._later_difference(suspect))):
                return
            if later.difference.step > suspect.difference.step or later.difference.stage != suspect.difference.stage:
                suspect = later
                continue
            outcome.undone, outcome.notes = known, [Note("ended-only-in-trial")]
            if not self._is_warm:
                return
            self._is_warm = False

    def _later_difference(self, suspect: Suspect) -> Suspect | None:
        """Compares the whole run, in new processes, with exactly the changes that would be named."""
        outcome = self.outcome
        edits = [each for each in outcome.undone if isinstance(each, Edit | FileEdit)]
        idle = self.candidates.files.with_idle(edits)[len(edits) :] if edits else []
        good, fixed = self._lab.cell(0, Mix()), self._lab.cell(1, self.candidates.mix([*outcome.undone, *idle]))
        outcome.notes, outcome.suspects = [Note("checked-to-first-difference")], ()
        self._lab.check_time()
        self._progress(0, self.trials)
        compare = partial(compare_programs, explains=False) if suspect.is_of_programs else compare_tasks
        result = compare(self._lab.replays, (good, fixed), self._question) if good and fixed else None
        self._rounds[-1].count += 1
        if result is None or not result.steps:
            return None
        outcome.undone, outcome.idle = [*outcome.undone, *idle], [*outcome.idle, *idle]
        if first := result.first_difference:
            outcome.notes = [Note("later-difference", step=first.step, where=first.where)]
            return replace(suspect, difference=first, sharing=result.sharing)
        code = "rest-agrees" if result.verdict == "same" else "no-further-difference"
        outcome.notes = [Note(code, steps=result.steps)] * (not suspect.is_of_programs)
        return None

    def _narrowed(self, shrinker: Shrinker[Item], known: list[Item]) -> list[Item]:
        """With every aspect undone the sides are one, which needs no trial."""
        chosen = shrinker.shrink([each for each in self.candidates.aspects if each not in known], known)
        for aspect in [each for each in chosen if isinstance(each, Aspect)]:
            others = [each for each in chosen if each != aspect]
            parts = self._in_files(shrinker, [*others, *known]) if self.candidates.is_in_files(aspect) else []
            if aspect.may_bring_libraries and not parts:
                parts = self._in_libraries(shrinker, [*others, *known])
            chosen = [*parts, *others] if parts else chosen
        return chosen

    def _in_files(self, shrinker: Shrinker[Item], kept: list[Item]) -> list[Item]:
        files = self.candidates.files
        for pool in (files.edits, files.whole_files):
            needed = shrinker.shrink([each for each in pool if each not in kept], kept)
            if needed and shrinker.trial([*needed, *kept]):
                return self._with_inseparable(shrinker, needed, kept) if None in shrinker.tried.values() else needed
        self.outcome.notes.append(Note("files-ruled-out", count=len(files.whole_files)))
        return []

    def _with_inseparable(self, shrinker: Shrinker[Item], needed: list[Item], kept: list[Item]) -> list[Item]:
        """A neighbour that crashes unless it is undone with these belongs to the same change."""
        near = self.candidates.files.beside([each for each in needed if isinstance(each, Edit)])
        effects = shrinker.trials([[each, *kept] for each in near])
        whole = [*needed, *(each for each, effect in zip(near, effects, strict=True) if effect is None)]
        return whole if shrinker.trial([*whole, *kept]) else needed

    def _in_libraries(self, shrinker: Shrinker[Item], kept: list[Item]) -> list[Item]:
        library = self.candidates.library
        functions, compiled = library.functions(), tuple(library.releases.compiled)
        if not library.releases.sides[1].sources:
            return []
        for whole in library.pools():
            pool = self.outcome.suspects = [each for each in whole if each not in kept]
            if pool and shrinker.trial([*pool, *kept]) is None and (line := self._propose().explanation):
                # They don't fit together, so those that ran under the proposed line go first.
                under = library.run_under((line.file, line.line))
                if not under and (behind := compiled_behind(line, compiled)):
                    self.outcome.notes.append(
                        Note("in-compiled-code", call=line.call or line.operator, compiled=behind)
                    )
                    return []
                near = [each for each in pool if each.whole in under]
                pool = near if near and shrinker.trial([*near, *kept]) is not False else pool
            if runnable := shrinker.runnable(pool, kept, _TRIALS_AMONG_CRASHES):
                return self._in_functions(shrinker, shrinker.shrink(runnable, kept), kept)
        is_cleared = not functions or shrinker.trial([*functions, *kept]) is False
        code = "functions-ruled-out" if is_cleared else "functions-inseparable"
        self.outcome.notes.append(Note(code, count=len(functions), compiled=compiled))
        return []

    def _in_functions(self, shrinker: Shrinker[Item], needed: list[Item], kept: list[Item]) -> list[Item]:
        """Goes on to their statements."""
        for whole in [each for each in needed[:_MOST_CAUSES] if isinstance(each, LibraryEdit)]:
            self.outcome.undone = [*kept, *needed]
            at, others = needed.index(whole), [each for each in (*needed, *kept) if each != whole]
            fewest = shrinker.shrink(
                [each for each in self.candidates.library.parts_of(whole) if each not in kept], others
            )
            if fewest and shrinker.trial([*fewest, *others]):
                needed = [*needed[:at], *fewest, *needed[at + 1 :]]
        return needed

    def _find_value(self, proposal: Answer) -> None:
        """Confirms the proposed line. Failing one, or if its inputs are to blame, it finds the first that matters."""
        line, candidates = proposal.explanation, self.candidates
        is_from_files = any(map(candidates.is_in_files, candidates.aspects)) or any(
            note.code == "file-differs" for note in proposal.notes
        )
        sizes = {stored.task and (stored.task.settings.world_size or 1) for stored in self._suspect.cells}
        is_split = len(sizes) > 1 or OTHER_RANKS in (*proposal.notes, *(line.notes if line else ()))
        if is_from_files or is_split or (line and line.cause == "nondeterministic"):
            return
        candidates.values = ValueSites(self._lab.files(1), (line.file, line.line) if line else None)
        if not candidates.values.sites:
            return
        shrinker = self._shrinker(self._suspect, candidates.mix(surveys=True))
        trials = self._rounds[-1]
        assert isinstance(trials, MixTrials)
        is_setting = candidates.values.differing(self._lab.replays.records(trials.start.cell, "values.jsonl"))
        own = [each for each in is_setting if line and each.shown.file == line.file and line.line in each.lines]
        inputs = [each for each in own if each.role == "operand" and not is_setting[each]]
        if line and not (inputs and shrinker.trial(inputs)):
            pools = ([each for each in own if is_setting[each]], [each for each in own if each.role != "operand"])
            needed = next((list[Item](pool) for pool in pools if pool and shrinker.trial(pool)), [])
            self.outcome.notes += [Note("value-does-not-end-it")] * (not needed)
        else:
            self.proposed = Answer() if line else proposal  # that line only passes on what differed before
            pool = [each for each in is_setting if each.role == "test" or not (is_setting[each] or each in inputs)]
            needed = shrinker.shrink(shrinker.runnable(pool, (), _TRIALS_AMONG_CRASHES))
        self.outcome.undone = [*needed, *self.outcome.undone]


def _have_a_place(items: Sequence[Item]) -> bool:
    return any(not isinstance(each, Aspect) for each in items)


def compiled_behind(line: Explanation, compiled: Sequence[str]) -> tuple[str, ...]:
    """Which of the `compiled` packages may have done the line's work otherwise, on the same inputs."""
    if line.cause == "precision-lost" or not (line.operator or line.summary.fields.get("all_compared")):
        return ()
    owner = "torch" if line.operator else line.call and line.call.partition(".")[0]
    return tuple(name for name in compiled if owner in (None, name))
