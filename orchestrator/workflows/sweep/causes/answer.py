"""From a search's outcome to an explanation, with its patch and its bug report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.causes import mixes
from orchestrator.analysis.causes.candidates import Item
from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import Described, FileEdit, text_of
from orchestrator.analysis.causes.library_edits import LibraryEdit, LibraryEdits
from orchestrator.analysis.causes.search import CauseSearch
from orchestrator.analysis.causes.statements import lines_of
from orchestrator.analysis.causes.value_sites import ValueSite
from orchestrator.analysis.explain.replaying import Answer, Suspect
from orchestrator.files import digest, write_atomically
from orchestrator.notebooks import SCRIPT_ENDING, script_name
from orchestrator.phrases import counted
from orchestrator.records.explanations import Change, Explanation, SourceLine
from orchestrator.records.lockstep import Question
from orchestrator.records.notes import Note
from orchestrator.redaction import command_secrets, private_values, redact, secret_values
from orchestrator.report.exports.bug_report import render_bug_report
from orchestrator.report.text.notes import worded
from orchestrator.store.code import may_hold_secret
from orchestrator.workflows.sweep.causes.commits import with_commit, with_library_commit
from orchestrator.workflows.sweep.causes.lab import PairLab
from orchestrator.workflows.sweep.causes.patches import masked, patch_for, without_secrets
from orchestrator.workflows.sweep.notebook_lines import NotebookLines

_MOST_SUSPECTS = 5
_LONGEST_SCRIPT = 120  # lines, in a bug report


def find_cause(lab: PairLab, suspect: Suspect, question: Question) -> Answer:
    def progress(left: int, trials: int) -> None:
        what = f"{counted(left, 'change')} left" if left else "comparing the whole run with that undone"
        lab.session.say(f"Finding the cause: {counted(trials, 'trial')} done, {what}.")

    search = CauseSearch(lab, suspect, question, progress)
    with lab.quietly():
        search.run()
        return _WriteUp(lab, suspect, search).answer()


class _WriteUp:
    def __init__(self, lab: PairLab, suspect: Suspect, search: CauseSearch) -> None:
        self._lab, self._suspect, self._search, self._outcome = lab, suspect, search, search.outcome
        variables, command = lab.tasks[1].settings.env, (*lab.tasks[0].command, *lab.tasks[1].command)
        self._secrets = secret_values(variables) + command_secrets(command)
        self._secrets += private_values(variables, lab.tasks[1].cell.axes, words=False)

    def answer(self) -> Answer:
        undone, notes = self._outcome.undone, tuple(self._outcome.notes)
        edits = [each for each in undone if isinstance(each, Edit | FileEdit)]
        laid = [each for each in undone if isinstance(each, LibraryEdit)]
        values = [each for each in undone if isinstance(each, ValueSite)]
        settings = [mixes.described(each, *self._lab.tasks) for each in undone if isinstance(each, mixes.Aspect)]
        library = self._search.candidates.library if laid else None
        if edits:
            found = self._of_files(edits)
        elif library:
            found = self._of_library(library, laid)
        elif values:
            found = self._of_values(values)
        else:
            return self._unconfirmed([each for each in settings if each.key], notes)
        changes = [*found.changes, *(self._library_changes(library, laid) if library else ())]
        changes += [each for each in settings if each.key or not values]
        found = replace(
            found,
            code=masked(found.code, found.file, self._secrets).strip(),
            confirmed=True,
            changes=tuple(without_secrets(each, self._secrets) for each in changes),
            trials=self._search.trials,
            notes=(*found.notes, *notes),
        )
        return Answer(self._with_bug_report(found, library, laid) if library else found)

    def _unconfirmed(self, settings: Sequence[Change], notes: tuple[Note, ...]) -> Answer:
        if self._outcome.is_cut_short and (left := self._outcome.suspects):
            places = tuple(filter(None, map(self._place_of, left[:_MOST_SUSPECTS])))
            notes = (*notes, Note("suspects-left", count=len(left), places=places, trials=self._search.trials))
        proposal = self._search.proposed or Answer()
        if found := proposal.explanation:
            other = found.other_line and self._masked(found.other_line)
            found = replace(found, code=masked(found.code, found.file, self._secrets), other_line=other)
            found = replace(found, cells=(self._suspect.cells[0].id, self._suspect.cells[1].id))
            found = replace(found, changes=tuple(settings), trials=self._search.trials, notes=(*found.notes, *notes))
            return replace(proposal, explanation=found)
        reasons = (*proposal.notes, *notes) or (Note("no-line-found"),)
        enough = [Note("settings-suffice", keys=tuple(each.key for each in settings))]
        return Answer(notes=(*reasons, *enough * bool(settings and self._search.trials)))

    def _masked(self, line: SourceLine) -> SourceLine:
        return replace(line, code=masked(line.code, line.file, self._secrets))

    def _place_of(self, item: Item) -> str | None:
        if isinstance(item, Edit | FileEdit):
            shown = self._search.candidates.files.described(item).shown
            return f"{shown.file}:{shown.line}"
        if isinstance(item, ValueSite):
            return f"{item.shown.file}:{item.shown.line}"
        return (item.key or item.path) if isinstance(item, LibraryEdit) else getattr(item, "name", None)

    def _at(self, line: SourceLine, summary: Note) -> Explanation:
        first, cells = self._suspect.difference, self._suspect.cells
        return Explanation(
            file=line.file,
            line=line.line,
            code=line.code,
            step=first.step,
            stage=first.stage,
            cause="precision-lost" if first.is_precision_lost else "result-differs",
            summary=summary,
            cells=(cells[0].id, cells[1].id),
            labels=self._suspect.labels,
            stepped_over=self._suspect.stepped_over,
        )

    def _of_files(self, edits: Sequence[Edit | FileEdit]) -> Explanation:
        files, snapshot = self._search.candidates.files, self._lab.tasks[1].snapshot
        own = [each for each in edits if each not in self._outcome.idle]
        own.sort(key=lambda each: getattr(each, "breadth", 0))
        named: dict[object, Described] = {}
        for each in (files.described(edit, edits) for edit in own):
            named.setdefault((each.shown, each.other_line, each.change.key), each)
        revisions = (self._lab.tasks[0].settings.revision, self._lab.tasks[1].settings.revision)
        changes = [
            with_commit(each.change, snapshot.workdir, revisions, each.free_names)
            if revisions[0] != revisions[1]
            else each.change
            for each in named.values()
        ]
        lead = next(iter(named.values()))
        found = self._at(lead.shown, Note("undoing-ends-it", count=len(changes)))
        other = lead.other_line and self._masked(lead.other_line)
        cause = found.cause if found.cause == "precision-lost" else "code-differs"
        found = replace(found, cause=cause, changes=tuple(changes), other_line=other)
        fixed = files.undone(edits)
        if any(name.endswith(SCRIPT_ENDING) for name in fixed):  # a patch of the script wouldn't fit the notebook
            return found
        if patch := patch_for(snapshot.workdir, files.bad, fixed, self._secrets):
            return replace(found, patch=self._written("fix.patch", patch))
        return replace(found, notes=(Note("no-patch"),))

    def _of_library(self, library: LibraryEdits, laid: Sequence[LibraryEdit]) -> Explanation:
        """The line trace has the call's values, and perhaps a reproducer. Within a model it has neither."""
        callers = [line for edit in laid for line in library.called_from(edit)]
        summary = Note("laying-over-ends-it", count=len(library.as_changes(laid)), good=self._suspect.labels[0])
        traced = self._search.proposed and self._search.proposed.explanation
        if traced and ((traced.file, traced.line) in callers or not callers):
            return replace(traced, summary=summary)
        script = next((word for word in map(script_name, self._lab.tasks[1].command) if word in self._lab.files(1)), "")
        file, line = callers[0] if callers else (script, 1)
        code = "".join(lines_of(text_of(self._lab.files(1).get(file, b"")))[line - 1 : line]).strip()
        return self._at(SourceLine(file=file, line=line, code=code), summary)

    def _library_changes(self, library: LibraryEdits, laid: Sequence[LibraryEdit]) -> list[Change]:
        changes = []
        for edits in library.as_changes(laid):
            change, origin = library.described(edits), library.releases.origin(edits[0].top)
            changes.append(with_library_commit(change, origin) if origin else change)
        return changes

    def _of_values(self, sites: Sequence[ValueSite]) -> Explanation:
        traced = self._search.proposed and self._search.proposed.explanation
        found = traced or self._at(sites[0].shown, Note("first-value-that-matters"))
        lines = [found] if traced else [each.shown for each in sites]
        changes = tuple(dict.fromkeys(Change(kind="value", file=each.file, line=each.line) for each in lines))
        return replace(
            found, changes=changes, notes=(*found.notes, Note("value-ends-it", good=self._suspect.labels[0]))
        )

    def _with_bug_report(self, found: Explanation, library: LibraryEdits, laid: Sequence[LibraryEdit]) -> Explanation:
        task = self._lab.tasks[1]
        script = Path(found.reproducer).read_bytes() if found.reproducer else self._lab.files(1).get(found.file, b"")
        is_shown = script.count(b"\n") <= _LONGEST_SCRIPT and not may_hold_secret(found.file, script, self._secrets)
        shown = found
        if found.file.endswith(SCRIPT_ENDING):
            shown = NotebookLines(self._lab.session, self._lab.sweep, self._lab.tasks).in_cells(found)
        report = render_bug_report(
            worded(shown),
            worded(self._suspect.difference),
            diffs=[library.whole_diff(edits[0]) for edits in library.as_changes(laid)],
            versions=library.releases.versions(),
            command=[redact(word, self._secrets) for word in mixes.shown_command(task)],
            script=text_of(script) if is_shown or found.reproducer else None,
        )
        return replace(found, bug_report=self._written("bug-report.md", report.encode(errors="replace")))

    def _written(self, name: str, content: bytes) -> str:
        path = self._lab.sweep.folder / "causes" / digest(content.hex(), 8) / name
        write_atomically(path, content)
        return str(path.absolute())
