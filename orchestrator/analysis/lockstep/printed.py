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
from orchestrator.analysis.metrics import direction, is_cost

SCRAMBLE = 4.0
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NO_RESULT = re.compile(
    r"\x1b\[[\d;]*[A-Za-z]|(?<![\w)])\.{0,2}/[\w.-]+/\S*|0x[0-9a-f]+|\d{4}-\d\d-\d\d|(?<![\d.])\d+(?::\d\d)+(?:[.,]\d+)?"
    rf"|{_NUMBER} ?(?:[mµun]?s|secs?|seconds|min|minutes|[kKMG]i?B|\w+/s(?:ec)?|s/\w+)\b"
)
_VALUE = re.compile(rf"(?<![\w.])(?:{_NUMBER}|[-+]?(?i:nan|inf|infinity))(?![\w])")
_LABEL = re.compile(r"[^\W\d][\w/@. -]*")
_HELD_OUT = re.compile(r"(?i)val|test|dev")

Place = tuple[str, str, int, int, int]  # the file, the line less its numbers, the step, its turn, and which number
Column = tuple[str, str, int]  # the same, at any step


@dataclass(frozen=True)
class Printed:
    """A number, or without `text` the words of a line."""

    place: Place
    source: str  # a file's name, or "" for the output
    label: str
    text: str
    is_of_training: bool  # as the loss of a batch is

    @property
    def step(self) -> int:
        return self.place[2]

    @property
    def column(self) -> Column:
        return self.place[0], self.place[1], self.place[-1]

    @property
    def value(self) -> float:
        return float(self.text or 0)

    def equals(self, other: "Printed") -> bool:
        """As far as the shorter of the two says."""
        if not (math.isfinite(self.value) and math.isfinite(other.value)):
            return str(self.value) == str(other.value)
        units = sorted(10.0 ** min(int(Decimal(each.text or 0).as_tuple().exponent), 99) for each in (self, other))
        is_rounded = units[0] < units[1] < 0.05 and self.place[1] != other.place[1]
        allowed = max(LEAST * abs(self.value), 0.51 * units[1] * is_rounded)
        return abs(self.value - other.value) <= allowed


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


def printed_by(run: Observations) -> dict[Place, Printed]:
    found = {}
    turns: Counter[tuple[str, str, int]] = Counter()
    for event in run.events("text"):
        step, source, lines = max(event["step"] - 1, 0), event["source"], event["lines"]
        header = lines[0].replace("\t", ",").split(",") if lines and source.endswith((".csv", ".tsv")) else None
        for line in lines:
            line = " ".join(_NO_RESULT.sub("", line.replace("\t", ",") if header else line).split())
            if not line:
                continue
            where = (re.sub(r"\d+", "", source), _VALUE.sub("#", line), step)
            turns[where] += 1
            found[*where, turns[where], -1] = Printed((*where, turns[where], -1), source, where[1], "", False)
            label, end = "", 0
            for index, number in enumerate(_VALUE.finditer(line)):
                words = _LABEL.findall(line, end, number.start())
                label, end = words[-1].strip(" .-") if words else label, number.end()
                label = header[min(line.count(",", 0, end), len(header) - 1)] if header else label
                context = label if header else line[:end]
                is_named = bool(re.search(r"(?i)loss|train", label)) and not _HELD_OUT.search(context)
                is_of_training = is_named or not (source or step in run.evaluates_at or _HELD_OUT.search(context))
                if not is_cost(label):
                    place = (*where, turns[where], index)
                    found[place] = Printed(place, source, label, number[0], is_of_training)
    return found


def mismatches(one: Mapping[Place, Printed], other: Mapping[Place, Printed]) -> list[Mismatch]:
    """Numbers pair up by their lines, and those of lines that were reworded or moved, by their values."""
    found = [Mismatch((one[at], other[at])) for at in one if at in other and not one[at].equals(other[at])]
    lone = [[each for at, each in own.items() if at not in theirs] for own, theirs in ((one, other), (other, one))]
    waiting: dict[tuple[int, bool], list[Printed]] = defaultdict(list)
    for each in lone[1]:
        waiting[each.step, bool(each.text)].append(each)
    for each in lone[0]:
        near = [waiting[each.step + ahead, True] for ahead in (0, 1, -1)] if each.text else []
        twins = ((others, twin) for others in near for twin in others if each.equals(twin))
        named = ((others, twin) for others in near[:1] for twin in others if twin.label == each.label)
        others, twin = next(twins, None) or next(named, None) or ([], None)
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
        is_named = shown.text and not shown.source and direction(shown.label)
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
    gap = abs(values[0][0] - (values[1][0] if len(values) > 1 else 0.0))
    if not math.isfinite(gap):
        return all(math.isfinite(value) == math.isfinite(again) for value, again in values)
    moved = max(abs(value - again) for value, again in values)
    is_steady = direction(mismatch.shown.label) or moved <= 1e-3 * abs(values[0][0])
    return moved <= gap / (3 if is_steady else 50)
