"""Cuts the differences between two versions of some Python files into edits that can be undone one at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from enum import IntEnum
from pathlib import PurePosixPath

from orchestrator.analysis.causes.statements import WORD, Statement, lines_of, paired, renames_in

Files = Mapping[str, Sequence[Statement]]
_CLAUSES = ("else", "elif", "except", "finally")


class Breadth(IntEnum):
    """Where a narrow edit and a broad one would each end a difference, the narrow one is the answer."""

    STATEMENT = 0
    BLOCK = 1
    RENAME = 2
    MOVE = 3


@dataclass(eq=False)
class Edit:
    breadth: Breadth
    needs: set["Edit"] = field(default_factory=set)  # to be undone with it
    users: set["Edit"] = field(default_factory=set)  # of what it added, which is idle once those are undone


@dataclass(eq=False)
class Piece:
    """A statement's text, or one argument's where each has a line."""

    good: str
    bad: str
    offset: int = 0  # lines into the statement
    edit: Edit | None = None
    swaps: list[tuple[re.Match[str], re.Match[str]]] = field(default_factory=list)  # a name that took another's place


@dataclass(eq=False)
class Row:
    file: str
    good: Statement | None
    bad: Statement | None
    pieces: list[Piece]
    moved_in: Edit | None = None  # undoing that takes the row away
    shift: Edit | None = None  # it stands in another block

    @property
    def statement(self) -> Statement:
        found = self.bad or self.good
        assert found
        return found

    @property
    def is_lone(self) -> bool:
        return not (self.good and self.bad)

    @property
    def edits(self) -> list[Edit]:
        return [piece.edit for piece in self.pieces if piece.edit]


class CodeRows:
    def __init__(self, good: Files, bad: Files) -> None:
        self._good, self._bad = good, bad
        self._moves: dict[tuple[str, str], tuple[Edit, set[str]]] = {}
        self.renames: dict[tuple[str, str], Edit] = {}
        self.row_of: dict[Statement, Row] = {}
        moved = dict(self._moved_blocks())
        self.rows: dict[str, list[Row]] = {}
        renames: set[tuple[str, str]] = set()
        bound = [{word for file in side.values() for each in file for word in each.binds} for side in (good, bad)]
        for name in sorted(good.keys() | bad.keys()):
            found = renames_in(good.get(name, ()), bad.get(name, ()), bound[0], bound[1])
            self.rows[name] = list(self._rows(name, moved, found))
            renames.update((dict(self._swapped_where_set(name)) | found).items())
        self.all = [row for rows in self.rows.values() for row in rows]
        for row in self.all:
            self.row_of |= {each: row for each in (row.good, row.bad) if each and not (each is row.good and row.edits)}
        for piece in (piece for row in self.all for piece in row.pieces):
            piece.swaps = [(old, new) for old, new in piece.swaps if (old[0], new[0]) in renames]
            self.renames |= {(old[0], new[0]): Edit(Breadth.RENAME) for old, new in piece.swaps}
        for rows in self.rows.values():
            self._give_edits(rows)
        self._uses: dict[Edit, set[Edit]] = defaultdict(set)  # of each definition that only one side has
        self._link_names()
        self._join_single_uses()

    def _moved_blocks(self) -> Iterator[tuple[Statement, tuple[list[Statement], list[Statement], Edit]]]:
        """Top-level definitions that both sides have in other places. Each side's first statement leads to both."""
        left: tuple[dict[str, tuple[str, list[Statement]]], ...] = ({}, {})
        for name in self._good.keys() | self._bad.keys():
            blocks = [_definitions(side.get(name, ())) for side in (self._good, self._bad)]
            names = list(blocks[0])
            matches = SequenceMatcher(None, names, list(blocks[1]), autojunk=False).get_matching_blocks()
            stayed = {key for start, _, size in matches for key in names[start : start + size]}
            for side, own in enumerate(blocks):
                left[side].update({key: (name, block) for key, block in own.items() if key not in stayed})
        for key in sorted(left[0].keys() & left[1].keys()):
            (source, old), (target, new) = left[0][key], left[1][key]
            if source != target or any(each.defines for each in new):
                edit, words = self._moves.setdefault((source, target), (Edit(Breadth.MOVE), set()))
                words |= {key, PurePosixPath(source).stem, PurePosixPath(target).stem} if source != target else set()
                yield from ((block[0], (old, new, edit)) for block in (old, new))

    def _rows(
        self,
        name: str,
        moved: Mapping[Statement, tuple[list[Statement], list[Statement], Edit]],
        renames: Mapping[str, str],
    ) -> Iterator[Row]:
        hidden = {each for old, new, _ in moved.values() for each in (*old, *new)}
        waiting = [list(reversed(side.get(name, ()))) for side in (self._good, self._bad)]
        shown = ([each for each in side.get(name, ()) if each not in hidden] for side in (self._good, self._bad))
        for pair in [*paired(next(shown), next(shown), renames), None]:
            for side, rest in enumerate(waiting):
                while rest and rest[-1] in moved and (pair is None or pair[side]):
                    old, new, edit = moved[rest[-1]]
                    del rest[-len(new if side else old) :]
                    if side:
                        yield from (
                            Row(name, *each, _pieces(*each), moved_in=edit) for each in paired(old, new, renames)
                        )
                    else:
                        yield from (Row(name, each, None, [Piece(each.text, "", edit=edit)]) for each in old)
                if pair and pair[side]:
                    rest.pop()
            if pair:
                yield Row(name, *pair, _pieces(*pair))

    def _swapped_where_set(self, name: str) -> Iterator[tuple[str, str]]:
        """Renames whose old or new name also stands for something else in the file."""
        for row in self.rows[name]:
            for old, new in ((one[0], other[0]) for piece in row.pieces for one, other in piece.swaps):
                if row.good and row.bad and old in row.good.binds - row.bad.binds and new in row.bad.binds:
                    yield old, new

    def _give_edits(self, rows: Sequence[Row]) -> None:
        kept = {
            holder for row in rows if not row.is_lone for each in (row.good, row.bad) if each for holder in each.lineage
        }
        lone: dict[tuple[bool, tuple[str, ...]], Edit] = {}
        for number, row in enumerate(rows):
            if not row.is_lone:
                self._give_to_pair(row, rows[number - 1])
            elif not row.edits:
                own = row.statement
                whole = next(
                    (each for each in own.lineage[1:] if each not in kept and (each.defines or row.good)), None
                )
                edit = whole and self.row_of[whole].edits[0]
                edit = edit or self._continued(rows, number) or self._move_for(row)
                edit = edit or (None if own.is_head else lone.pop((not row.good, own.tokens), None))
                row.pieces[0].edit = edit or Edit(Breadth(own.is_head))
                if not edit:
                    lone[bool(row.good), own.tokens] = row.edits[0]
                for head in (self.row_of[each].edits[0] for each in own.lineage[1:] if row.bad and each not in kept):
                    head.users |= set(row.edits) - {head}
                    head.needs |= head.users

    def _continued(self, rows: Sequence[Row], number: int) -> Edit | None:
        """An `else` goes with its `if`, and a definition with its decorators."""
        row = rows[number]
        side = "good" if row.good else "bad"
        siblings = (each for each in reversed(rows[:number]) if getattr(each, side))
        before = next((each for each in siblings if getattr(each, side).parent is row.statement.parent), None)
        if not (before and before.is_lone):
            return None
        is_part = row.statement.tokens[0] in _CLAUSES or before.statement.tokens[0] == "@"
        return before.edits[0] if is_part else None

    def _move_for(self, row: Row) -> Edit | None:
        """An import of what moved is part of the move."""
        named = {name for each in (row.good, row.bad) if each and each.is_import for name in each.names}
        return next((edit for edit, words in self._moves.values() if words & named), None)

    def _give_to_pair(self, row: Row, previous: Row) -> None:
        assert row.good and row.bad
        for piece in row.pieces if row.good.tokens != row.bad.tokens else ():
            renamed = swapped(piece.good, [(old, new[0]) for old, new in piece.swaps])
            if not (piece.good == piece.bad or (piece.swaps and _code(renamed) == _code(piece.bad))):
                piece.edit = self._move_for(row) or Edit(Breadth.STATEMENT)
        good, bad = (
            next((self.row_of[each] for each in side.lineage[1:] if not self.row_of[each].is_lone), None)
            for side in (row.good, row.bad)
        )
        row.shift = None if good is bad else previous.shift or Edit(Breadth.BLOCK)

    def _link_names(self) -> None:
        """A name that only one side has ties its definition to its uses."""
        changed = [row for row in self.all if row.edits and row.edits[0].breadth != Breadth.MOVE]
        for side, own, other in ((0, "good", "bad"), (1, "bad", "good")):
            known: dict[tuple[str, Statement | None], set[str]] = defaultdict(set)
            for file, statements in (self._bad, self._good)[side].items():
                for each in statements:
                    for holder in (None, *(head for head in each.lineage if head.defines)):
                        known[file, holder] |= each.names
            users = defaultdict(list)
            for row in changed:
                for piece in filter(lambda piece: piece.edit, row.pieces):
                    for name in set(WORD.findall(getattr(piece, own))) - set(WORD.findall(getattr(piece, other))):
                        users[name].append((row, piece.edit))
            for row in (row for row in changed if getattr(row, own)):
                heads = getattr(row, own).lineage[row.is_lone :]
                function = next((each for each in heads if each.defines and each.tokens[0] != "class"), None)
                local = function and "." not in getattr(row, own).tokens[:2] and self.row_of[function]
                if local and local.is_lone:
                    local = None
                renamed = {pair[side] for pair in self.renames}
                for name in getattr(row, own).binds - known[row.file, getattr(local, other, None)] - renamed:
                    for user, edit in users[name]:
                        is_near = user.file == row.file and (not local or function in getattr(user, own).lineage)
                        if edit and (is_near or (row.statement.defines and not function)):
                            self._link(row, edit, is_added=bool(side))

    def _link(self, definition: Row, user: Edit, *, is_added: bool) -> None:
        for edit in (each for each in definition.edits if each is not user):
            (edit if is_added else user).needs.add(user if is_added else edit)
            edit.users.update([user] * (is_added and definition.is_lone))
            self._uses[edit].update([user] * definition.is_lone)

    def _join_single_uses(self) -> None:
        """A statement that was split, or whose parts were joined, is one edit. Half of it would do its work twice."""
        wholes = [edit for row in self.all if not row.is_lone for edit in row.edits]
        joined: dict[Edit, Edit] = {}
        for whole in wholes:
            parts = {whole}
            while more := {each for each, uses in self._uses.items() if uses and uses <= parts} - parts - set(wholes):
                parts |= more
            joined |= dict.fromkeys(parts, whole)
        pieces = [piece for row in self.all for piece in row.pieces if piece.edit]
        for edit in {piece.edit for piece in pieces if piece.edit}:
            own = joined.get(edit, edit)
            own.needs = {joined.get(each, each) for each in own.needs | edit.needs} - {own}
            edit.users = {joined.get(each, each) for each in edit.users}
        for piece in pieces:
            piece.edit = piece.edit and joined.get(piece.edit, piece.edit)


