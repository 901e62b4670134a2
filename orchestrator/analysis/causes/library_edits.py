"""The functions, defaults and constants in which two sides' libraries differ, and the modules with some laid over."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from orchestrator.analysis.causes.code_edits import CodeEdits
from orchestrator.analysis.causes.code_rows import Edit
from orchestrator.analysis.causes.file_edits import parsed, shown_diff
from orchestrator.analysis.causes.library_modules import (
    Definition,
    LibraryModule,
    first_line,
    meaning_of,
    only_importing,
)
from orchestrator.analysis.causes.statements import WORD
from orchestrator.records.explanations import Change

UserLine = tuple[str, int]
_LONGEST_DIFF, _LONGEST_VALUE = 60, 80  # lines, and characters


@dataclass(frozen=True)
class Census:
    """What one side ran of its libraries."""

    sources: Mapping[str, bytes]  # of every module that it imported, by its path in site-packages
    calls: Sequence[Mapping[str, Any]]  # in the order of each function's first call
    packages: Mapping[str, Mapping[str, Any]]  # by the name under which each is imported

    def path_of(self, module: str) -> str | None:
        stem = module.replace(".", "/")
        return next((path for path in (f"{stem}.py", f"{stem}/__init__.py") if path in self.sources), None)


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
    def __init__(self, good: Census, bad: Census) -> None:
        self._sides = (good, bad)
        self._module, self._statements = cache(self._read), cache(self._cut)
        differing = (path for path, source in bad.sources.items() if good.sources.get(path, source) != source)
        self.changed = {path: sides for path in differing if (sides := self._both(path))}
        self.callers: dict[LibraryEdit, list[UserLine]] = {}
        ran: tuple[dict[LibraryEdit, Definition], ...] = ({}, {})
        for side in (1, 0):
            for call in (each for each in self._sides[side].calls if not each["at_import"]):
                path = self._sides[side].path_of(call["module"] or "") or ""
                if path in self.changed and (key := self.changed[path][side].function_at(call["line"])):
                    ran[side][edit := LibraryEdit(path, key)] = self.changed[path][side].definitions[key]
                    self.callers.setdefault(edit, []).extend([tuple(call["caller"])] if "caller" in call else [])
        self._ran_before = ran[0]
        names = [{each.name.rpartition(".")[2] for each in side.values()} for side in ran]
        self.functions = [edit for edit in self.callers if self._differs(edit, names)]
        self._constants = list(self._changed_constants(ran[1]))

    def _read(self, side: int, path: str) -> LibraryModule | None:
        with suppress(KeyError, ValueError):
            return LibraryModule(path, self._sides[side].sources[path])
        return None

    def _both(self, path: str) -> tuple[LibraryModule, LibraryModule] | None:
        good, bad = self._module(0, path), self._module(1, path)
        return (good, bad) if good and bad else None

    def _definitions(self, edit: LibraryEdit) -> tuple[Definition | None, Definition | None]:
        good, bad = (module.definitions.get(edit.key or "") for module in self.changed[edit.path])
        return good, bad

    def _differs(self, edit: LibraryEdit, names_run: Sequence[set[str]]) -> bool:
        """A method that only one side has counts if it overrides one that the other side ran."""
        good, bad = self._definitions(edit)
        if good and bad:
            return good.is_function == bad.is_function and good.text != bad.text and good.meaning != bad.meaning
        owner, _, name = (edit.key or "").rpartition(".")
        return all(owner in module.classes for module in self.changed[edit.path]) and name in names_run[bool(good)]

    def _changed_constants(self, ran: Mapping[LibraryEdit, Definition]) -> Iterator[LibraryEdit]:
        readers: dict[str, list[UserLine]] = defaultdict(list)
        for edit, function in ran.items():
            for word in set(WORD.findall(function.text)):
                readers[word] += self.callers[edit][:1]
        for path, (good, bad) in self.changed.items():
            for key, new in bad.definitions.items():
                old, name = good.definitions.get(key), new.name.rpartition(".")[2]
                is_read = name in readers and not name.startswith("__") and not new.is_function
                if is_read and old and not old.is_function and old.meaning != new.meaning:
                    self.callers[edit := LibraryEdit(path, key, "")] = readers[name]
                    yield edit

    def pools(self) -> Iterator[list[LibraryEdit]]:
        """Ever broader. Callers come before what they call, which mostly still takes the older arguments."""
        plain = [each for each in self._constants if _is_literal(self._definitions(each)[0], "")]
        yield [*(each for edit in self.functions for each in self._defaults(edit)), *plain]
        yield self.functions
        yield [*self.functions, *self._constants] if self._constants else []
        # A release's own modules don't fit another's compiled code.
        fitting = (edit for edit in map(LibraryEdit, self.changed) if edit.top not in self.compiled)
        yield [edit for edit in fitting if len({meaning_of(each.tree) for each in self.changed[edit.path]}) > 1]

    @property
    def compiled(self) -> list[str]:
        """The packages with compiled code whose releases differ."""
        good, bad = (side.packages for side in self._sides)
        return [top for top, facts in bad.items() if facts["has_compiled_code"] and good.get(top, facts) != facts]

    def _defaults(self, edit: LibraryEdit) -> Iterator[LibraryEdit]:
        good, bad = self._definitions(edit)
        for name in sorted(good.defaults.keys() & bad.defaults.keys()) if good and bad else ():
            if (
                good
                and bad
                and _is_literal(good, name)
                and ast.dump(good.defaults[name]) != ast.dump(bad.defaults[name])
            ):
                yield replace(edit, default=name)

    def _texts(self, edit: LibraryEdit) -> tuple[str, str]:
        if edit.key is None:
            return self.changed[edit.path][0].text, self.changed[edit.path][1].text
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
        laying = _Laying(self)
        for own in self.by_function(edits):
            laying.put(own[0].whole, self._laid_text(own[0].whole, own))
        return laying.sources()

    @staticmethod
    def by_function(edits: Collection[LibraryEdit]) -> list[list[LibraryEdit]]:
        groups = defaultdict(list)
        for edit in edits:
            groups[edit.whole].append(edit)
        return list(groups.values())

    def described(self, edits: Sequence[LibraryEdit]) -> Change:
        """Of one function."""
        edit, whole = edits[0], edits[0].whole
        good, bad = self._definitions(whole)
        facts = [side.packages.get(whole.top, {}) for side in self._sides]
        versions = [str(each.get("commit", "")[:12] or each.get("version", "")) for each in facts]
        diff = self.whole_diff(whole)
        if whole.key is None or edit.default is not None or diff.count("\n") > _LONGEST_DIFF:
            diff = self.laid_diff(edits)
        change = Change(
            kind="library",
            package=facts[1].get("name", whole.top),
            versions=(versions[0], versions[1]) if versions[0] != versions[1] else None,
            file=whole.path,
            line=bad.node.lineno if bad else None,
            function=next((each.name for each in (bad, good) if each and each.is_function), None),
            diff=diff,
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

    def versions(self) -> dict[str, tuple[str, str]]:
        """Of Python, torch and the packages that differ."""
        good, bad = ({each["name"]: each.get("version", "") for each in side.packages.values()} for side in self._sides)
        names = [name for name in bad if name in ("python", "torch") or good.get(name, bad[name]) != bad[name]]
        return {name: (good.get(name, ""), bad[name]) for name in sorted(names)}

    def called_from(self, edit: LibraryEdit) -> list[UserLine]:
        """The user's lines that led to it, or else into its module or package."""
        nearest = sorted(
            self.callers, key=lambda each: (each.top != edit.top, each.path != edit.path, each.key != edit.key)
        )
        return next((self.callers[each] for each in nearest if self.callers[each]), [])

    def origin(self, edit: LibraryEdit) -> tuple[str, str, str] | None:
        """The repository and the two commits of a package that both sides have from git."""
        good, bad = (side.packages.get(edit.top, {}) for side in self._sides)
        return (bad["repository"], good["commit"], bad["commit"]) if "commit" in good and "commit" in bad else None


