"""The second side's Python files with some edits undone, and the line that each edit is named by."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from orchestrator.analysis.causes.code_rows import Breadth, CodeRows, Edit, Piece, Row, swapped
from orchestrator.analysis.causes.statements import WORD, Statement, lines_of, statements_in
from orchestrator.records.explanations import SourceLine

_PLUMBING = frozenset("def return = ( ) , : . self".split())  # noqa: SIM905


@dataclass(frozen=True)
class EditPlace:
    bad: SourceLine  # a deleted line has no code here
    good: SourceLine | None
    free_names: frozenset[str]  # those that other edits rename


class CodeEdits:
    def __init__(self, good: Mapping[str, str], bad: Mapping[str, str]) -> None:
        """Both give the text of each file that they have. Raises SyntaxError if one isn't Python."""
        self._texts = (good, bad)
        parsed = [{name: statements_in(text) for name, text in side.items()} for side in self._texts]
        self._ends = {name: end for name, (_, end) in parsed[1].items()}
        self._rows = rows = CodeRows(*({name: each for name, (each, _) in side.items()} for side in parsed))
        self._names = [{name: set(WORD.findall(text)) for name, text in side.items()} for side in self._texts]
        self._places: dict[Edit, list[tuple[Row, Piece]]] = {}
        for row in rows.all:
            for piece in row.pieces:
                renames = [rows.renames[old[0], new[0]] for old, new in piece.swaps]
                for edit in filter(None, (piece.edit, row.shift, row.moved_in, *renames)):
                    self._places.setdefault(edit, []).append((row, piece))
        self.edits = sorted(self._places, key=lambda edit: (edit.breadth, len(self._with_needs([edit]))))

    def _with_needs(self, edits: Iterable[Edit]) -> set[Edit]:
        found = list(edits)
        for edit in found:
            found += edit.needs - set(found)
        return set(found)

    def left_idle(self, edits: Collection[Edit]) -> list[Edit]:
        """Added definitions, imports and blocks that nothing uses once `edits` are undone."""
        undone, idle = self._with_needs(edits), list[Edit]()
        while more := [each for each in self.edits if each not in undone and each.users and each.users <= undone]:
            undone.update(more)
            idle += more
        return idle

    def undone(self, edits: Collection[Edit]) -> dict[str, str | None]:
        """The files that change. None is one that goes."""
        chosen = self._with_needs(edits)
        touched = {row.file for edit in chosen for row, _ in self._places[edit]}
        texts = {name: self._written(name, chosen) for name in touched}
        return {name: text if text.strip() or name in self._texts[0] else None for name, text in texts.items()}

    def _written(self, name: str, chosen: set[Edit]) -> str:
        rows = self._rows.rows[name]
        present = {row: number for number, row in enumerate(rows) if _is_present(row, chosen)}
        own = {row.good: row for row in rows if row.good and not row.moved_in}
        parents: dict[Row, Row | None] = {}
        indents: dict[Row | None, str] = {}  # of each head's statements
        last_good: dict[Statement | None, Row] = {}
        ending = "\r\n" if "\r\n" in self._texts[1].get(name, "") else "\n"
        written: list[str] = []
        head: Row | None = None

        def holder(row: Row, statement: Statement | None) -> Row | None:
            heads = statement.lineage[1:] if statement else ()
            found = (self._rows.row_of[each] if row.moved_in or each not in own else own[each] for each in heads)
            return next((each for each in found if each in parents), None)

        for row in present:
            good, bad = holder(row, row.good), holder(row, row.bad)
            if row.bad is None:
                sibling = last_good.get(row.statement.parent)
                parent = parents[sibling] if sibling else good
            elif row.shift:
                parent = good if row.shift in chosen else bad
            else:
                parent = max(filter(None, (good, bad)), key=present.__getitem__, default=None)
            parents[row], statement = parent, row.statement
            last_good |= {row.good.parent: row} if row.good else {}
            written += [f"{indents[parents[head]]}    pass{ending}"] if head and parent is not head else []
            step = statement.indent[len(statement.parent.indent) :] if statement.parent else ""
            outer = indents[parents[parent]] if parent else ""
            indent = indents.setdefault(parent, outer + (step or "    ") if parent else rows[0].statement.indent)
            text = "".join(self._text(row, piece, chosen) for piece in row.pieces)
            is_inside = parent and parent.bad is None
            text = (statement.before if row.bad or is_inside or statement.defines else "") + indent + text
            written += [ending] * bool(written and not written[-1].endswith(("\n", "\r")))
            written.append(text if text.endswith(row.pieces[-1].bad or "\0") else re.sub(r"\r?\n", ending, text))
            head = row if statement.is_head else None
        written += [f"{indents[parents[head]]}    pass{ending}"] if head else []
        return "".join(written) + (self._ends.get(name, "") if written else "")

    def _text(self, row: Row, piece: Piece, chosen: set[Edit]) -> str:
        """Either side's, with the names that the rest of the mix has."""
        side, renames = int(piece.edit not in chosen), self._rows.renames
        due = [pair for pair, edit in renames.items() if (edit in chosen) == bool(side)]
        swaps = [(swap[side], swap[1 - side][0]) for swap in piece.swaps if (swap[0][0], swap[1][0]) in due]
        text = swapped((piece.good, piece.bad)[side], swaps)
        gone = {pair[side]: pair[1 - side] for pair in due if pair[side] not in self._names[1 - side].get(row.file, ())}
        return WORD.sub(lambda word: gone.get(word[0], word[0]), text) if piece.edit else text

    def place_of(self, edit: Edit, idle: Collection[Edit] = ()) -> EditPlace:
        """Where code moved into a new variable or function, the line is the one that has something new."""
        places = sorted(
            self._places[edit], key=lambda each: (each[0].statement.is_import, each[0].is_lone, not each[0].bad)
        )
        others = [*places[1:], *(each for other in idle for each in self._places[other])]
        added = [each for each in others if not (each[0].good or each[0].statement.is_import)]
        if added and edit.breadth == Breadth.STATEMENT and places[0][0].good:
            undone = (piece.good for each in self._with_needs([edit]) for _, piece in self._places[each])
            known = set(WORD.findall(" ".join(undone)))
            known |= {new for old, new in self._rows.renames if old in known}
            known |= _PLUMBING | {name for row, _ in added for name in row.statement.binds}
            places = sorted(
                [places[0], *added], key=lambda each: set(WORD.findall(each[1].bad.split("  #")[0])) <= known
            )
        row, piece = places[0]
        free = frozenset(name for pair, each in self._rows.renames.items() if each is not edit for name in pair)
        good = min((each for each, _ in self._places[edit] if each.good), key=lambda each: each.is_lone, default=None)
        return EditPlace(
            self._line(row, piece), _good_line(good, good.good, piece) if good and good.good else None, free
        )

    def _line(self, row: Row, piece: Piece) -> SourceLine:
        function = ".".join(reversed([each.defines for each in row.statement.lineage if each.defines]))
        if row.bad:
            code = next(iter(lines_of(row.bad.text)[piece.offset :]), "").strip() if piece.bad else ""
            return SourceLine(file=row.file, line=row.bad.line + piece.offset, code=code, function=function)
        rows = self._rows.rows[row.file]
        before = next((each.bad for each in reversed(rows[: rows.index(row)]) if each.bad), None)
        line = before.line + len(lines_of(before.text)) if before else 1
        after = next((each.bad for each in rows[rows.index(row) :] if each.bad), None)
        line += row.statement.before.count("\n") if after and after.before.startswith(row.statement.before) else 0
        last = len(lines_of(self._texts[1].get(row.file, ""))) or 1
        return SourceLine(file=row.file, line=min(line, last), function=function)


def _good_line(row: Row, statement: Statement, piece: Piece) -> SourceLine:
    lines = lines_of(statement.text)
    offset = (
        lines.index(piece.good) if piece.good in lines else min(piece.offset, len(lines) - 1) * (piece in row.pieces)
    )
    return SourceLine(file=row.file, line=statement.line + offset, code=lines[offset].strip())


def _is_present(row: Row, chosen: set[Edit]) -> bool:
    return row.moved_in not in chosen and (not row.is_lone or (row.pieces[0].edit in chosen) == bool(row.good))
