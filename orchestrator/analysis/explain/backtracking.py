"""Walks two runs' records back from a tensor that differs, through values that differ, to where they began to.

A clock or a path that differs is never reached unless the tensor was computed from it.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from orchestrator.analysis.explain.line_traces import Evaluation, LineTrace, distance

Both = tuple[Evaluation, Evaluation]
_AMPLIFIED = 30  # times, by which one operation may plausibly enlarge an input's gap
_MOST_STEPS = 50_000
_REPACKING = ("map", "list", "tuple", "iter", "reversed")
_PASSING_ON = ("name", "copy", "unseen")


@dataclass(frozen=True)
class ValueOrigin:
    """Where a difference begins. A side is None if it didn't run this."""

    sides: tuple[Evaluation | None, Evaluation | None]
    differs: Both  # the value that first shows it
    settings: tuple[Both, ...] = ()  # values of the axes that it was given
    is_other_code: bool = False
    in_backward: bool = False
    inputs: dict[str, Both] = field(default_factory=dict)

    @property
    def blamed(self) -> tuple[int, Evaluation]:
        """The side and the evaluation to name: the second side's, if it has one."""
        one, other = self.sides
        assert one or other
        return (1, other) if other else (0, one)  # type: ignore[return-value]


@dataclass(frozen=True)
class _Lead:
    pair: Both
    is_weak: bool = False  # reached through an object that can't be compared, and may not use it


