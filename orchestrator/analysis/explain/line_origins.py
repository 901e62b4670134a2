"""Turns the place where a difference began into an explanation."""

from collections.abc import Iterator, Sequence

from orchestrator.analysis.explain.backtracking import ValueOrigin
from orchestrator.analysis.explain.line_traces import Evaluation, LineTrace
from orchestrator.analysis.explain.replaying import Suspect
from orchestrator.records.explanations import Cause, Explanation, ShownValue, SourceLine
from orchestrator.records.notes import Note

_MOST_VALUES = 5
_LONGEST_NAME = 48


def explanation_of(
    origins: Sequence[ValueOrigin], traces: tuple[LineTrace, LineTrace], suspect: Suspect
) -> Explanation | None:
    """`origins` are in the order in which they ran."""
    origin = origins[0]
    side, blamed = origin.blamed
    own_line = traces[side].line_of(blamed) or _line_that_takes(traces[side], blamed)
    # A line that only names a file didn't make its content differ.
    names_a_file = origin.differs[1].value.get("file") and not (origin.settings or origin.is_other_code)
    if own_line is None or names_a_file or _are_out_of_step(origins, traces):
        return None
    first_line = traces[0].line_of(origin.sides[0]) if origin.sides[0] else None
    cause, summary = _cause(origin, suspect, blamed)
    others = {traces[each.blamed[0]].line_of(each.blamed[1]) for each in origins} - {own_line, None}
    further = sorted(f"{line.file}:{line.line}" for line in others if line)
    callers = traces[side].stacks.get(blamed.facts.get("stack", 0), ())  # a comprehension may call from its own line
    return Explanation(
        file=own_line.file,
        line=own_line.line,
        code=own_line.code,
        step=suspect.difference.step,
        stage=suspect.difference.stage,
        cause=cause,
        summary=summary,
        call=None if origin.is_other_code else blamed.facts.get("call"),
        backward=origin.in_backward,
        stack=tuple(line for line in callers if (line.file, line.line) != (own_line.file, own_line.line)),
        other_line=first_line if first_line != own_line else None,
        values=tuple(dict.fromkeys(_values(origin, traces[1])))[:_MOST_VALUES],
        notes=(Note("further-lines", lines=tuple(further)),) if further else (),
    )


def _are_out_of_step(origins: Sequence[ValueOrigin], traces: tuple[LineTrace, LineTrace]) -> bool:
    """Once a loop is longer on one side, several blocks that both sides have run at other times. None is at fault."""
    blocks = set()
    for origin in origins:
        side, blamed = origin.blamed
        if all(origin.sides) or blamed.site not in traces[1 - side].sites:
            return False
        guard = traces[side].guard_of(blamed)
        blocks.add(guard and guard.site)
    return len(blocks) > 1


def _line_that_takes(trace: LineTrace, inner: Evaluation) -> SourceLine | None:
    """For work that a loader does outside any line of the user's: the line that takes its batches."""
    batches = (each for each in trace.evaluations.values() if each.facts.get("within") and each.site)
    fetching = (each for each in batches if "DataLoader" in each.facts.get("call", "") and each.time >= inner.time)
    return next(filter(None, map(trace.line_of, fetching)), None)


def _cause(origin: ValueOrigin, suspect: Suspect, blamed: Evaluation) -> tuple[Cause, Note]:
    call, changes = blamed.facts.get("call"), blamed.changes
    if origin.is_other_code:
        if all(origin.sides):
            return "code-differs", Note("graphs-differ" if origin.in_backward else "other-code-runs")
        label = suspect.labels[origin.blamed[0]]
        return "code-differs", Note("line-on-one-side", label=label, changes=changes, in_backward=origin.in_backward)
    if suspect.are_repeats:
        return "nondeterministic", Note("line-is-nondeterministic", call=call)
    if origin.settings:
        return "result-differs", Note("setting-takes-effect", call=call, changes=changes)
    given = (side for pair in origin.inputs.values() for side in pair)
    all_compared = all(side.is_comparable and not side.value.get("hides") for side in given)
    return "result-differs", Note("equal-arguments", call=call, changes=changes, all_compared=all_compared)


def _values(origin: ValueOrigin, trace: LineTrace) -> Iterator[ShownValue]:
    """What differs, and then what it was made from."""
    yield from (_shown(trace, pair) for pair in (origin.differs, *origin.settings))
    for label, pair in origin.inputs.items():
        is_plain = pair[1].kind == "constant" or pair[1].value.get("fixed") or not pair[1].is_comparable
        if not (is_plain or label.startswith(("state", "random", "return", "before", "gradient"))):
            yield _shown(trace, pair)


def _shown(trace: LineTrace, pair: tuple[Evaluation, Evaluation]) -> ShownValue:
    name = trace.text_of(pair[1])
    if pair[1].facts.get("within") and "changes" not in pair[1].facts:
        name = "its input" if pair[1].kind == "name" else "its result"
    name = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
    return ShownValue(name=name or "the value", sides=(pair[0].value["text"], pair[1].value["text"]))
