"""All that differs between two sides' files: statements, keys, lines of other settings, and whole files."""

import ast
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from orchestrator.analysis.causes.code_edits import CodeEdits
from orchestrator.analysis.causes.code_rows import Breadth, Edit
from orchestrator.analysis.causes.setting_edits import Key, TomlEdits, YamlEdits
from orchestrator.analysis.causes.statements import lines_of, statements_in
from orchestrator.records.explanations import Change, SourceLine

Contents = Mapping[str, bytes | None]  # by path; None for a file that isn't there
_LINE_BY_LINE = (".py", ".sh", ".bash", ".cfg", ".ini", ".gin", ".conf", ".env", ".args", ".yaml", ".yml", ".toml")
_LARGEST_SETTINGS, _MOST_KEYS = 2**18, 500  # any more is data
_MARK = "\ufeff"


@dataclass(frozen=True)
class FileEdit:
    file: str
    key: Key | None = None  # None for the whole file


@dataclass(frozen=True)
class Described:
    change: Change
    shown: SourceLine  # the user's line
    other_line: SourceLine | None = None
    free_names: frozenset[str] = frozenset()  # which may have been otherwise when the change was committed


class LineEdits:
    """For settings in a format that orch doesn't parse."""

    def __init__(self, good: str, bad: str) -> None:
        old, new = lines_of(good), lines_of(bad)
        self._pieces: list[tuple[str, str]] = []
        for _, start, end, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            lines = old[start:end], new[first:last]
            is_even = len(lines[0]) == len(lines[1])
            self._pieces += zip(*lines, strict=True) if is_even else [("".join(lines[0]), "".join(lines[1]))]
        self.values: dict[Key, tuple[str | None, str | None]] = {
            (str(at),): (None, None) for at, (one, other) in enumerate(self._pieces) if one.split() != other.split()
        }

    def undone(self, keys: Collection[Key]) -> str:
        return "".join(piece[(str(at),) not in keys] for at, piece in enumerate(self._pieces))


