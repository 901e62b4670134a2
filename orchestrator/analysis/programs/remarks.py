"""Says what else sets two programs apart that differ: their loads, weights, mode, tokens and random numbers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.programs.findings import Finding, Flows, Values
from orchestrator.analysis.programs.flows import Flow, Record, Value, ancestors
from orchestrator.analysis.programs.matching import gap_in_order
from orchestrator.analysis.programs.origins import Origins
from orchestrator.records.notes import Note

_SHOWN_TOKENS = 6


def passed_over(flows: Flows, labels: Labels) -> Iterator[Note]:
    """A weight that is tied to one that was loaded isn't missing."""
    for flow, label in zip(flows, labels, strict=True):
        state = {name: value for event in flow.all("state") for name, value in event["state"].items()}
        for load in flow.all("load"):
            loaded = {value for name, value in state.items() if name not in load["missing"]}
            missing = tuple(name for name in load["missing"] if state.get(name) not in loaded)
            if (missing or load["unexpected"]) and (lines := load["site"].lines):
                unexpected = tuple(load["unexpected"])
                yield Note("keys-passed-over", label=label, line=lines[0], missing=missing, unexpected=unexpected)


def remarks_on(flows: Flows, origins: Origins, roots: Values, labels: Labels) -> Iterator[Note]:
    calls = [_call_at(flow, root) for flow, root in zip(flows, roots, strict=True)]
    if all(calls) and calls[0]["is_training"] != calls[1]["is_training"]:
        side = int(calls[1]["is_training"])
        if _shows_its_mode(roots[side]):
            yield Note("in-training-mode", label=labels[side], model=calls[side]["model"])
    states = [_state_at(flow, call) for flow, call in zip(flows, calls, strict=True)]
    yield from _untied(states, labels)
    used = ancestors(filter(None, roots))
    shared = [name for name, value in states[1].items() if name in states[0] and value in used and value.is_float]
    if other := [name for name in shared if not _is_kept(states[1][name], states[0][name], origins)]:
        is_reloaded = bool(flows[1].all("load") or flows[1].all("saved"))
        yield Note("tensors-not-back" if is_reloaded else "weights-differ", names=tuple(other), label=labels[1])
    yield from passed_over(flows, labels)
    yield from _other_tokens(flows, calls, labels)


def _is_kept(own: Value, theirs: Value, origins: Origins) -> bool:
    """A new layer's ones and zeros are found anywhere."""
    return origins.is_found(own, 1) and origins.is_found(theirs, 0)


def _call_at(flow: Flow, root: Value | None) -> Record:
    calls = flow.all("call")
    return next((each for each in calls if root and each["step"] == root.call), calls[-1] if calls else {})


def _state_at(flow: Flow, call: Record) -> Mapping[str, Value]:
    return next((each["state"] for each in flow.all("state")[::-1] if each["step"] <= call["step"]), {})


def _shows_its_mode(root: Value | None) -> bool:
    """A model with neither dropout nor batch statistics is the same in both."""
    made = (each for each in ancestors([root] if root else []) if each.call is not None)
    return any("law" in each.facts or "batch_norm" in each.op for each in made)


def _untied(states: list[Mapping[str, Value]], labels: Labels) -> Iterator[Note]:
    for side in (0, 1):
        groups = defaultdict(list)
        for name, value in states[side].items():
            groups[value].append(name)
        for names in groups.values():
            if len({states[1 - side][name] for name in names if name in states[1 - side]}) > 1:
                yield Note("weights-untied", names=tuple(names), labels=(labels[side], labels[1 - side]))


def _prompts(flow: Flow, call: Record) -> list[list[int]]:
    """The rows of a call's first input that isn't a mask, less their padding."""
    given = [each if each and isinstance(each[0], list) else [each] for each in call.get("integers", {}).values()]
    masks = [rows for rows in given if all(set(row) <= {0, 1} and 1 in row for row in rows)]
    named = [rows for name, rows in zip(call.get("integers", {}), given, strict=True) if "input_ids" in name]
    tokens = next((rows for rows in (*named, *given) if rows not in masks), [])
    mask = next((rows for rows in masks if list(map(len, rows)) == list(map(len, tokens))), None)
    if mask is None:
        return tokens
    return [[token for token, is_kept in zip(*rows, strict=True) if is_kept] for rows in zip(tokens, mask, strict=True)]


