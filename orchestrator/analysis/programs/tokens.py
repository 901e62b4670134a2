"""Takes what a program prints or writes apart into numbers and words, and aligns two such lists."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.lockstep.printed import NO_RESULT, VALUE, numbers_in
from orchestrator.analysis.metrics import is_cost
from orchestrator.analysis.programs.flows import Flow, Record

_WORD = re.compile(rf"{VALUE.pattern}|\w+")
_WRAPPERS = re.compile(r"\b(tensor|[aA]rray|np\.\w+)\(|(dtype|device|grad_fn)=[^,)]*")
_LARGEST_TABLE = 4e7


@dataclass(eq=False, kw_only=True)
class Token:
    text: str
    label: str  # the words before a number
    line: int
    row: int  # that line's place in its file, from 1
    event: Record
    is_number: bool
    value: float = math.nan
    unit: float = 0.0  # of its last digit; 0 for a whole number or a word
    scale: float = 0.0  # the usual size of the numbers under its label

    @property
    def is_rounded(self) -> bool:
        """0.5 may be exact, and 0.500 hardly is."""
        return 0 < self.unit <= max(1.01e-3, abs(self.value) / 99)


def tokens_of(flow: Flow) -> list[Token]:
    found: list[Token] = []
    label = ""
    lines = ((event, *line) for event in flow.all("text") for line in enumerate(event["lines"], 1))
    for number, (event, row, text) in enumerate(lines):
        line = _WRAPPERS.sub("", NO_RESULT.sub("", text))
        is_continued = line.lstrip()[:1] in ("[", "-", *"0123456789")
        labels = iter([each[0] or label * is_continued for each in numbers_in(line, None)])
        for word in _WORD.findall(line):
            is_number = bool(VALUE.fullmatch(word))
            label = next(labels, "") if is_number else word
            token = Token(text=word, label=label * is_number, line=number, row=row, event=event, is_number=is_number)
            if is_number and math.isfinite(value := float(word.rstrip("%"))):
                exponent = int(Decimal(word.rstrip("%")).as_tuple().exponent)
                token.value, token.unit = value, 10.0 ** min(exponent, 99) * bool(re.search("[.eE]", word))
            found += [token] * (not (is_number and is_cost(label)))
    by_label = defaultdict(list)
    for token in found:
        by_label[token.label].extend([token] * bool(token.unit))
    for group in filter(None, by_label.values()):
        usual = float(np.median([abs(each.value) for each in group]))
        for token in group:
            token.scale = max(abs(token.value), usual)
    return found


def are_equal(one: Token, other: Token) -> bool:
    return bool(_Table([one], [other]).row(0)[0])


class _Table:
    def __init__(self, one: Sequence[Token], other: Sequence[Token]) -> None:
        self._one = one
        self._texts = np.array([hash(each.text.lower() if each.is_number else each.text) for each in other])
        columns = [(each.value, each.unit, each.is_rounded, each.text[-1] == "%") for each in other]
        self._values, self._units, self._rounded, self._percent = np.array(columns, float).reshape(-1, 4).T

    def row(self, at: int) -> np.ndarray:
        """As far as the shorter of two numbers says. A share may be printed in percent."""
        own = self._one[at]
        equal = self._texts == hash(own.text.lower() if own.is_number else own.text)
        for factor in (1.0, 100.0 ** ((own.text[-1] == "%") - self._percent)) if math.isfinite(own.value) else ():
            units = self._units * factor
            coarser = np.maximum(own.unit * own.is_rounded, units * self._rounded) * ~np.isclose(
                units, own.unit, atol=0
            )
            equal |= np.abs(self._values * factor - own.value) <= 0.51 * coarser + LEAST * own.scale
        return np.asarray(equal)


def aligned(one: Sequence[Token], other: Sequence[Token]) -> list[tuple[int, int]]:
    """The places of a longest common subsequence."""
    start, most = 0, min(len(one), len(other))
    while start < most and (one[start].text == other[start].text or are_equal(one[start], other[start])):
        start += 1
    rest = _common(one[start:], other[start:]) if start < most else ()
    return [*((at, at) for at in range(start)), *((mine + start, theirs + start) for mine, theirs in rest)]


def _common(one: Sequence[Token], other: Sequence[Token]) -> Iterator[tuple[int, int]]:
    if len(one) * len(other) > _LARGEST_TABLE:
        pairs = enumerate(zip(one, other, strict=False))
        yield from ((at, at) for at, (mine, theirs) in pairs if mine.text == theirs.text or are_equal(mine, theirs))
        return
    table, lengths = _Table(one, other), np.zeros((len(one) + 1, len(other) + 1), np.int16)
    for at in reversed(range(len(one))):
        best = np.where(table.row(at), lengths[at + 1, 1:] + 1, lengths[at + 1, :-1])
        lengths[at, :-1] = np.maximum.accumulate(best[::-1])[::-1]
    theirs = 0
    for at in range(len(one)):
        fits = table.row(at)[theirs:] & (lengths[at + 1, theirs + 1 :] + 1 == lengths[at, theirs])
        if fits.any():
            theirs += int(fits.argmax()) + 1
            yield at, theirs - 1
