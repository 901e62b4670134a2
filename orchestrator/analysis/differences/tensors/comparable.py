"""Brings two runs' records into one form: the same names, and whole steps."""

from collections.abc import Mapping, Sequence

from orchestrator.analysis.differences.tensors.matching import have_same_names, matchings, renamed
from orchestrator.analysis.differences.tensors.pairs import TensorTrace, with_model_names
from orchestrator.analysis.differences.tensors.whole_steps import TensorTraces, whole_steps


def comparable(
    one: Sequence[TensorTrace], other: Sequence[TensorTrace], names: Mapping[str, str] | None = None
) -> list[TensorTraces]:
    """Takes each run's ranks, and gives a pair for each rank, in the first run's names."""
    if names is None:
        names = {} if have_same_names(one[0], other[0]) else next(matchings(one[0], other[0]))
    return whole_steps(one, [with_model_names(renamed(trace, names, one[0]), one[0]) for trace in other])