def swapped(text: str, words: Sequence[tuple[re.Match[str], str]]) -> str:
    for found, word in reversed(words):
        text = text[: found.start()] + word + text[found.end() :]
    return text


def _code(text: str) -> list[str]:
    return WORD.findall(re.sub(r"""#[^'"\n]*$""", "", text, flags=re.MULTILINE))


def _definitions(statements: Sequence[Statement]) -> dict[str, list[Statement]]:
    """Each top-level function, class and constant, by its name."""
    found: dict[str, list[Statement]] = {}
    block: list[Statement] = []
    for each in statements:
        if each.parent is None and not (block and block[-1].tokens[0] == "@"):
            block = []
        block.append(each)
        if each.parent is None and (name := each.defines or (each.tokens[1:2] == ("=",) and each.tokens[0])):
            found.setdefault(name, block)
    return found


def _pieces(good: Statement | None, bad: Statement | None) -> list[Piece]:
    if not (good and bad) or good.tokens == bad.tokens:
        return [Piece(good.text if good else "", bad.text if bad else "")]
    old, new = lines_of(good.text), lines_of(bad.text)
    keys = ([_argument_of(line) or line for line in side] for side in (old, new))
    pieces = []
    for edit, start, end, first, last in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():  # type: ignore[call-overload]
        if edit == "equal":
            pieces += [Piece(old[start + at], new[first + at], first + at) for at in range(end - start)]
        else:
            pieces += [Piece(line, "", first) for line in old[start:end]]
            pieces += [Piece("", new[at], at) for at in range(first, last)]
    differing = [piece for piece in pieces if piece.good != piece.bad]
    if not (differing and all(_argument_of(text) for each in differing for text in (each.good, each.bad) if text)):
        pieces = [
            Piece(good.text, bad.text, next((each.offset for each in pieces if _code(each.good) != _code(each.bad)), 0))
        ]
    for piece in pieces:
        olds, news = list(WORD.finditer(piece.good)), list(WORD.finditer(piece.bad))
        matcher = SequenceMatcher(None, [each[0] for each in olds], [each[0] for each in news], autojunk=False)
        for edit, start, end, first, last in matcher.get_opcodes():
            if edit == "replace":
                words = olds[start:end], news[first:last]
                ends = [(words[0][at], words[1][at]) for at in (0, -1)[: min(map(len, words))]]
                piece.swaps += zip(*words, strict=True) if end - start == last - first else ends
    return pieces


def _argument_of(line: str) -> str | None:
    """The keyword or key of a line that holds just one."""
    found = re.match(r"""\s*(\w+(?==[^=])|["'][\w.-]+["'](?=:)).*,\s*(#.*)?\s*$""", line)
    is_closed = all(line.count(left) == line.count(right) for left, right in ("()", "[]", "{}"))
    return found[1] if found and is_closed else None
