"""What the judges of two programs' results have found."""

from dataclasses import dataclass, field

from orchestrator.analysis.differences.tensors.describing import Labels
from orchestrator.analysis.programs.flows import Flow, Site, Value
from orchestrator.records.differences import Difference, Stage
from orchestrator.records.notes import Note

Flows = tuple[Flow, Flow]
Values = tuple[Value | None, Value | None]
MARGIN = 8  # times what a control moves a result
LEAST_LOSS, FAR_MORE = 0.1, 4  # a side has lost precision beyond this share, and this many times the other's loss


@dataclass(frozen=True)
class Finding:
    difference: Difference
    values: Values = (None, None)  # those that differ
    site: Site | None = None  # at which the second side printed or saved it


@dataclass
class Evidence:
    finding: Finding | None = None
    doubts: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    bounds: list[float] = field(default_factory=list)  # for each result that agrees, the gap that would have passed


def in_order(side: int, own: Value, other: Value | None) -> Values:
    return (other, own) if side else (own, other)


def tensor_finding(values: Values, where: Note, step: int, stage: Stage, gap: float | None, labels: Labels) -> Finding:
    one, other = (value.summary if value else None for value in values)
    description = Note("result-differs-by", tensor=where, distance=gap)
    if one and other and one.shape != other.shape and stage != "evaluation":
        description = Note("shapes-differ", tensor=where, values=(one.shape, other.shape), labels=labels)
    elif gap is None:
        description = Note("result-has-no-counterpart", tensor=where, label=labels[bool(other)])
    first = Difference(
        step=step, stage=stage, where=where, kind="material", description=description, distance=gap, sides=(one, other)
    )
    return Finding(first, values)
