"""Where one side splits a step over more passes or ranks, every value differs, and the line traces say nothing.

Lockstep has then compared whole steps, and its notes say which line is at fault.
"""

from orchestrator.analysis.explain.line_traces import Evaluation, LineTrace
from orchestrator.analysis.explain.replaying import Suspect
from orchestrator.records.explanations import Explanation, SourceLine
from orchestrator.records.notes import Note


def backward_passes(trace: LineTrace, step: int) -> list[Evaluation]:
    return [each for each in trace.evaluations.values() if each.kind == "backward" and each.step == step]


def by_whole_step(traces: tuple[LineTrace, LineTrace], suspect: Suspect) -> Explanation | None:
    difference = suspect.difference
    passes = [backward_passes(trace, difference.step) for trace in traces]
    for note in difference.notes:
        lines: list[SourceLine] = []
        if note.code in ("gradient-multiple", "mean-of-means") and len(passes[0]) != len(passes[1]):
            side = int(len(passes[1]) > len(passes[0]))
            lines = _lines_of(traces[side], passes[side][0])
            summary = Note("passes-add-up", label=suspect.labels[side], passes=len(passes[side]))
        elif (
            note.code == "gradients-not-averaged"
            and not note.fields.get("names")
            and passes[side := note.fields["side"]]
        ):
            lines = _around_the_wrapper(traces[side], passes[side][0])
            summary = Note("wrapper-bypassed", label=suspect.labels[side])
        if lines:
            return Explanation(
                file=lines[0].file,
                line=lines[0].line,
                code=lines[0].code,
                step=difference.step,
                stage=difference.stage,
                cause="code-differs",
                summary=summary,
                stack=tuple(lines[1:]),
                notes=(note,),
            )
    return None


def _lines_of(trace: LineTrace, each: Evaluation) -> list[SourceLine]:
    line = trace.line_of(each)
    return [line, *trace.stacks.get(each.facts.get("stack", 0), ())] if line else []


def _around_the_wrapper(trace: LineTrace, backward: Evaluation) -> list[SourceLine]:
    """The training loop's line that runs the model, if no call in that step went through DistributedDataParallel."""
    calls = [each for each in trace.evaluations.values() if each.facts.get("within") and each.step == backward.step]
    if any("DistributedDataParallel" in each.facts.get("call", "") for each in calls):
        return []
    loop = trace.line_of(backward)
    for each in calls:
        if each.value.get("learns") and loop:
            lines = _lines_of(trace, each)
            within = [(line.file, line.function.rpartition(".")[2] or "<module>") for line in (loop, *lines)]
            if within[0] in within[1:]:
                return lines[within[1:].index(within[0]) :]
    return []
