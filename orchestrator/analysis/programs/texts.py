"""Compares what two programs print, and the text that they write, however each lays it out.

A number or a word is a result if a scrambled replay changes it. The rest are labels and settings.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.metrics import direction, name_words
from orchestrator.analysis.programs.findings import MARGIN, Evidence, Finding, Flows
from orchestrator.analysis.programs.flows import Flow, Site
from orchestrator.analysis.programs.tokens import Token, aligned, are_equal, tokens_of
from orchestrator.records.differences import Difference
from orchestrator.records.notes import Note

_LARGEST_PRINTED = 2**16  # values of an array


class TextJudge:
    def __init__(self, flows: Flows, labels: Labels) -> None:
        self._flows, self._labels = flows, labels
        self._tokens = tokens_of(flows[0]), tokens_of(flows[1])
        self._pairs = aligned(*self._tokens)
        self.is_equal = len(self._pairs) == len(self._tokens[0]) == len(self._tokens[1])
        self._results: set[Token] = set()
        self._unsure: set[Token] = set()
        self._moved: dict[Token, float] = {}
        self._left = [_escaped_numbers(flow) for flow in flows]

    def learn_results(self, side: int, scrambled: Flow, *, is_whole: bool) -> None:
        """A scrambled replay that crashed says nothing of what it didn't print."""
        own = self._tokens[side]
        kept = {at for at, _ in aligned(own, tokens_of(scrambled))}
        for at, token in enumerate(own):
            is_metric = token.is_number and direction(token.label) and not token.event.get("source")
            if is_metric or (token.unit and token.is_rounded and self._has_left(side, token.value, token.unit / 2)):
                self._results.add(token)
            elif at not in kept:
                (self._results if is_whole else self._unsure).add(token)
        lists = {(each.line, each.label) for each in own if each in self._results and each.is_number}
        self._results.update(each for each in own if each.is_number and (each.line, each.label) in lists)

    def learn_floor(self, side: int, control: Flow) -> None:
        own, again = (
            [each for each in tokens if each.is_number] for tokens in (self._tokens[side], tokens_of(control))
        )
        for one, other in zip(own, again, strict=False):
            if one.label == other.label:
                self._moved[one] = float(np.nan_to_num(abs(one.value - other.value)))

    def _has_left(self, side: int, value: float, reach: float) -> bool:
        """Whether a number that near came out of an array."""
        first, last = np.searchsorted(self._left[side], (value - reach, np.nextafter(value + reach, np.inf)))
        return bool(last > first)

    def resolution(self) -> float | None:
        """The finest relative difference that the printed results would have shown."""
        pairs = [(self._tokens[0][one], self._tokens[1][other]) for one, other in self._pairs]
        results = [pair for pair in pairs if self._results.intersection(pair)]
        shown = [max(one.unit, other.unit) / one.scale for one, other in results if one.scale and other.unit]
        return max(min(shown, default=1.0), LEAST) if results else None

    def judge(self, evidence: Evidence) -> None:
        gaps = list(self._gaps())
        lone = [[each for gap in gaps for each in gap[side] if self._counts(each)] for side in (0, 1)]
        settled = self._moved_lines(gaps)
        unpaired: list[list[Token]] = [[], []]
        for gap in gaps:
            for side, token in [(at, each) for at in (1, 0) for each in gap[at] if self._counts(each)]:
                if token in settled:
                    continue
                near = (each for each in gap[1 - side] if each not in settled and self._may_pair(token, each, side))
                moved = (each for each in lone[1 - side] if each not in settled and token.label == each.label != "")
                twin = next(near, None) or next(moved, None)
                settled |= {token, twin or token}
                pair = (twin, token) if side else (token, twin)
                if twin is None and not (self._is_cut_off(token, side) or self._is_a_further_row(token, side)):
                    unpaired[side] += [token] * (not self._is_noise(token))
                elif not (twin and self._is_rounding(*((twin, token) if side else (token, twin)), evidence)):
                    if self._results.intersection(pair):
                        evidence.finding = self._finding(*pair)
                        return
                    evidence.doubts.append(Note("printed-unsure", where=_where(token)))
        if setting := next(self._other_settings(gaps), None):
            is_known = all(flow.outputs for flow in self._flows)  # else it may come from a library that isn't watched
            code = "printed-setting-differs" if is_known else "printed-unexplained"
            (evidence.notes if is_known else evidence.doubts).append(Note(code, where=_where(setting)))
        for side, own in enumerate(unpaired):
            if own and (unpaired[1 - side] or not evidence.bounds):
                evidence.doubts.append(Note("printed-unpaired", where=_where(own[0]), label=self._labels[side]))
            elif own:
                evidence.notes.append(Note("printed-on-one-side", where=_where(own[0]), label=self._labels[side]))

    def _other_settings(self, gaps: Sequence[tuple[Sequence[Token], Sequence[Token]]]) -> Iterator[Token]:
        for gap in gaps:
            one, other = ([each for each in own if each.is_rounded and not self._counts(each)] for own in gap)
            labels = {each.label for each in one if not self._is_noise(each)}
            yield from (each for each in other if each.label in labels and not self._is_noise(each))

    def _counts(self, token: Token) -> bool:
        return token in self._results or token in self._unsure

    def _gaps(self) -> Iterator[tuple[Sequence[Token], Sequence[Token]]]:
        one, other = self._tokens
        for (mine, theirs), (my_end, their_end) in pairwise([(-1, -1), *self._pairs, (len(one), len(other))]):
            if my_end - mine > 1 or their_end - theirs > 1:
                yield one[mine + 1 : my_end], other[theirs + 1 : their_end]

    def _moved_lines(self, gaps: Sequence[tuple[Sequence[Token], Sequence[Token]]]) -> set[Token]:
        """A number under a label of its own may be printed at any place."""
        counts = [Counter(each.label for each in tokens) for tokens in self._tokens]
        one, other = (
            {each.label: each for gap in gaps for each in gap[side] if counts[side][each.label] == 1} for side in (0, 1)
        )
        pairs = [(one[label], other[label]) for label in one.keys() & other.keys() if label]
        return {each for pair in pairs if are_equal(*pair) for each in pair}

    def _may_pair(self, token: Token, other: Token, side: int) -> bool:
        if not (token.is_number and other.is_number):
            lines = {
                (self._tokens[side][at[side]].line, self._tokens[1 - side][at[1 - side]].line) for at in self._pairs
            }
            is_alike = token.is_number == other.is_number and (token.line, other.line) in lines
            return is_alike or (
                self._counts(other) and not ((token.label and token.unit) or (other.label and other.unit))
            )
        stems = [{word[:3] for word in name_words(each.label)} for each in (token, other)]
        return bool(stems[0] & stems[1]) or (not all(stems) and self._counts(other))

    def _is_cut_off(self, token: Token, side: int) -> bool:
        """Whether it goes on with a text or a list of tokens that has ended on the other side."""
        shared = (self._tokens[side][pair[side]] for pair in self._pairs)
        alike = (each for each in shared if (each.line, each.label, each.unit) == (token.line, token.label, 0))
        return not token.unit and any(each in self._results for each in alike)

    def _is_a_further_row(self, token: Token, side: int) -> bool:
        """Of a file that both programs write, with such results in both."""
        return bool(token.event["source"]) and any(
            (each.event["source"], each.label) == (token.event["source"], token.label) and each in self._results
            for each in self._tokens[1 - side]
        )

    def _is_noise(self, token: Token) -> bool:
        return self._moved.get(token, 0.0) > 1e-3 * abs(token.value)

    def _is_rounding(self, one: Token, other: Token, evidence: Evidence) -> bool:
        gap, digits = abs(one.value - other.value), (one.unit + other.unit) / 2
        if not np.isfinite(gap):
            return False
        low, high = sorted((one, other), key=lambda each: each.value)
        border = (max(low.value - low.unit / 2, high.value - high.unit / 2), low.value + low.unit / 2)
        reach = LEAST * max(one.scale, other.scale) + max(border[1] - border[0], 0) / 2
        if gap <= 1.01 * digits and all(self._has_left(side, sum(border) / 2, reach) for side in (0, 1)):
            return True  # the numbers behind them lie where their last digit turns
        moved = max(self._moved.get(each, 0.0) for each in (one, other))
        is_unsteady = any(self._is_noise(each) and abs(each.value) > 1e-4 for each in (one, other))
        if is_unsteady and gap <= MARGIN * moved and direction(one.label):
            evidence.doubts.append(Note("printed-never-repeats", where=_where(one)))
        return gap <= MARGIN * moved or (is_unsteady and not direction(one.label))

    def _finding(self, one: Token | None, other: Token | None) -> Finding:
        shown = other or one
        assert shown
        where = _where(shown)
        description = Note("exists-on-one-side", tensor=where, label=self._labels[bool(other)])
        if one and other:
            description = Note("states-differ", tensor=where, values=(one.text, other.text), labels=self._labels)
        step = max(shown.event["step"] - 1, 0)
        first = Difference(step=step, stage="reported", where=where, kind="material", description=description)
        return Finding(first, site=self._site_of(other, shown.event["source"]))

    def _site_of(self, token: Token | None, source: str) -> Site | None:
        files = (each for each in self._flows[1].all("text") if source and each["source"] == source)
        event = token.event if token else next(files, None)
        return event["site"] if event else None


def _where(token: Token) -> Note:
    source = token.event["source"]
    if token.is_number and source.endswith((".csv", ".tsv")):
        return Note("written-value", row=token.row, source=source)
    if token.is_number:
        return Note("printed-value", label=token.label, source=source)
    return Note("printed-word", word=token.text, source=source)


def _escaped_numbers(flow: Flow) -> np.ndarray:
    """In order. Those of a leaf may be a setting."""
    made = (each for each in flow.leaving if each.is_float and each.depth > 2 and each.size <= _LARGEST_PRINTED)
    return np.sort(np.concatenate([[], *(each.array.ravel() for each in made if each.array is not None)]))
