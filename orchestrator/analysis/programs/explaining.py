"""From the values at which two programs first differ to the lines that made them."""

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.programs.findings import Finding, Flows, Values
from orchestrator.analysis.programs.flows import Site, Value, ancestors
from orchestrator.records.explanations import Explanation, SourceLine
from orchestrator.records.notes import Note

_UNNAMED = ("leaf", "view", "output", "saved", "part", "attribute", "operator", "index", "store", "call")


def explanation_of(flows: Flows, finding: Finding, origins: Values, labels: Labels) -> Explanation | None:
    theirs, own = origins
    site, summary = own.site if own else finding.site, Note("first-without-counterpart", label=labels[0])
    if own is None:
        summary = Note("leaves-otherwise")
    elif load := _load_that_left(own, flows):
        site, summary = load, Note("load-leaves-weights")
    elif not own.inputs:
        summary = Note("starts-otherwise", label=labels[0])
    if not (site and site.lines):
        return None
    line, *stack = site.lines
    first, node = finding.difference, own.facts.get("node") if own else None
    operator = own.op if own and own.op not in _UNNAMED and site is own.site else None
    notes = [Note("onnx-node", node=node, operator=operator)] if node else []
    if own and not node and site is own.site and not site.is_direct:
        notes += [Note("made-within", module=own.facts.get("module"), function=site.library, operator=operator)]
    if own and site is own.site and (earlier := _earlier_steps(own, flows)):
        notes += [Note("steps-of-a-merge", lines=earlier)]
    if theirs and (other_node := theirs.facts.get("node")):
        notes += [Note("other-onnx-node", node=other_node, label=labels[0])]
    return Explanation(
        file=line.file,
        line=line.line,
        code=line.code,
        step=first.step,
        stage=first.stage,
        cause="precision-lost" if first.is_precision_lost else "result-differs",
        summary=summary,
        call=site.library or None,
        operator=operator,
        node=node,
        backward=bool(own and "forward" in own.facts),
        module=own.facts.get("module") if own else None,
        stack=tuple(stack),
        other_line=theirs.site.lines[0] if theirs and theirs.site.lines else None,
        labels=labels,
        notes=tuple(notes),
    )


def _earlier_steps(origin: Value, flows: Flows) -> tuple[SourceLine, ...]:
    """Of a weight that the program computes, the other lines in the same function that go into it."""
    if origin not in ancestors(flows[1].weights):
        return ()
    own, *_ = origin.site.lines
    lines = {
        each.site.lines[0]
        for each in ancestors([origin])
        if each.inputs and each.site.lines and each.op not in _UNNAMED
    }
    near = (each for each in lines if (each.file, each.function) == (own.file, own.function) and each != own)
    return tuple(sorted(near, key=lambda each: each.line))[-4:]


def _load_that_left(origin: Value, flows: Flows) -> Site | None:
    """The one that passed over a weight, which so kept its initial values."""
    names = {
        name for event in flows[1].all("state") for name, value in event["state"].items() if _is_from(value, origin)
    }
    loads = (each for each in flows[1].all("load")[::-1] if names.intersection(each["missing"]))
    return next((each["site"] for each in loads), None)


def _is_from(weight: Value, origin: Value) -> bool:
    return weight is origin or origin in weight.inputs or (origin.call is not None and weight in origin.inputs)
