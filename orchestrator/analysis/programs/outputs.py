"""Compares the outputs of each program's models with all that the other computed on the way to its results."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.programs.findings import MARGIN, Evidence, Finding, Flows, in_order, tensor_finding
from orchestrator.analysis.programs.flows import Flow, Output, Value, ancestors
from orchestrator.analysis.programs.matching import Pool, gap_in_order, numbers, row_gaps
from orchestrator.records.notes import Note

_NEAR = 0.5  # a value this near to one that has no counterpart was meant to be it
_MOST_RIVALS = 256
_FURTHEST_COVER = 24  # operations


@dataclass(frozen=True, eq=False)
class _Lone:
    """An output with rows that the other program lacks."""

    side: int
    output: Output
    gaps: np.ndarray
    is_lone: np.ndarray

    @property
    def value(self) -> Value:
        return self.output.value


class OutputJudge:
    def __init__(self, flows: Flows, controls: Flows | None, labels: Labels) -> None:
        self._flows, self._labels = flows, labels
        self.pools = [Pool(flow.live) for flow in flows]
        floors = [_floors(flow, controls[side]) if controls else {} for side, flow in enumerate(flows)]
        self._floors = floors[0] | floors[1]
        self._usual = max(float(np.median(list(each.values()) or [0.0])) for each in floors)

    def bar(self, value: Value) -> float:
        return max(LEAST, MARGIN * max(self._floors.get(value, 0.0), min(self._usual, 1e-3)))

    def is_found(self, value: Value, side: int) -> bool:
        """Among the other side's."""
        pool, bar = self.pools[1 - side], self.bar(value)
        return bool(pool.wholes(value, bar)) or pool.rows(value, bar).share(bar) == 1

    def judge(self, evidence: Evidence) -> None:
        lone = [list(self._lone(side, evidence)) for side in (0, 1)]
        uncovered = [[each for each in own if not self._is_covered(each.value, each.side)] for own in lone]
        for each in (*lone[1], *lone[0]):
            others = uncovered[1 - each.side] if each in uncovered[each.side] else None
            if found := self._twin_of(each, lone[1 - each.side]) or self._rival_of(each, others):
                evidence.finding = found
                return
        for side, own in enumerate(uncovered):
            self._remark_on(own, side, evidence)
        if any(_has_nan(each.value) for flow in self._flows for each in flow.outputs):
            evidence.doubts.append(Note("outputs-not-numbers"))

    def _lone(self, side: int, evidence: Evidence) -> Iterator[_Lone]:
        pool = self.pools[1 - side]
        for output in _with_sampled_scores(self._flows[side], self._flows[1 - side]):
            value, bar = output.value, self.bar(output.value)
            gaps = np.zeros(1) if pool.wholes(value, LEAST) else pool.rows(value, bar).gaps
            is_lone = gaps > bar
            if is_lone.any() and pool.wholes(value, bar):
                is_lone[:] = False
            if not is_lone.all():
                evidence.bounds.append(LEAST if gaps[~is_lone].max() <= LEAST else bar)
            is_padding = any(not (is_lone & ~mask).any() for mask in _paddings(output, len(gaps)))
            if is_lone.any() and (is_lone.all() or not is_padding):
                yield _Lone(side, output, gaps, is_lone)

    def _is_covered(self, value: Value, side: int, left: int = _FURTHEST_COVER) -> bool:
        """Whether all that the program goes on to use of it is found, as the last position of a prompt is."""
        flow = self._flows[side]
        users = [each for each in value.users if each in flow.live and each.call is None]
        if value in flow.leaving or not left or not value.is_float or value.size == 1:
            return False
        return bool(users) and all(
            (each.is_float and each.size > 1 and self.is_found(each, side))
            or self._is_covered(each, side, (left - 1) // len(users))
            for each in users
        )

    def _twin_of(self, own: _Lone, theirs: Sequence[_Lone]) -> Finding | None:
        """A value of the same size that has no counterpart either."""
        side, value = own.side, own.value
        twins = [each.value for each in theirs if each.value.shape == value.shape]
        others = [each for each in self.pools[1 - side].of_size(value.size) if each.is_float]
        gap, near = _nearest(value, others)
        is_near = bool(near and gap < _NEAR and near.size > 1 and not self.is_found(near, 1 - side))
        if not (twins or (is_near and not self._flows[1 - side].outputs)):
            return None
        best, twin = _nearest(value, twins)
        return self._finding(own, near, gap) if is_near and gap < best else self._finding(own, twin, best)

    def _rival_of(self, own: _Lone, theirs: Sequence[_Lone] | None) -> Finding | None:
        """Where the programs split their work otherwise. `theirs` is None for an output that needs no counterpart."""
        if theirs is None or own.value.array is None:
            return None
        gaps = own.gaps[own.is_lone]
        gap = None if (gaps == 1).all() else float(np.median(gaps))
        if self._flows[1 - own.side].outputs:
            other = next((each.value for each in theirs if each.value.array is not None), None)
            return self._finding(own, other, gap) if other else None
        near = self.pools[1 - own.side].rows(own.value, _NEAR).twins if gap and own.value.shape[-1:] > (7,) else ()
        rival = next((each for each in near[::-1] if not self.is_found(each, 1 - own.side)), None)
        is_close = rival and Pool([rival]).rows(own.value, _NEAR).gaps[own.is_lone].min() < _NEAR / 5
        return self._finding(own, rival, gap) if is_close else None

    def _finding(self, own: _Lone, other: Value | None, gap: float | None) -> Finding:
        call = own.output.call
        where = Note("model-output", model=call["model"], item=own.output.key)
        return tensor_finding(
            in_order(own.side, own.value, other), where, call["step"], "evaluation", gap, self._labels
        )

    def _remark_on(self, lone: Sequence[_Lone], side: int, evidence: Evidence) -> None:
        """A program may evaluate more than the other. What it ends with must have a counterpart."""
        unpaired = [each.output for each in lone if each.is_lone.all()]
        facts = {"label": self._labels[side]}
        is_open = unpaired and (unpaired[-1] in self._flows[side].outputs[-1:] or not evidence.bounds)
        if extra := self._extra_examples(lone, side):
            rows = sum(int(each.is_lone.sum()) for each in extra)
            evidence.doubts.append(
                Note("other-examples", rows=rows, line=extra[0].output.call["site"].lines[0], **facts)
            )
        elif is_open or any(each.value.array is None for each in unpaired):
            evidence.doubts.append(Note("output-unpaired", model=unpaired[-1].call["model"], **facts))
        elif lone:
            rows = sum(int(each.is_lone.sum()) for each in lone)
            evidence.notes.append(Note("outputs-on-one-side", rows=rows, **facts))

    def _extra_examples(self, lone: Sequence[_Lone], side: int) -> list[_Lone]:
        """Those of a loop whose other turns both programs share, unlike a warm-up or a script's own check."""
        flow = self._flows[side]
        unshared = {id(each.output.call) for each in lone if each.is_lone.all()}
        shared = {(each.call["site"], each.call["model"]) for each in flow.outputs if id(each.call) not in unshared}
        scores = {value for choice in flow.all("choice") for value in choice["values"]}
        return [
            each
            for each in lone
            if (each.output.call.get("site"), each.output.call["model"]) in shared and each.output.call["site"].lines
            # Other rows may be padding, or belong to a text that has ended.
            if each.is_lone.all() or (len(each.value.shape) < 3 and scores.isdisjoint(ancestors(each.value.inputs)))
        ]


def _nearest(value: Value, others: Sequence[Value]) -> tuple[float, Value | None]:
    gaps = ((gap_in_order(value, each), each) for each in others[:_MOST_RIVALS])
    return min(gaps, key=lambda pair: pair[0], default=(math.inf, None))


def _has_nan(value: Value) -> bool:
    return bool(np.isnan(value.facts["sums"] if value.array is None else value.array).any())


def _with_sampled_scores(flow: Flow, other: Flow) -> list[Output]:
    """Two samplers may happen to pick the same tokens, so their probabilities count as outputs."""
    sampled = [[each for each in own.all("choice") if each["is_drawn"] and each["values"]] for own in (flow, other)]
    scores = [
        Output(each["values"][0], "", {"model": "the sampler", "step": max(each["step"], 0), "integers": {}})
        for each in (sampled[0] if sampled[1] else ())
    ]
    return sorted([*flow.outputs, *scores], key=lambda each: each.value.number)


def _paddings(output: Output, rows: int) -> Iterator[np.ndarray]:
    """For each mask that the call was given, the rows that it leaves out."""
    shape = output.value.shape
    for name, given in output.call["integers"].items():
        mask = np.array(given)
        fits = mask.ndim == 2 and len(shape) == 3 and len(mask) == shape[0] and mask.shape[1] >= shape[1]
        if fits and shape[0] * shape[1] == rows and np.isin(mask, (0, 1)).all():
            yield (mask[:, -shape[1] :] == ("key_padding" in name)).ravel()


def _floors(flow: Flow, control: Flow) -> dict[Value, float]:
    """How far a control moved each result."""

    def results(own: Flow) -> Iterator[list[Value]]:
        yield [value for call in own.all("call") for value in call["outputs"].values()]
        yield from ([value for event in own.all(kind) for value in event["values"]] for kind in ("saved", "choice"))

    pairs = (pair for lists in zip(results(flow), results(control), strict=True) for pair in zip(*lists, strict=False))
    return {one: _moved(one, other) for one, other in pairs if one.shape == other.shape}


def _moved(one: Value, other: Value) -> float:
    if one.array is None or other.array is None:
        return gap_in_order(one, other)
    rows = (np.atleast_2d(numbers(each)).reshape(-1, (each.shape or (1,))[-1]) for each in (one, other))
    return float(row_gaps(*rows).max())
