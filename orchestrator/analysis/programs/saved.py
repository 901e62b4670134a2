"""Compares the arrays that two programs save, whatever their files and keys are called."""

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.lockstep.gaps import LEAST
from orchestrator.analysis.programs.findings import Evidence, Finding, Flows, tensor_finding
from orchestrator.analysis.programs.flows import Flow, Record, Value
from orchestrator.analysis.programs.matching import Pool, gap_in_order
from orchestrator.analysis.programs.outputs import OutputJudge
from orchestrator.records.notes import Note

_MOST_RIVALS = 64


def judge_saved(flows: Flows, outputs: OutputJudge, labels: Labels, evidence: Evidence) -> None:
    saved = [_results_of(flow) for flow in flows]
    pools = [Pool(map(_value, own)) for own in saved]
    lone: list[list[Record]] = [[], []]
    for side, own in enumerate(saved):
        for event in own:
            value, bar = _value(event), outputs.bar(_value(event))
            gap = _gap_to_the_nearest(value, pools[1 - side], bar)
            if gap > bar:
                lone[side].append(event)
            elif value.is_float:
                evidence.bounds.append(LEAST if gap <= LEAST else bar)
    if not evidence.finding:
        evidence.finding = _first_pair(lone, saved, labels)
    weights = [{id(each) for each in _weights_of(flow)} for flow in flows]
    results = [[each for each in own if id(each) not in weights[side]] for side, own in enumerate(lone)]
    for side, own in enumerate(lone):
        if files := sorted({each["source"] for each in own}):
            is_open = results[side] and (results[1 - side] or not evidence.bounds)
            is_open = is_open or any(not outputs.is_found(_value(each), side) for each in results[side])
            code = "saved-unpaired" if is_open else "saved-on-one-side"
            (evidence.doubts if is_open else evidence.notes).append(Note(code, files=files, label=labels[side]))
    unread = [{each["source"]: each["crc"] for each in flow.all("unread")} for flow in flows]
    if files := sorted(name for name, crc in unread[0].items() if unread[1].get(name, crc) != crc):
        is_model = all(name.endswith((".onnx", ".onnx.data", ".pt2")) for name in files)  # whose outputs were compared
        (evidence.notes if is_model else evidence.doubts).append(Note("files-not-read", files=files))


def _value(event: Record) -> Value:
    value: Value = event["values"][0]
    return value


def _weights_of(flow: Flow) -> list[Record]:
    """Tensors that no model's output led to."""
    if not flow.outputs:
        return []
    is_made = {each.value for each in flow.outputs}
    for value in flow.values:
        if (value.call is not None and value.op != "leaf") or is_made.intersection(value.inputs):
            is_made.add(value)
    events = [(each, _value(each).inputs[0]) for each in flow.all("saved")]
    unmade, weights = [(each, origin) for each, origin in events if origin not in is_made], Pool(flow.weights)
    is_count = {origin for each, origin in unmade if not origin.is_float and each["step"] == 0}  # of a norm's batches
    return [each for each, origin in unmade if each["is_tensor"] or origin in is_count or weights.wholes(origin, 0.0)]


def _results_of(flow: Flow) -> list[Record]:
    """Weights that are saved before the last evaluation are on their way to it, and only its outputs count."""
    passing = {id(each) for each in _weights_of(flow) if each["step"] < len(flow.all("call"))}
    return [each for each in flow.all("saved") if id(each) not in passing]


def _gap_to_the_nearest(value: Value, pool: Pool, bar: float) -> float:
    """The order of its values counts, unless the other program saves it in pieces."""
    if twins := pool.wholes(value, bar):
        return min(gap_in_order(value, each) for each in twins) * (1 if value.is_float else 1e30)
    match = pool.rows(value, bar)
    is_split = value.is_float and all(each.shape != value.shape for each in match.twins)
    return float(match.gaps.max()) if is_split else 1.0 + bar


def _first_pair(lone: list[list[Record]], saved: list[list[Record]], labels: Labels) -> Finding | None:
    """What is saved under one name belongs together, and else what has one size."""
    named = [{(each["source"], each["key"]): each for each in own} for own in saved]
    pairs: list[tuple[Record | None, Record | None]]
    pairs = [(named[0].get((each["source"], each["key"])), each) for each in lone[1]]
    pairs += [(each, named[1].get((each["source"], each["key"]))) for each in lone[0]]
    for own in lone[1][:_MOST_RIVALS]:
        alike = [each for each in lone[0] if _form(each) == _form(own)][:_MOST_RIVALS]
        pairs.append((min(alike, key=lambda each: gap_in_order(_value(each), _value(own)), default=None), own))
    for one, other in pairs:
        if one and other:
            values = _value(one), _value(other)
            gap = gap_in_order(*values) if values[0].size == values[1].size else None
            where = Note("saved-array", key=other["key"], source=other["source"])
            found = tensor_finding(values, where, max(other["step"] - 1, 0), "reported", gap, labels)
            return Finding(found.difference, values, values[1].site)
    return None


def _form(event: Record) -> tuple[int, bool]:
    return _value(event).size, _value(event).is_float