def _is_literal(definition: Definition | None, name: str) -> bool:
    return bool(definition) and not any(isinstance(each, ast.Name) for each in ast.walk(definition.defaults[name]))  # type: ignore[union-attr]


class _Laying:
    """A function may need the helpers, methods and imports of its own release."""

    def __init__(self, library: LibraryEdits) -> None:
        self._library, self._module = library, library._module
        self._whole: dict[str, str] = {}
        self._spans: dict[str, list[tuple[int, int, str]]] = defaultdict(list)  # lines to replace, from 0
        self._added: set[tuple[str, str]] = set()

    def put(self, edit: LibraryEdit, text: str) -> None:
        (good, bad), module = self._library._definitions(edit), self._library.changed[edit.path][1]
        self._added.add((edit.path, edit.key or ""))
        if edit.key is None:
            self._whole[edit.path], before = text, 0
        elif bad:
            self._spans[edit.path].append(
                (bad.first_line - 1, bad.node.end_lineno or 0, text or f"{' ' * bad.node.col_offset}pass\n")
            )
            before = bad.top_line - 1
        else:
            owner = module.classes[edit.key.rpartition(".")[0]]
            self._spans[edit.path].append((owner.end_lineno or 0, owner.end_lineno or 0, text))
            before = first_line(owner) - 1
        if good or edit.key is None:
            self._supply(edit.path, parsed(f"if 1:\n{text}" if text[:1].isspace() and edit.key else text), before)

    def _supply(self, path: str, code: ast.AST | None, before: int) -> None:
        if code is None or (good := self._module(0, path)) is None:
            return
        for module, name in good.imports_in(code):
            self._import(module, name)
        nodes = list(ast.walk(code))
        for name in dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name)):
            self._bind(path, name, before)
        attributes = {each.attr for each in nodes if isinstance(each, ast.Attribute)}
        for edit, function in self._library._ran_before.items():
            owner, _, name = function.name.rpartition(".")
            bad = self._library.changed[edit.path][1]
            if name in attributes and edit.key not in bad.definitions and (edit.path, edit.key) not in self._added:
                if owner in bad.classes:
                    self.put(edit, function.text)
                elif not owner:
                    self._bind(edit.path, name, len(bad.lines))

    def _bind(self, path: str, name: str, before: int) -> None:
        good, bad = self._module(0, path), self._module(1, path)
        if good and bad and name in good.bindings.keys() - bad.bindings.keys() and (path, name) not in self._added:
            self._added.add((path, name))
            statement = only_importing(good.bindings[name], name)
            self._supply(path, statement, before)
            self._spans[path].append((before, before, f"{ast.unparse(statement)}\n"))

    def _import(self, module: str, name: str) -> None:
        good, bad = self._library._sides
        parts = module.split(".")
        for each in [*(".".join(parts[:end]) for end in range(1, len(parts) + 1)), f"{module}.{name}"]:
            path = good.path_of(each)
            if path and not bad.path_of(each) and path not in self._whole and (source := self._module(0, path)):
                self._whole[path] = source.text
                self._supply(path, source.tree, 0)
        if (path := good.path_of(module)) and (own := self._module(1, path)):
            self._bind(path, name, len(own.lines))

    def sources(self) -> dict[str, str]:
        found = {}
        for path, spans in self._spans.items():
            module = self._module(1, path)
            lines = list(module.lines if module else ())
            # From the end, and so that what is inserted at one place keeps its order, methods first.
            for start, end, text in reversed(sorted(spans, key=lambda span: (*span[:2], not span[2][:1].isspace()))):  # noqa: C413
                lines[start:end] = [text]
            found[path] = "".join(lines)
        return found | self._whole
