"""The functions, defaults and constants in which two sides' libraries differ, and the modules with some laid over."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from orchestrator.analysis.causes.code_edits import CodeEdits
from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import shown_diff
from orchestrator.analysis.causes.laying import Laying
from orchestrator.analysis.causes.library_modules import (
    Definition,
    meaning_of,
)
from orchestrator.analysis.causes.releases import Releases, UserLine
from orchestrator.analysis.causes.statements import WORD
from orchestrator.records.explanations import Change

_FEW = 4
_LONGEST_VALUE = 80  # characters


@dataclass(frozen=True)
class LibraryEdit:
    path: str
    key: str | None = None  # of a definition; None for the whole module
    default: str | None = None  # just this parameter's
    statement: Edit | None = None  # just this

    @property
    def whole(self) -> "LibraryEdit":
        return LibraryEdit(self.path, self.key)

    @property
    def top(self) -> str:
        return self.path.removesuffix(".py").partition("/")[0]


class LibraryEdits:
    def __init__(self, releases: Releases) -> None:
        self.releases, self._statements = releases, cache(self._cut)

    def _definitions(self, edit: LibraryEdit) -> tuple[Definition | None, Definition | None]:
        return self.releases.definitions(edit.path, edit.key)

    def functions(self) -> list[LibraryEdit]:
        """Those that ran and differ, in the order of their first calls."""
        names = [{each.name.rpartition(".")[2] for each in side.values()} for side in self.releases.ran]
        return [edit for place in self.releases.callers if self._differs(edit := LibraryEdit(*place), names)]

    def _differs(self, edit: LibraryEdit, names_run: Sequence[set[str]]) -> bool:
        """A method that only one side has counts if it overrides one that the other side ran."""
        good, bad = self._definitions(edit)
        if good and bad:
            return good.is_function == bad.is_function and good.text != bad.text and good.meaning != bad.meaning
        owner, _, name = (edit.key or "").rpartition(".")
        return (
            all(owner in module.classes for module in self.releases.changed[edit.path])
            and name in names_run[bool(good)]
        )

    def _constants(self) -> Iterator[LibraryEdit]:
        """Those that differ, and that a function which ran mentions."""
        words = {word for function in self.releases.ran[1].values() for word in WORD.findall(function.text)}
        for path, (good, bad) in self.releases.changed.items():
            for key, new in bad.definitions.items():
                old, name = good.definitions.get(key), new.name.rpartition(".")[2]
                is_read = name in words and not name.startswith("__") and not new.is_function
                if is_read and old and not old.is_function and old.meaning != new.meaning:
                    yield LibraryEdit(path, key, "")

    def pools(self) -> Iterator[list[LibraryEdit]]:
        """Ever broader. Callers come before what they call, which mostly still takes the older arguments."""
        functions, constants = self.functions(), list(self._constants())
        yield [each for edit in (*functions, *constants) for each in self._literal_defaults(edit)]
        yield functions
        yield [*functions, *constants] if constants else []
        # A release's own modules don't fit another's compiled code.
        changed, compiled = self.releases.changed, self.releases.compiled
        fitting = (edit for edit in map(LibraryEdit, changed) if edit.top not in compiled)
        yield [edit for edit in fitting if len({meaning_of(each.tree) for each in changed[edit.path]}) > 1]

    def _literal_defaults(self, edit: LibraryEdit) -> Iterator[LibraryEdit]:
        """They need nothing else of their release, so their trials rarely crash."""
        good, bad = (each.defaults if each else {} for each in self._definitions(edit))
        for name in sorted(good.keys() & bad.keys()):
            is_literal = not any(isinstance(each, ast.Name) for each in ast.walk(good[name]))
            if is_literal and ast.dump(good[name]) != ast.dump(bad[name]):
                yield replace(edit, default=name)

    def _texts(self, edit: LibraryEdit) -> tuple[str, str]:
        if edit.key is None:
            return self.releases.changed[edit.path][0].text, self.releases.changed[edit.path][1].text
        good, bad = self._definitions(edit)
        return good.indented_as(bad or good) if good else "", bad.text if bad else ""

    def _cut(self, whole: LibraryEdit) -> CodeEdits:
        good, bad = self._texts(whole)
        return CodeEdits({whole.path: good}, {whole.path: bad})

    def parts_of(self, edit: LibraryEdit) -> list[LibraryEdit]:
        if edit.default is not None or edit.statement or not all(self._texts(edit)):
            return []
        return [replace(edit, statement=each) for each in self._statements(edit).edits]

    def _laid_text(self, whole: LibraryEdit, edits: Collection[LibraryEdit]) -> str:
        if whole in edits:
            return self._texts(whole)[0]
        if statements := [each.statement for each in edits if each.statement]:
            return self._statements(whole).undone(statements)[whole.path] or ""
        good, bad = self._definitions(whole)
        assert good and bad
        return bad.with_defaults({each.default or "": good.defaults[each.default or ""] for each in edits})

    def laid(self, edits: Collection[LibraryEdit]) -> dict[str, str]:
        """The source of each module that changes, with whatever else of the first side's release the edits need."""
        laying = Laying(self.releases)
        for own in self.by_function(edits):
            laying.put(own[0].path, own[0].key, self._laid_text(own[0].whole, own))
        return laying.sources()

    @staticmethod
    def by_function(edits: Collection[LibraryEdit]) -> list[list[LibraryEdit]]:
        groups = defaultdict(list)
        for edit in edits:
            groups[edit.whole].append(edit)
        return list(groups.values())

    def as_changes(self, edits: Collection[LibraryEdit]) -> list[list[LibraryEdit]]:
        """A few statements are a change each. More are told by their functions."""
        return [[each] for each in edits] if len(edits) <= _FEW else self.by_function(edits)

    def described(self, edits: Sequence[LibraryEdit]) -> Change:
        """Of one function. Its diff has only the hunks that matter, where those are known."""
        edit, whole = edits[0], edits[0].whole
        good, bad = self._definitions(whole)
        facts = [side.packages.get(whole.top, {}) for side in self.releases.sides]
        versions = [str(each.get("commit", "")[:12] or each.get("version", "")) for each in facts]
        change = Change(
            kind="library",
            package=facts[1].get("name", whole.top),
            versions=(versions[0], versions[1]) if versions[0] != versions[1] else None,
            file=whole.path,
            line=bad.node.lineno if bad else None,
            function=next((each.name for each in (bad, good) if each and each.is_function), None),
            diff=self.laid_diff(edits),
        )
        if edit.statement:
            place = self._statements(whole).place_of(edit.statement).bad
            line = place.line + (bad.first_line - 1 if bad else 0)
            return replace(change, line=line, function=change.function or place.function or None)
        if edit.default is not None and good and bad:
            old, new = (ast.unparse(each.defaults[edit.default])[:_LONGEST_VALUE] for each in (good, bad))
            return replace(
                change, line=bad.defaults[edit.default].lineno, key=edit.default or bad.name, good=old, bad=new
            )
        return change

    def whole_diff(self, edit: LibraryEdit) -> str:
        return shown_diff(*self._texts(edit), 2)

    def laid_diff(self, edits: Sequence[LibraryEdit]) -> str:
        whole = edits[0].whole
        return shown_diff(*self._texts(whole), 2, where=self._laid_text(whole, edits))

    def run_under(self, line: UserLine) -> list[LibraryEdit]:
        """The changed functions that one line of the user's led to."""
        return [edit for edit in self.functions() if line in self.releases.callers[edit.path, edit.key or ""]]

    def called_from(self, edit: LibraryEdit) -> list[UserLine]:
        """The user's lines that led to it, or else into its module or package."""
        callers = {LibraryEdit(*place): lines for place, lines in self.releases.callers.items() if lines}
        nearest = min(
            callers, key=lambda each: (each.top != edit.top, each.path != edit.path, each.key != edit.key), default=None
        )
        return callers[nearest] if nearest else []
