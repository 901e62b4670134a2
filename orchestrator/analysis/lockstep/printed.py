"""Compares what two replays print, and the text that they write to files.

A number is a result if it depends on the model. A replay with scrambled weights shows which do: it changes results,
and leaves echoed settings as they were.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.lockstep.observations import Observations
from orchestrator.analysis.metrics import direction, is_cost, is_held_out

SCRAMBLE = 4.0
_MOST_OFFERED = 200
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
NO_RESULT = re.compile(
    r"\x1b\[[\d;]*[A-Za-z]|(?<![\w)])\.{0,2}/[\w.-]+/\S*|0x[0-9a-f]+|\d{4}-\d\d-\d\d"
    r"|(?<![\d.])(?:\d+:\d\d:\d\d(?:[.,]\d+)?|\d\d:\d\d(?![.\d]))"
    rf"|{_NUMBER} ?(?:[mµun]?s|secs?|seconds|min|minutes|[kKMG]i?B|\w+/s(?:ec)?|s/\w+)\b"
)
VALUE = re.compile(rf"(?<![\w.])(?:{_NUMBER}|[-+]?(?i:nan|inf|infinity))(?:%|(?!\w))")
_LABEL = re.compile(r"[^\W\d][\w/@. -]*")

Place = tuple[str, str, int, int, int]  # the file, the line less its numbers, the step, its turn, and which number
Column = tuple[str, str, int]  # the same, at any step


@dataclass(frozen=True)
class Printed:
    """A number, or the words of a line."""

    place: Place
    source: str  # a file's name, or "" for the output
    label: str
    text: str
    is_of_training: bool  # as the loss of a batch is

    @property
    def step(self) -> int:
        return self.place[2]

    @property
    def is_number(self) -> bool:
        return self.place[-1] >= 0

    @property
    def name(self) -> str:
        return self.label.rpartition(" ")[2]

    @property
    def column(self) -> Column:
        return self.place[0], self.place[1], self.place[-1]

    @property
    def value(self) -> float:
        return float(self.text.rstrip("%")) if self.is_number else 0.0

    def equals(self, other: "Printed", least_digits: int = 3) -> bool:
        """As far as the shorter of the two says, if that has `least_digits` to say it with."""
        if not (self.is_number and math.isfinite(self.value) and math.isfinite(other.value)):
            return self.text == other.text
        numbers = [Decimal(each.text.rstrip("%")) for each in (self, other)]
        shares = [
            number.scaleb(-2 * each.text.endswith("%")) for number, each in zip(numbers, (self, other), strict=True)
        ]
        return any(_are_alike(one, two, least_digits) for one, two in (numbers, shares))


def _are_alike(one: Decimal, other: Decimal, least_digits: int) -> bool:
    (exponent, shorter), (finer, _) = sorted(
        ((int(each.as_tuple().exponent), each) for each in (one, other)), reverse=True
    )
    is_rounded = exponent > finer and len(shorter.as_tuple().digits) >= least_digits
    return float(abs(one - other)) <= max(LEAST * float(abs(one)), 0.51 * 10.0 ** min(exponent, 99) * is_rounded)


@dataclass(frozen=True)
class Mismatch:
    sides: tuple[Printed | None, Printed | None]

    @property
    def side(self) -> int:
        """The first that has it."""
        return int(self.sides[0] is None)

    @property
    def shown(self) -> Printed:
        found = self.sides[self.side]
        assert found
        return found

    @property
    def is_certain(self) -> bool:
        """Not where the second side only adds it, nor where it may only have fewer digits, as 0.15 of 0.148."""
        one, other = self.sides
        return bool(one and (not one.equals(other, 2) if other else one.is_number))


def printed_by(run: Observations) -> dict[Place, Printed]:
    found = {}
    turns: Counter[tuple[str, str, int]] = Counter()
    for event in run.events("text"):
        step, source, lines = max(event["step"] - 1, 0), event["source"], event["lines"]
        header = lines[0].replace("\t", ",").split(",") if lines and source.endswith((".csv", ".tsv")) else None
        for text in lines:
            line = " ".join(NO_RESULT.sub("", text.replace("\t", ",") if header else text).split())
            if not line:
                continue
            file, words = re.sub(r"\d+", "", source), VALUE.sub("#", line)
            # A file's lines keep their order, so its words pair up by their place, as predicted labels must.
            own, where = (file, words, step), (file, "" if source else words, step)
            turns.update({own, where})
            found[*where, turns[where], -1] = Printed((*where, turns[where], -1), source, "line", words, False)
            for index, (label, text, context) in enumerate(numbers_in(line, header)):
                is_named = re.search(r"(?i)loss|train", label)
                is_of_training = bool(is_named or not (source or step in run.evaluates_at)) and not is_held_out(context)
                if not is_cost(label):
                    found[*own, turns[own], index] = Printed(
                        (*own, turns[own], index), source, label, text, is_of_training
                    )
    return found


def numbers_in(line: str, header: Sequence[str] | None) -> Iterator[tuple[str, str, str]]:
    """Each with its label before it, and after it all the words that lead up to it."""
    label, end = "", 0
    for number in VALUE.finditer(line):
        words = _LABEL.findall(line, end, number.start())
        label, end = words[-1].strip(" .-") if words else label, number.end()
        label = header[min(line.count(",", 0, end), len(header) - 1)] if header else label
        yield label, number[0], label if header else line[:end]


def mismatches(one: Mapping[Place, Printed], other: Mapping[Place, Printed]) -> list[Mismatch]:
    """Numbers pair up by their lines, and those of lines that were reworded or moved, by their labels or values."""
    found = [Mismatch((one[at], other[at])) for at in one if at in other and not one[at].equals(other[at])]
    lone = [[each for at, each in own.items() if at not in theirs] for own, theirs in ((one, other), (other, one))]
    waiting: dict[tuple[int, bool], list[Printed]] = defaultdict(list)
    taken = {each.name for each in one.values() if each.is_number and each.name}
    for each in lone[1]:
        waiting[each.step, each.is_number].append(each)
    for each in lone[0]:
        near = [waiting[each.step + ahead, True] for ahead in (0, 1, -1)] if each.is_number else []
        offered = [(others, twin) for others in near for twin in others[:_MOST_OFFERED]]
        named = [(others, twin) for others, twin in offered if (twin.name, twin.step) == (each.name, each.step)]
        # Under a name that already stands for something else, the same number says another thing.
        renamed = [(others, twin) for others, twin in offered if twin.name == each.name or twin.name not in taken]
        alike = (pair for pair in named or renamed if each.equals(pair[1]))
        others, twin = next(alike, None) or next(iter(named), ([], None))
        if twin:
            others.remove(twin)
        if not (twin and each.equals(twin)):
            found.append(Mismatch((each, twin)))
    found += [Mismatch((None, each)) for others in waiting.values() for each in others]
    return sorted(found, key=lambda mismatch: mismatch.shown.step)


def of_the_model(
    found: Sequence[Mismatch], runs: Sequence[Observations], scrambled: Mapping[int, Observations]
) -> Iterator[Mismatch]:
    """Other weights may also change which lines are printed, so a number goes by all lines of its kind.

    An accuracy may come out the same by chance, so what an evaluation prints under such a name counts in any case.
    """
    changes: dict[tuple[int, Column], bool] = {}
    for side, run in scrambled.items():
        own, again = printed_by(runs[side]), printed_by(run)
        for place in own.keys() & again.keys():
            column = side, own[place].column
            changes[column] = changes.get(column, False) or own[place].text != again[place].text
    for mismatch in found:
        shown = mismatch.shown
        is_named = shown.is_number and not shown.source and direction(shown.label)
        if changes.get((mismatch.side, shown.column), True) or (is_named and shown.step in runs[0].evaluates_at):
            yield mismatch


def repeating(found: Sequence[Mismatch], controls: Sequence[Observations]) -> list[Mismatch]:
    """A clock differs from one replay to the next, and a last digit or a count that a near-tie flipped comes back.

    A clock may stand still by chance, so most mismatches at one place in a line must repeat.
    """
    printed = list(map(printed_by, controls))
    judged = [(each, each.shown.column, _repeats(each, printed)) for each in found]
    votes: Counter[Column] = Counter()
    for _, column, repeats in judged:
        votes[column] += 1 if repeats else -1
    return [each for each, column, repeats in judged if repeats and votes[column] >= 0]


def _repeats(mismatch: Mismatch, controls: Sequence[Mapping[Place, Printed]]) -> bool:
    pairs = [(own, controls[side].get(own.place)) for side, own in enumerate(mismatch.sides) if own]
    values = [(own.value, again.value) for own, again in pairs if again]
    if len(values) < len(pairs):
        return False
    if not mismatch.shown.is_number:
        return all(again and own.text == again.text for own, again in pairs)
    gap = abs(values[0][0] - (values[1][0] if len(values) > 1 else 0.0))
    if not math.isfinite(gap):
        return all(math.isfinite(value) == math.isfinite(again) for value, again in values)
    moved = max(abs(value - again) for value, again in values)
    is_steady = direction(mismatch.shown.label) or moved <= 1e-3 * abs(values[0][0])
    return moved <= gap / (3 if is_steady else 50)


def lost_to_precision(
    ran: Sequence[Observations], lifted: Sequence[Observations], bar: float | None
) -> Mismatch | None:
    """A result on which the lifted replays agree, and the sides as they ran don't.

    `bar` is for sides whose tensors have the same bits. Otherwise only a loss is steady enough to be judged.
    """
    one, other = map(printed_by, lifted)
    for mismatch in mismatches(*map(printed_by, ran)):
        (mine, theirs), place = mismatch.sides, mismatch.shown.place
        if not (
            mine and theirs and mine.is_number and place in one and place in other and one[place].equals(other[place])
        ):
            continue
        way = direction(mine.label)
        least = (bar if way or len(mine.text) > 5 else None) or (
            0.1 if way < 0 and not mine.is_of_training else math.inf
        )
        if not abs(mine.value - theirs.value) <= least * max(abs(mine.value), abs(theirs.value)):
            return mismatch
    return None