def _other_tokens(flows: Flows, calls: list[Record], labels: Labels) -> Iterator[Note]:
    known = [_prompts(flows[0], call) for call in flows[0].all("call")]
    theirs = [row for rows in known for row in rows]
    own = next((row for row in _prompts(flows[1], calls[1]) if len(row) > 1 and row not in theirs), None)
    if not (own and theirs):
        return
    twin = max(theirs, key=lambda row: 2 * len(set(row) & set(own)) - len(set(row)) - len(row) / 1e6)
    pads = len(own) - len(twin)
    is_padded = any(
        rest == twin and len(set(pad)) == 1 for pad, rest in ((own[:pads], own[pads:]), (own[-pads:], own[:-pads]))
    )
    if is_padded and any(row in theirs for row in _prompts(flows[1], calls[1])):
        yield Note("padding-not-masked", label=labels[1])
        return
    at = next(
        (at for at, pair in enumerate(zip(twin, own, strict=False)) if len(set(pair)) > 1), min(len(twin), len(own))
    )
    words: list[Mapping[str, str]] = [
        flow.all("vocabulary")[0]["words"] if flow.all("vocabulary") else {} for flow in flows
    ]
    shown = [row[at : at + _SHOWN_TOKENS] for row in (twin, own)]
    texts = ["".join(each.get(str(token), "") for token in row) for each, row in zip(words, shown, strict=True)]
    yield Note("other-tokens", position=at, tokens=tuple(map(tuple, shown)), texts=tuple(texts), labels=labels)


def tokens_given(flow: Flow, root: Value | None) -> Value | None:
    """The tensor with the tokens of that call, as the user's line first had it."""
    tokens = next((each for each in _call_at(flow, root).get("values", ()) if each.size > 1), None)
    while tokens and (source := next((each for each in tokens.inputs if each.size == tokens.size), None)):
        if source.is_float or gap_in_order(tokens, source):
            break
        tokens = source
    return tokens


def picks_of(flow: Flow, kind: str = "own") -> list[list[int]]:
    return [each[kind] for each in flow.all("choice")]


def of_generation(flows: Flows, finding: Finding, roots: Values) -> Iterator[Note]:
    """Tokens are counted on the side that makes them in fewer turns, as a batch does."""
    turns = [flow.all("choice") for flow in flows]
    side = int(len(turns[1]) < len(turns[0]))
    root, gap = roots[side], finding.difference.distance
    feeds_back = len(turns[side]) > 1 and turns[side][0]["values"]
    if not (feeds_back and root and turns[side][0]["values"][0] in ancestors(turns[side][1]["values"])):
        return
    token = sum(
        each["values"][0].number < root.number
        for each in turns[side]
        if each["values"] and each["values"][0] is not root
    )
    if token < len(turns[side]) and finding.difference.stage == "evaluation":
        picks = [picks_of(flow, "picks") for flow in flows]
        is_alike = list(map(len, picks[0][:1])) == list(map(len, picks[1][:1]))
        first_unequal = next((at for at, (one, other) in enumerate(zip(*picks, strict=False)) if one != other), None)
        text = None if not is_alike else -1 if first_unequal is None else first_unequal
        yield Note("logits-part", token=token, distance=gap, text_parts_at=text)


def near_ties(flow: Flow, label: str) -> Iterator[Note]:
    for turn, choice in enumerate(flow.all("choice")):
        if choice["margin"] is not None:
            code = "other-sample" if choice["is_drawn"] else "near-tie"
            yield Note(code, turn=turn, margin=choice["margin"], label=label)
            return


def other_random_numbers(flows: Flows, origins: Origins, roots: Values) -> Note | None:
    """Where both sides sampled from one distribution and got other numbers, their results must differ."""
    used = [ancestors([root]) if root else flow.live for flow, root in zip(flows, roots, strict=True)]
    one, other = (
        [
            each
            for each in flow.values
            if "law" in each.facts and each in used[side] and not origins.is_found(each, side)
        ]
        for side, flow in enumerate(flows)
    )
    distributions = {
        (each.size, distribution) for each in one for distribution in (each.facts["law"], "")
    }  # NumPy's and JAX's are unknown
    is_unknown = {each.size for each in one if not each.facts["law"]}
    alike = (each for each in other if (each.size, each.facts["law"]) in distributions or each.size in is_unknown)
    return next((Note("programs-draw-otherwise", line=line) for each in alike for line in each.site.lines), None)