class Backtracker:
    def __init__(self, traces: tuple[LineTrace, LineTrace], rounding: float, shares_rng: bool) -> None:
        self._ignored = ("random torch",) if shares_rng else ()
        self._traces, self._rounding = traces, rounding
        self.files: list[Evaluation] = []  # where the walk met the name of a file whose content differs
        self._settings: dict[Both, bool] = {}
        self._explored: dict[Both, list[_Lead | ValueOrigin]] = {}

    def back_from(self, start: Both) -> list[ValueOrigin]:
        """Empty if a value differs, although nothing that was recorded accounts for it."""
        origins: list[ValueOrigin] = []
        waiting, seen = deque([_Lead(start)]), {start}
        while waiting and len(seen) < _MOST_STEPS:
            lead = waiting.popleft()
            if all(side.value.get("file") for side in lead.pair):
                self.files.append(lead.pair[1])
            for each in self._causes(lead.pair):
                if isinstance(each, _Lead):
                    if each.pair not in seen:
                        seen.add(each.pair)
                        # Data that differs is a lead of its own, whatever object it was reached through.
                        is_weak = (each.is_weak or lead.is_weak) and not each.pair[1].is_data
                        waiting.append(_Lead(each.pair, is_weak))
                elif not lead.is_weak or each.is_other_code or each.settings or each.differs[1].is_data:
                    origins.append(each)
        return origins

    def rests_on_withheld(self, origin: ValueOrigin) -> bool:
        """Whether a withheld value went into it, or chose its branch. That value may be what differs."""
        waiting = []
        for trace, side in zip(self._traces, origin.sides, strict=True):
            if side and not origin.is_other_code:
                waiting += [(trace, each) for each in trace.sources_of(side).values()]
            elif side and (guard := trace.guard_of(side)) and guard.kind != "next":
                waiting.append((trace, guard))
        seen = {each for _, each in waiting}
        while waiting:
            trace, each = waiting.pop()
            if each.is_withheld and not self._is_spelled_out(each):
                return True
            if not each.is_comparable or each.value.get("hides"):
                sources = set(trace.sources_of(each).values())
                waiting += [(trace, source) for source in sources - seen]
                seen |= sources
        return False

    def _is_spelled_out(self, each: Evaluation) -> bool:
        """Code that both sides have says what it is, or makes it from its sources with no library's help."""
        if each.kind in ("name", "copy"):
            return "value" in each.sources
        is_plain = each.kind in ("constant", "display") or (each.kind == "operator" and not each.is_data)
        return is_plain and all(each.site in trace.sites for trace in self._traces)

    def _differs(self, pair: Both, beside: float = float("inf")) -> bool:
        if not any(side.is_comparable for side in pair) or any(side.value.get("partial") for side in pair):
            return False
        gap = distance(*pair)
        return gap > self._rounding or (gap > 0 and (gap * _AMPLIFIED > beside or bool(pair[1].value.get("mixed"))))

    def _is_opaque(self, pair: Both) -> bool:
        return any(not side.is_comparable or side.value.get("hides") for side in pair)

    def _inputs(self, pair: Both) -> tuple[dict[str, Both], list[tuple[int, str, Evaluation]]]:
        """The sources that both sides have, and those of one side alone."""
        sides = [trace.sources_of(side) for trace, side in zip(self._traces, pair, strict=True)]
        tiny = self._traces[0].tiny_sources_of(pair[0]) & self._traces[1].tiny_sources_of(pair[1])
        sides = [
            {label: each for label, each in side.items() if not (label.startswith(self._ignored) or label in tiny)}
            for side in sides
        ]
        shared = {label: (source, sides[1][label]) for label, source in sides[0].items() if label in sides[1]}
        # A function that the call ran may return from another line in each run.
        moved = [[label for label in side if label.startswith("return") and label not in shared] for side in sides]
        if len(moved[0]) == len(moved[1]):
            shared |= {mine: (sides[0][mine], sides[1].pop(theirs)) for mine, theirs in zip(*moved, strict=True)}
        lone = [(n, label, each) for n, side in enumerate(sides) for label, each in side.items() if label not in shared]
        return shared, lone

    def _is_aligned(self, pair: Both) -> bool:
        one, other = pair
        if one.facts.get("within") and other.facts.get("within") and "changes" not in one.facts:
            return True
        if one.kind == other.kind == "effect" and "holder" in one.facts and one.step != other.step:
            return False  # one run's line left it as it was, this time
        if one.site == other.site:
            return (one.kind == "effect") == (other.kind == "effect")
        # A revision may have moved it, or changed the statement around it.
        texts = {
            trace.sites.get(each.site or "", {}).get("text") for trace, each in zip(self._traces, pair, strict=True)
        }
        return len(texts) == 1 and one.kind == other.kind and other.site not in self._traces[0].sites

    def _is_setting(self, pair: Both, depth: int = 0) -> bool:
        """An axis's value, or a flag that follows from one, which the script has so far only passed along."""
        if pair not in self._settings:
            self._settings[pair] = False
            shared = self._inputs(pair)[0]
            flagged = all(side.value.get("setting") for side in pair)
            lazy = [each for each in shared.values() if _repacks(each) and depth < 100 and not each[1].is_comparable]
            differing = [each for each in shared.values() if self._differs(each)]
            differing += [each for each in lazy if self._is_setting(each, depth + 1)]
            holder = shared.get("self") or shared.get("value")
            if pair[1].kind in ("attribute", "item", "name", "copy", "store") and not pair[1].is_data:
                flagged = flagged or differing == [holder]
            flagged = flagged or ((pair[1].kind == "display" or _repacks(pair)) and bool(differing))
            self._settings[pair] = flagged and depth < 100 and all(self._is_setting(p, depth + 1) for p in differing)
        return self._settings[pair]

    def _causes(self, pair: Both) -> list[_Lead | ValueOrigin]:
        if not self._is_aligned(pair):
            return self._unaligned_causes(pair)
        if _are_of_other_steps(pair):  # their inputs differ anyway, so only what decided when they ran is a lead
            later = int(pair[1].step > pair[0].step)
            return [*self._frontier(later, pair[later])]
        gap = distance(*pair)
        shared, lone = self._inputs(pair)
        for label in ("fetch", "value"):
            are_other_rows = len({side.visit for side in shared.get(label, ()) if side.is_fetch}) == 2
            if are_other_rows and (chosen := self._chose_rows(shared.pop(label))):
                return chosen
        if _is_added_layer(pair, shared) and (made := self._through([shared["self"]])):
            return made
        differing = [each for each in shared.values() if self._differs(each, gap)]
        settings = tuple(each for each in differing if self._is_setting(each))
        leads = [each for each in differing if each not in settings]
        found: list[_Lead | ValueOrigin] = [
            _Lead(each) for each in leads if self._is_aligned(each) or self._unaligned_causes(each)
        ]
        for side, label, source in lone:
            if not label.startswith(("state", "random")):
                found += self._one_sided(side, source, pair, may_blame=label.startswith("return") and source.is_data)
        if found:
            return found
        opaque = [each for each in shared.values() if self._is_opaque(each) and each not in differing]
        if not settings and (found := self._through(opaque)):
            return found
        if pair[1].facts.get("backward") or pair[1].kind == "backward":
            return self._in_graph(pair, shared)
        is_other_code = any(not label.startswith(("state", "random", "return")) for _, label, _ in lone)
        if self._may_blame(pair, shared, bool(settings), bool(leads)):
            return [ValueOrigin(pair, pair, settings, is_other_code and pair[1].kind == "other", inputs=shared)]
        return []

    def _chose_rows(self, fetches: Both) -> list[_Lead | ValueOrigin]:
        """A loader asked for other rows: it met another RNG state, or else it was made otherwise."""
        one, other = (
            t.evaluations.get(each.facts.get("loader", 0)) for t, each in zip(self._traces, fetches, strict=True)
        )
        if not (one and other):
            return []
        mine, theirs = self._traces[0].rng_states_before(one), self._traces[1].rng_states_before(other)
        rng_states = [(mine[label], theirs[label]) for label in mine if label in theirs and label not in self._ignored]
        return [*map(_Lead, filter(self._differs, rng_states))] or self._through([(one, other)])

    def _may_blame(self, pair: Both, shared: dict[str, Both], has_setting: bool, has_loose_end: bool) -> bool:
        last = pair[1]
        if last.kind in _PASSING_ON or any(side.facts.get("blind") for side in pair):
            return False
        if all(side.is_comparable for side in pair) and distance(*pair) <= self._rounding:
            return False
        if has_setting:
            return True
        if has_loose_end or not last.is_comparable or last.facts.get("selects") or last.facts.get("own"):
            return False
        if last.kind in ("store", "other", "display", "constant") or (last.kind == "batch" and "fetch" not in shared):
            return False
        inputs = shared.values()
        if any(side.value.get("partial") for each in inputs for side in each):
            return False
        if pair[0].visit != last.visit and any(self._is_opaque(each) for each in inputs) and last.kind != "module":
            return False
        # A comparison or an argmax turns rounding into a leap.
        is_discrete = last.value.get("whole") or ("sketch" not in last.value and "changes" not in last.facts)
        return not (is_discrete and last.kind != "effect" and any(distance(*each) > 0 for each in inputs))

    def _through(self, opaque: Iterable[Both]) -> list[_Lead | ValueOrigin]:
        """What went into objects that can't be compared, such as a loader or an open file."""
        found: list[_Lead | ValueOrigin] = []
        waiting = deque((pair, False) for pair in opaque)
        seen = {pair for pair, _ in waiting}
        while waiting and len(seen) < _MOST_STEPS:
            pair, is_weak = waiting.popleft()
            is_weak = is_weak or not pair[1].value.get("partial")
            if not self._is_aligned(pair):
                found += [
                    _Lead(each.pair, is_weak) if isinstance(each, _Lead) else each
                    for each in self._unaligned_causes(pair)
                ]
                continue
            shared, lone = self._inputs(pair)
            differing = [each for label, each in shared.items() if self._differs(each) and label[:6] != "random"]
            settings = tuple(each for each in differing if self._is_setting(each))
            found += [_Lead(each, is_weak) for each in differing if each not in settings]
            if settings and pair[1].kind not in _PASSING_ON and not pair[1].facts.get("own"):
                is_other_code = pair[1].kind == "other" and bool(lone)
                found.append(ValueOrigin(pair, settings[0], settings, is_other_code))
            for each in shared.values():
                if self._is_opaque(each) and each not in seen and each not in differing:
                    seen.add(each)
                    waiting.append((each, is_weak))
        return found

    def _unaligned_causes(self, pair: Both) -> list[_Lead | ValueOrigin]:
        """The value came from one place in the first run, and from another in the second."""
        if pair not in self._explored:
            self._explored[pair] = []
            lone = [None if self._partner(side, each) else each for side, each in enumerate(pair)]
            leads = [lead for side, each in enumerate(pair) for lead in self._frontier(side, each)]
            if lone[0] and lone[1]:
                leads += [_Lead(each) for each in self._matching_reads(pair) if self._is_lead(each)]
            leads += [lead for side, each in enumerate(lone) if each for lead in self._received(side, each)]
            for each in lone:
                if each and each.facts.get("backward") and not leads and (passes := self._owners(each)):
                    self._explored[pair] = self._in_graph(pair, self._inputs(passes)[0])
                    return self._explored[pair]
                if each and not leads and (made := self._made_otherwise(each)):
                    self._explored[pair] = made
                    return made
            blamable = [each if each and self._is_own_code(side, each) else None for side, each in enumerate(lone)]
            origin = [ValueOrigin((blamable[0], blamable[1]), pair, self._guards(pair), True)] if any(blamable) else []
            self._explored[pair] = [*leads] or [*origin]
        return self._explored[pair]

    def _one_sided(self, side: int, source: Evaluation, pair: Both, *, may_blame: bool) -> list[_Lead | ValueOrigin]:
        if leads := self._frontier(side, source):
            return [*leads]
        is_new = source.value.get("bits") not in self._traces[1 - side].values
        if may_blame and is_new and not self._partner(side, source) and self._is_own_code(side, source):
            return [ValueOrigin((None, source) if side else (source, None), pair, is_other_code=True)]
        return []

    def _is_own_code(self, side: int, each: Evaluation) -> bool:
        """Whether the other run really didn't do this, rather than did it on a visit that wasn't recorded."""
        if each.site is None or each.facts.get("within"):
            return False
        return bool(self._owners(each)) or (each.site, each.step) not in self._traces[1 - side].visited

    def _owners(self, change: Evaluation) -> Both | None:
        """The call that made a change, if both runs made that call."""
        one, other = (trace.by_key.get((change.site, False, *change.visit[:-1])) for trace in self._traces)
        return (one, other) if one and other and change.kind == "effect" else None

    def _received(self, side: int, change: Evaluation) -> Iterator[_Lead]:
        """A call may change something in one run alone because of the state that it found, or of a callback."""
        if calls := self._owners(change):
            answers = (each for label, each in self._inputs(calls)[0].items() if label.startswith("return"))
            yield from map(_Lead, filter(self._is_lead, answers))
            tiny = self._traces[side].tiny_sources_of(change)
            sources = self._traces[side].sources_of(change)
            largest = max((each.value.get("norm", 0.0) for label, each in sources.items() if label in tiny), default=0)
            for label, source in sources.items():
                if found := self._traces[1 - side].state_before(calls[1 - side], source):
                    pair = (found, source) if side else (source, found)
                    stays_tiny = label in tiny and found.value.get("norm", 0.0) <= largest * _AMPLIFIED
                    yield from [_Lead(pair)] * (self._is_lead(pair) and not stays_tiny)

    def _made_otherwise(self, change: Evaluation) -> list[_Lead | ValueOrigin]:
        """Both runs call a scheduler, say, but only one of them was made so that it acts now."""
        calls = self._owners(change)
        receiver = calls and self._inputs(calls)[0].get("self")
        return self._through([receiver]) if receiver and self._is_opaque(receiver) else []

    def _is_lead(self, pair: Both) -> bool:
        return self._differs(pair) and not self._is_setting(pair)

    def _partner(self, side: int, each: Evaluation) -> Both | None:
        partner = self._traces[1 - side].by_key.get(each.key)
        return None if partner is None else (partner, each) if side else (each, partner)

    def _ancestors(self, side: int, start: Evaluation) -> Iterator[tuple[Evaluation, Both | None]]:
        """Back through what only this side ran, as far as what both did."""
        trace, waiting, seen = self._traces[side], deque([start]), {start}
        while waiting and len(seen) < 5000:
            each = waiting.popleft()
            yield each, (partnered := self._partner(side, each))
            if partnered is None:
                # `model.parameters()` hands clipping the weights, but it reads only their gradients.
                only_lists = start.is_gradient and each.kind == "call" and not each.is_comparable
                unread = ("random", "state") if only_lists else ("random",)
                tiny, given = trace.tiny_sources_of(each), trace.sources_of(each).items()
                sources = [source for label, source in given if not label.startswith(unread) and label not in tiny]
                fresh = [one for one in (*sources, trace.guard_of(each)) if one and one not in seen]
                seen.update(fresh)
                waiting.extend(fresh)

    def _frontier(self, side: int, start: Evaluation) -> list[_Lead]:
        return [_Lead(pair) for _, pair in self._ancestors(side, start) if pair and self._is_lead(pair)]

    def _guards(self, pair: Both) -> tuple[Both, ...]:
        """The settings that chose between the two."""
        guards = [trace.guard_of(each) for trace, each in zip(self._traces, pair, strict=True)]
        partnered = [self._partner(side, guard) for side, guard in enumerate(guards) if guard]
        return tuple(dict.fromkeys(each for each in partnered if each and self._differs(each)))

    def _matching_reads(self, pair: Both) -> Iterator[Both]:
        """In two versions of a statement: variables of one name, or renamed ones that changed lines set."""
        reads: list[dict[str, Evaluation]] = [{}, {}]
        for side, trace in enumerate(self._traces):
            for each, _ in self._ancestors(side, pair[side]):
                if each.statement == pair[side].statement and each.kind == "name" and not each.value.get("fixed"):
                    reads[side].setdefault(trace.text_of(each), each)
        rest = [[each for name, each in reads[side].items() if name not in reads[1 - side]] for side in (0, 1)]
        named = [(each, reads[1][name]) for name, each in reads[0].items() if name in reads[1]]
        for both in (*named, *(zip(*rest, strict=True) if len(rest[0]) == len(rest[1]) else ())):
            one, other = (trace.sources_of(each).get("value") for trace, each in zip(self._traces, both, strict=True))
            if one and other and (both in named or not (self._partner(0, one) or self._partner(1, other))):
                yield one, other

    def _in_graph(self, pair: Both, shared: dict[str, Both]) -> list[_Lead | ValueOrigin]:
        """Equal losses gave other gradients, so the graphs differ: by a line that one run alone put into its own."""
        if all(trace.is_tiny(each) for trace, each in zip(self._traces, pair, strict=True)):
            return []  # rounding accounts for it
        for side in (1, 0):
            losses = [each[side] for label, each in shared.items() if label.startswith("loss")]
            suspects = {each.statement: each for each in self._graph_changes(side, losses)}
            if suspects:
                each = next(iter(suspects.values()))
                both = self._partner(side, each) or ((None, each) if side else (each, None))
                return [ValueOrigin(both, pair, is_other_code=True, in_backward=True)] if len(suspects) == 1 else []
        return []

    def _graph_changes(self, side: int, losses: list[Evaluation]) -> Iterator[Evaluation]:
        trace, waiting, seen = self._traces[side], deque(losses), set(losses)
        while waiting:
            each = waiting.popleft()
            sources = [one for label, one in trace.sources_of(each).items() if label[:6] != "random"]
            if each.is_data and each.kind not in (*_PASSING_ON, "attribute"):
                if (partnered := self._partner(side, each)) is None:
                    learns = any(one.value.get("learns") for one in (each, *sources))
                    yield from [each] * (learns and self._is_own_code(side, each))
                elif _stops_gradients(partnered) and not any(
                    map(_stops_gradients, self._inputs(partnered)[0].values())
                ):
                    yield each
            fresh = [one for one in sources if one not in seen and one.step == each.step]
            seen.update(fresh)
            waiting.extend(fresh)


def _are_of_other_steps(pair: Both) -> bool:
    counted = [side.visit[0] for side in pair if side.site and side.visit]
    return len(set(counted)) == 2 and all(type(step) is int for step in counted)


def _is_added_layer(pair: Both, shared: dict[str, Both]) -> bool:
    """One run passed the other's result through one more module."""
    if any(side.kind != "module" for side in pair) or "0" not in shared or pair[0].visit == pair[1].visit:
        return False
    given = [each.value.get("bits") for each in shared["0"]]
    return any(bits is not None and bits == pair[1 - side].value.get("bits") for side, bits in enumerate(given))


def _repacks(pair: Both) -> bool:
    return pair[1].facts.get("call") in _REPACKING and not pair[1].is_data


def _stops_gradients(pair: Both) -> bool:
    return pair[0].value.get("learns") != pair[1].value.get("learns")