class FileEdits:
    def __init__(self, good: Mapping[str, bytes], bad: Mapping[str, bytes]) -> None:
        self.good, self.bad = good, bad
        names = sorted(name for name in good.keys() | bad.keys() if good.get(name) != bad.get(name))
        code = [name for name in names if name.endswith(".py") and _is_python(good.get(name), bad.get(name))]
        self._code = CodeEdits(*({name: text_of(side[name]) for name in code if name in side} for side in (good, bad)))
        self._keyed = {name: found for name in names if name not in code and (found := self._keys_of(name))}
        keys = [FileEdit(name, key) for name, each in self._keyed.items() for key in each.values]
        narrow = [edit for edit in self._code.edits if edit.breadth == Breadth.STATEMENT]
        data = [FileEdit(name) for name in names if name not in code and name not in self._keyed]
        self.edits: list[Edit | FileEdit] = [*keys, *narrow, *data, *self._code.edits[len(narrow) :]]
        self.whole_files = list(map(FileEdit, names))

    def _keys_of(self, name: str) -> YamlEdits | TomlEdits | LineEdits | None:
        if name not in self.good or name not in self.bad or len(self.bad[name]) > _LARGEST_SETTINGS:
            return None
        texts = text_of(self.good[name]), text_of(self.bad[name])
        if name.endswith((".yaml", ".yml", ".json", ".toml")):
            with suppress(ValueError, RecursionError):
                found = TomlEdits(*texts) if name.endswith(".toml") else YamlEdits(*texts)
                if found.values:
                    return found if len(found.values) <= _MOST_KEYS else None
        return LineEdits(*texts) if name.endswith(_LINE_BY_LINE) else None

    def with_idle(self, edits: Collection[Edit | FileEdit]) -> list[Edit | FileEdit]:
        return [*edits, *self._code.left_idle([each for each in edits if isinstance(each, Edit)])]

    def beside(self, edits: Collection[Edit]) -> list[Edit]:
        """The other edits within two lines of these."""
        places = {each: self._code.place_of(each).bad for each in self._code.edits}
        near = {(places[each].file, places[each].line + step) for each in edits for step in range(-2, 3)}
        return [each for each, place in places.items() if (place.file, place.line) in near and each not in edits]

    def undone(self, edits: Collection[Edit | FileEdit]) -> Contents:
        """The files that change."""
        texts = self._code.undone([each for each in edits if isinstance(each, Edit)])
        others = [each for each in edits if isinstance(each, FileEdit)]
        for name in {each.file for each in others if each.key}:
            texts[name] = self._keyed[name].undone([each.key for each in others if each.file == name and each.key])
        found = {name: None if text is None else bytes_of(text, self.bad.get(name)) for name, text in texts.items()}
        return found | {each.file: self.good.get(each.file) for each in others if not each.key}

    def described(self, edit: Edit | FileEdit, others: Collection[Edit | FileEdit] = ()) -> Described:
        """Given `others`, which are all that was undone, its diff has no idle edit beyond those."""
        together = self.with_idle([edit])
        diff = "".join(self._diffs(self.undone([each for each in together if not others or each in others])))
        if isinstance(edit, Edit):
            place = self._code.place_of(edit, [each for each in together[1:] if isinstance(each, Edit)])
            change = Change(kind="code", file=place.bad.file, line=place.bad.line, diff=diff)
            change = replace(change, function=place.bad.function or None)
            return Described(change, place.bad, place.good, place.free_names)
        if edit.key is None and not edit.file.endswith(_LINE_BY_LINE):
            return Described(Change(kind="file", file=edit.file), SourceLine(file=edit.file, line=1))
        old, new = (lines_of(text_of(side.get(edit.file) or b"")) for side in (self.undone([edit]), self.bad))
        first = next((at for at, line in enumerate(new) if old[at : at + 1] != [line]), max(len(new) - 1, 0))
        keyed = self._keyed.get(edit.file)
        good, bad = keyed.values[edit.key] if keyed and edit.key else (None, None)
        key = ".".join(edit.key) if edit.key and not isinstance(keyed, LineEdits) else None
        shown = SourceLine(
            file=edit.file, line=first + 1, code="" if key and bad is None else "".join(new[first : first + 1]).strip()
        )
        change = Change(kind="setting" if key else "code", file=edit.file, line=first + 1, diff=diff)
        return Described(replace(change, key=key, good=good, bad=bad), shown)

    def _diffs(self, contents: Contents) -> Iterator[str]:
        for name, content in sorted(contents.items()):
            if name.endswith((*_LINE_BY_LINE, ".json")):
                yield f"--- {name}\n" * (len(contents) > 1)
                yield shown_diff(text_of(content or b""), text_of(self.bad.get(name, b"")))


def shown_diff(good: str, bad: str, context: int = 0, *, where: str | None = None) -> str:
    """With `where`, only the hunks that touch a line in which `bad` differs from that text."""
    old, new = ([line.rstrip() for line in lines_of(text)] for text in (good, bad))
    hunks = list(SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(context))
    if where is not None:
        edits = SequenceMatcher(None, [line.rstrip() for line in lines_of(where)], new, autojunk=False).get_opcodes()
        spans = [(first, last) for edit, _, _, first, last in edits if edit != "equal"]
        hunks = [each for each in hunks if any(first <= each[-1][4] and each[0][3] <= last for first, last in spans)]

    def lines(edit: str, start: int, end: int, first: int, last: int) -> list[str]:
        sides = [(" ", new[first:last])] if edit == "equal" else [("-", old[start:end]), ("+", new[first:last])]
        return [f"{sign}{line}\n" for sign, own in sides for line in own]

    return "...\n".join("".join(line for each in hunk for line in lines(*each)) for hunk in hunks)


def text_of(content: bytes) -> str:
    """Any bytes come back as they were."""
    return content.decode(errors="surrogateescape").removeprefix(_MARK)


def bytes_of(text: str, like: bytes | None) -> bytes:
    return (_MARK * (like or b"").startswith(_MARK.encode()) + text).encode(errors="surrogateescape")


def parsed(source: bytes | str) -> ast.Module | None:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(source)
    return None


def _is_python(*contents: bytes | None) -> bool:
    try:
        return all(statements_in(text_of(each or b"")) for each in contents)
    except SyntaxError:
        return False
