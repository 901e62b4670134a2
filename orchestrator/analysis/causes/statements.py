"""Python source as a list of statements, and two such lists side by side."""

import io
import keyword
import re
import tokenize
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property

WORD = re.compile(r"\d[\w.]*|\w+|\S")
_LAYOUT = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)
_ASSIGNS = re.compile(r"([-+*/%@&|^]|//|\*\*|<<|>>)?=")
_ALIKE = 0.5
_MOST_PAIRINGS = 10_000


@dataclass(frozen=True, eq=False)
class Statement:
    """One that holds others stands for its head alone."""

    tokens: tuple[str, ...]
    before: str  # comments and blank lines
    indent: str
    text: str  # with its last line's comment and end
    line: int
    parent: "Statement | None"

    @property
    def is_head(self) -> bool:
        return self.tokens[-1] == ":"

    @property
    def is_import(self) -> bool:
        return self.tokens[0] in ("import", "from")

    @property
    def defines(self) -> str | None:
        """The name of its function or class."""
        words = self.tokens[self.tokens[0] == "async" :]
        return words[1] if words[0] in ("def", "class") else None

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(word for token in self.tokens for word in WORD.findall(token) if word.isidentifier())

    @cached_property
    def binds(self) -> frozenset[str]:
        """The variables, attributes and parameters that it gives a value."""
        found: set[str] = set()
        waiting: set[str] = set()
        depth = 0
        for before, token, after in zip(("", *self.tokens), self.tokens, (*self.tokens[1:], ""), strict=False):
            depth += (token in "([{") - (token in ")]}")
            if not depth and (_ASSIGNS.fullmatch(token) or (token == "in" and self.tokens[0] == "for")):
                found |= waiting
            elif token.isidentifier() and not keyword.iskeyword(token):
                is_parameter = self.tokens[0] != "class" and self.defines and before in ("(", ",", "*", "**")
                if self.is_import or is_parameter or before in ("as", "def", "class"):
                    found.add(token)
                elif after not in (".", "[", "(") and before not in ("[", ":"):
                    waiting.add(token)
        return frozenset(found)

    @cached_property
    def lineage(self) -> tuple["Statement", ...]:
        """Itself, and those that hold it, innermost first."""
        return (self, *(self.parent.lineage if self.parent else ()))


def lines_of(text: str) -> list[str]:
    """As Python counts them, which `str.splitlines` doesn't."""
    return io.StringIO(text, newline="").readlines()


def statements_in(text: str) -> tuple[list[Statement], str]:
    """And the comments after the last. Raises SyntaxError for what isn't Python."""
    lines, found, done = lines_of(text), list[Statement](), 0
    tokens: list[tokenize.TokenInfo] = []
    try:
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.NEWLINE and tokens:
                first, column = tokens[0].start
                whole = "".join(lines[first - 1 : token.start[0]])
                heads = found[-1].lineage if found else ()
                parent = next((each for each in heads if each.is_head and len(each.indent) < column), None)
                before, words = "".join(lines[done : first - 1]), tuple(each.string for each in tokens if each.string)
                found.append(Statement(words, before, whole[:column], whole[column:], first, parent))
                tokens, done = [], token.start[0]
            elif token.type not in (*_LAYOUT, tokenize.NEWLINE):
                tokens.append(token)
    except (tokenize.TokenError, UnicodeError) as error:
        raise SyntaxError(str(error)) from error
    return found, "".join(lines[done:])


def renames_in(
    good: Sequence[Statement], bad: Sequence[Statement], old_names: Collection[str], new_names: Collection[str]
) -> dict[str, str]:
    """Those of the names that only one side has, which stand between the same neighbours."""
    places: list[dict[str, Counter[tuple[str, str]]]] = [defaultdict(Counter), defaultdict(Counter)]
    for own, side in zip(places, (good, bad), strict=True):
        for each in side:
            marks = ["", *("name" if word.isidentifier() else word for word in each.tokens), ""]
            for at, word in enumerate(each.tokens):
                own[word].update([("before", marks[at]), ("after", marks[at + 2])])
    olds = [name for name in places[0] if name in old_names and name not in places[1]]
    news = [name for name in places[1] if name in new_names and name not in places[0]]
    scores = {
        (old, new): (shared, SequenceMatcher(None, old, new).ratio())
        for old in olds
        for new in news[: _MOST_PAIRINGS // len(olds)]
        if (shared := (places[0][old] & places[1][new]).total() / (places[0][old] | places[1][new]).total()) > _ALIKE
    }
    found: dict[str, str] = {}
    for old, new in sorted(scores, key=scores.__getitem__, reverse=True):
        if old not in found and new not in found.values():
            found[old] = new
    return found


Pairing = tuple[Statement | None, Statement | None]


def paired(good: Sequence[Statement], bad: Sequence[Statement], renames: Mapping[str, str]) -> list[Pairing]:
    """In the order of both, whatever their indentation. A statement that was edited is beside what it became."""
    originals = {replace(each, tokens=tuple(renames.get(word, word) for word in each.tokens)): each for each in good}
    return [(old and originals[old], new) for old, new in _paired(list(originals), bad)]


def _paired(good: Sequence[Statement], bad: Sequence[Statement]) -> Iterator[Pairing]:
    keys = ([each.tokens for each in side] for side in (good, bad))
    for edit, start, end, first, last in SequenceMatcher(None, *keys, autojunk=False).get_opcodes():  # type: ignore[call-overload]
        old, new = good[start:end], bad[first:last]
        yield from zip(old, new, strict=True) if edit == "equal" else _by_likeness(old, new)


def _likeness(good: Statement, bad: Statement) -> float:
    if good.is_head != bad.is_head or bool(good.defines) != bool(bad.defines):
        return -1.0
    tokens = SequenceMatcher(None, good.tokens, bad.tokens, autojunk=False).ratio()
    shapes = [["" if token.isidentifier() else token for token in each.tokens] for each in (good, bad)]
    # What a statement sets says more than how, since the rest may have moved to a new variable or function.
    same_target = good.tokens[0] == bad.tokens[0] and (good.tokens[0] == "return" or good.binds & bad.binds)
    return tokens + 1.5 * bool(same_target) + 0.25 * (shapes[0] == shapes[1])


def _by_likeness(good: Sequence[Statement], bad: Sequence[Statement]) -> Iterator[Pairing]:
    """The most alike pair first, and then what lies on either side of it."""
    reach = max(1, _MOST_PAIRINGS // (len(good) or 1))
    scores = {
        (old, new): score
        for old, one in enumerate(good)
        for new, other in enumerate(bad)
        if abs(new - old) <= reach and (score := _likeness(one, other)) >= (_ALIKE if len(good) + len(bad) > 2 else 0)
    }
    pairs: list[tuple[int, int]] = []
    for old, new in sorted(scores, key=lambda pair: -scores[pair]):
        if all((old - one) * (new - other) > 0 for one, other in pairs):
            pairs.append((old, new))
    start = first = 0
    for old, new in [*sorted(pairs), (len(good), len(bad))]:
        yield from ((each, None) for each in good[start:old])
        yield from ((None, each) for each in bad[first:new])
        yield from zip(good[old : old + 1], bad[new : new + 1], strict=True)
        start, first = old + 1, new + 1
