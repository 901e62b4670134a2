"""Shrinks all that differs between two sides to the fewest changes that end their difference."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import FileEdit, FileEdits
from orchestrator.analysis.causes.library_edits import LibraryEdit, LibraryEdits
from orchestrator.analysis.causes.mixes import Aspect, Mix, aspects_of
from orchestrator.analysis.causes.trials import Lab, MixTrials, OutOfTime
from orchestrator.analysis.causes.value_sites import ValueSite, ValueSites
from orchestrator.analysis.explain.replaying import Answer, Suspect
from orchestrator.analysis.lockstep.observations import NoReplay
from orchestrator.analysis.lockstep.reach import compare_runs
from orchestrator.analysis.shrinking.subsets import Shrinker
from orchestrator.placeholders import fill, placeholders
from orchestrator.records.lockstep import Question
from orchestrator.records.notes import Note

Item = Hashable  # an Aspect, an Edit or a FileEdit, a LibraryEdit, or a ValueSite
_MOST_CAUSES = 4
_TRIALS_AMONG_CRASHES = 24


@dataclass
class Outcome:
    undone: list[Item] = field(default_factory=list)  # a trial with just these ended the difference
    idle: list[Item] = field(default_factory=list)  # those among them that only the others used
    suspects: Sequence[Item] = ()  # what was left when the search was cut short
    notes: list[Note] = field(default_factory=list)
    is_cut_short: bool = False

    @property
    def is_placed(self) -> bool:
        return any(not isinstance(each, Aspect) for each in self.undone)


class CauseSearch:
    """`question` says how far to look for a further cause. `progress` gets the changes left and the trials done."""

    def __init__(self, lab: Lab, suspect: Suspect, question: Question, progress: Callable[[int, int], None]) -> None:
        self._lab, self._suspect, self._question, self._progress = lab, suspect, question, progress
        good, bad = (stored.task for stored in suspect.cells)
        assert good and bad
        self._tasks, self._aspects = (good, bad), list(aspects_of(good, bad))
        self._is_warm, self._sites = True, ValueSites({}, None)
        self._all_trials: list[MixTrials] = []
        self.outcome = Outcome()
        self.proposed: Answer | None = None

    @property
    def trials(self) -> int:
        return sum(each.count for each in self._all_trials)

    def run(self) -> Outcome:
        try:
            with suppress(NoReplay):
                self._find_changes()
            if not self.outcome.is_placed:
                with suppress(NoReplay):
                    self._find_value(self._propose())
            elif self._suspect.difference.stage in ("init", "data") and isinstance(self.outcome.undone[0], LibraryEdit):
                self._propose()  # for a reproducer
        except (OutOfTime, KeyboardInterrupt) as error:
            self.outcome.is_cut_short = True
            self.outcome.notes.insert(
                0, Note("search-out-of-time" if isinstance(error, OutOfTime) else "search-stopped")
            )
        return self.outcome

    def _propose(self) -> Answer:
        """The line at which the trail of differing values begins."""
        first = self._suspect.difference
        if self.proposed is None:
            self.proposed = self._lab.trail(self._suspect) if first.location and first.stage != "reported" else Answer()
        return self.proposed

    @cached_property
    def files(self) -> FileEdits:
        """Where an argument names a file or a folder, the first side's stands for the second's."""
        good, bad = self._lab.files(0), self._lab.files(1)
        for theirs, own in self._named_paths():
            named = {own + name[len(theirs) :]: good[name] for name in good if f"{name}/".startswith(f"{theirs}/")}
            good = {name: content for name, content in good.items() if not f"{name}/".startswith(f"{own}/")} | named
        return FileEdits(good, bad)

    def _named_paths(self, argument: str | None = None) -> Iterator[tuple[str, str]]:
        files = self._lab.files(0), self._lab.files(1)
        for word in self._tasks[1].command:
            names = placeholders([word])
            if all(name in task.settings.values for task in self._tasks for name in names) and argument in (
                None,
                *names,
            ):
                filled = (fill([word], task.settings.values)[0] for task in self._tasks)
                one, other = (each.rpartition("=")[2].removeprefix("./").rstrip("/").split("/") for each in filled)
                while one[1:] and other[1:] and one[-1] == other[-1]:
                    one, other = one[:-1], other[:-1]
                paths = "/".join(one), "/".join(other)
                are_there = (
                    any(f"{n}/".startswith(f"{path}/") for n in own) for path, own in zip(paths, files, strict=True)
                )
                yield from [paths] * (one != other and all(are_there))

    @cached_property
    def library(self) -> LibraryEdits | None:
        sides = self._lab.census(self._suspect.difference.step)
        return sides and LibraryEdits(*sides)

    def _mix(self, items: Iterable[Item]) -> Mix:
        items = list(items)
        edits = [each for each in items if isinstance(each, Edit | FileEdit)]
        laid = [each for each in items if isinstance(each, LibraryEdit)]
        mix = Mix(
            frozenset(each for each in items if isinstance(each, Aspect)),
            self.files.undone(edits) if edits else {},
            self.library.laid(laid) if laid and self.library else {},
        )
        given = [each.number for each in items if isinstance(each, ValueSite)]
        return self._handing(mix, given) if self._sites.sites else mix

    def _handing(self, mix: Mix, given: Sequence[int], *, surveys: bool = False) -> Mix:
        values = [task.settings.values for task in self._tasks]
        settings = [value for name, value in values[1].items() if value != values[0].get(name)]
        return replace(mix, files=self._sites.files, values={"given": given, "surveys": surveys, "settings": settings})

    def _preload(self, side: int) -> Sequence[str]:
        """A warm process must not have imported what may be laid over, nor a package that imports it."""
        names = self._lab.imports(side) if self._is_warm else ()
        if not (vars(self).get("library") and self.library and not self._sites.sites):
            return names
        changed = {
            path.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for path in self.library.changed
        }
        safe = set(names[: next((at for at, name in enumerate(names) if name in changed), None)])
        tops = {name.partition(".")[0] for name in changed}
        return [
            name
            for name in names
            if (top := name.partition(".")[0]) in safe and (name in safe or top == "torch" not in tops)
        ]

    def _shrinker(self, suspect: Suspect, start: Mix, first: Mix | None = None) -> Shrinker[Item]:
        """A warm process is used only if it shows the same difference."""
        trials, wanted = None, suspect.difference
        if self._preload(1):
            with suppress(NoReplay):
                trials = MixTrials(self._lab, suspect, start, first=first or Mix(), preload=self._preload)
            self._is_warm = bool(trials and trials.difference.step == wanted.step)
        if not (trials and self._is_warm):
            trials = MixTrials(self._lab, suspect, start, first=first or Mix(), preload=lambda _: ())
        self._all_trials.append(own := trials)

        def closing(suspects: Sequence[Item]) -> None:
            self.outcome.suspects = suspects
            self._progress(len(suspects), self.trials)

        return Shrinker(lambda sets: own.end_it(list(map(self._mix, sets))), width=self._lab.width, closing=closing)

    def _find_changes(self) -> None:
        if any(each.may_bring_libraries for each in self._aspects):
            _ = self.library  # first, since it says what a warm process may import
        elif len(self._aspects) < 2 and not any(map(self._is_in_files, self._aspects)):
            self.outcome.undone = list(self._aspects)
            return
        suspect, outcome = self._suspect, self.outcome
        for _ in range(_MOST_CAUSES):
            known = list(outcome.undone)
            found = self._narrowed(self._shrinker(suspect, self._mix(known)), known)
            is_placed = any(not isinstance(each, Aspect) for each in found)
            outcome.undone = [*known, *found] if is_placed or not known else known
            if not is_placed:
                return
            later = self._later_difference(suspect)
            if later is None:
                return
            if later.difference.step <= suspect.difference.step and later.difference.stage == suspect.difference.stage:
                outcome.undone, outcome.notes = known, [Note("ended-only-in-trial")]
                if not self._is_warm:
                    return
                self._is_warm = False
            else:
                suspect = later

    def _later_difference(self, suspect: Suspect) -> Suspect | None:
        """Compares the whole run, in new processes, with exactly the changes that would be named."""
        outcome = self.outcome
        edits = [each for each in outcome.undone if isinstance(each, Edit | FileEdit)]
        idle = self.files.with_idle(edits)[len(edits) :] if edits else []
        good, mended = self._lab.cell(0, Mix()), self._lab.cell(1, self._mix([*outcome.undone, *idle]))
        outcome.notes, outcome.suspects = [Note("checked-to-first-difference")], ()
        self._lab.check_time()
        self._progress(0, self.trials)
        result = compare_runs(self._lab.replays, (good, mended), self._question) if good and mended else None
        self._all_trials[-1].count += 1
        if result is None or not result.steps:
            return None
        outcome.undone += idle
        outcome.idle += idle
        if first := result.first_difference:
            outcome.notes = [Note("later-difference", step=first.step, where=first.where)]
            return replace(suspect, difference=first, hold=result.hold)
        outcome.notes = [
            Note("rest-agrees" if result.verdict == "same" else "no-further-difference", steps=result.steps)
        ]
        return None

    def _is_in_files(self, aspect: Aspect) -> bool:
        return aspect.kind == "files" or (aspect.kind == "argument" and any(self._named_paths(aspect.name)))

    def _narrowed(self, shrinker: Shrinker[Item], known: list[Item]) -> list[Item]:
        open_aspects = [each for each in self._aspects if each not in known]
        chosen = shrinker.shrink(open_aspects, known) if len(open_aspects) > 1 else list[Item](open_aspects)
        for aspect in [each for each in chosen if isinstance(each, Aspect)]:
            rest = [*(each for each in chosen if each != aspect), *known]
            parts = self._in_files(shrinker, rest) if self._is_in_files(aspect) else []
            parts = parts or (self._in_libraries(shrinker, rest) if aspect.may_bring_libraries else [])
            chosen = [*parts, *(each for each in chosen if each != aspect)] if parts else chosen
        return chosen

    def _in_files(self, shrinker: Shrinker[Item], kept: list[Item]) -> list[Item]:
        for pool in (self.files.edits, self.files.whole_files):
            needed = shrinker.shrink([each for each in pool if each not in kept], kept)
            if needed and shrinker.trial([*needed, *kept]):
                return self._with_inseparable(shrinker, needed, kept)
        self.outcome.notes.append(Note("files-ruled-out", count=len(self.files.whole_files)))
        return []

    def _with_inseparable(self, shrinker: Shrinker[Item], needed: list[Item], kept: list[Item]) -> list[Item]:
        """A neighbour that crashes unless it is undone with these belongs to the same change."""
        if None not in shrinker.tried.values():
            return needed
        near = self.files.beside([each for each in needed if isinstance(each, Edit)])
        effects = shrinker.trials([[each, *kept] for each in near])
        whole = [*needed, *(each for each, effect in zip(near, effects, strict=True) if effect is None)]
        return whole if shrinker.trial([*whole, *kept]) else needed

    def _in_libraries(self, shrinker: Shrinker[Item], kept: list[Item]) -> list[Item]:
        if (library := self.library) is None:
            return []
        for whole in library.pools():
            pool = [each for each in whole if each not in kept]
            self.outcome.suspects = pool
            if pool and shrinker.trial([*pool, *kept]) is None and (line := self._propose().explanation):
                near = [each for each in pool if (line.file, line.line) in library.callers.get(each, ())]
                pool = near if near and shrinker.trial([*near, *kept]) is not False else pool
            if runnable := shrinker.runnable(
                pool, kept, _TRIALS_AMONG_CRASHES // (4 if pool[:1] and pool[0].key is None else 1)
            ):
                return self._in_functions(shrinker, library, shrinker.shrink(runnable, kept), kept)
        is_cleared = not library.functions or shrinker.trial([*library.functions, *kept]) is False
        code = "functions-ruled-out" if is_cleared else "functions-inseparable"
        self.outcome.notes.append(Note(code, count=len(library.functions), compiled=tuple(library.compiled)))
        return []

    def _in_functions(
        self, shrinker: Shrinker[Item], library: LibraryEdits, needed: list[Item], kept: list[Item]
    ) -> list[Item]:
        """Goes on to statements, where there is one function."""
        self.outcome.undone = [*kept, *needed]
        if len(needed) > 1 or not (isinstance(whole := needed[0], LibraryEdit) and (parts := library.parts_of(whole))):
            return needed
        fewest = shrinker.shrink(parts, kept)
        return fewest if shrinker.trial([*fewest, *kept]) else needed

    def _find_value(self, proposal: Answer) -> None:
        """Confirms the proposed line. With none, it looks for the first whose value ends the difference."""
        line, outcome = proposal.explanation, self.outcome
        is_from_a_file = any(note.code == "file-differs" for note in proposal.notes)
        if is_from_a_file or self._suspect.are_repeats or Aspect("files") in self._aspects or self._lab.files(1) == {}:
            return
        if any(map(self._is_in_files, self._aspects)) or (
            line and line.cause in ("precision-lost", "nondeterministic")
        ):
            return
        self._sites = ValueSites(self._lab.files(1), (line.file, line.line) if line else None)
        shrinker = self._shrinker(self._suspect, self._handing(Mix(), [], surveys=True), self._handing(Mix(), []))
        seen = sorted(
            self._lab.replays.records(self._all_trials[-1].start.cell, "values.jsonl"), key=lambda each: each["time"]
        )
        differing = {self._sites.sites[each["site"]]: each["is_setting"] for each in reversed(seen)}
        in_order = list(dict.fromkeys(self._sites.sites[each["site"]] for each in seen))
        if line:
            own = [each for each in in_order if each.shown.file == line.file and line.line in each.lines]
            settings = [each for each in own if differing[each]]
            pools = (settings, [each for each in own if each.role != "operand"])
            needed: list[Item] = next((list[Item](pool) for pool in pools if pool and shrinker.trial(pool)), [])
        else:
            pool = [each for each in in_order if each.role == "test" or not differing[each]]
            needed = shrinker.shrink(shrinker.runnable(pool, (), _TRIALS_AMONG_CRASHES))
        outcome.undone = [*needed, *outcome.undone]
        outcome.notes += [Note("value-does-not-end-it")] * bool(line and not needed)
