"""Format 1's `loss` included backward passes that were thrown away. Beside such a run, a newer one is read that way."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from orchestrator.records.events import Finished, LossRule, Marks
from orchestrator.records.runs import Curve, Trace

SUMMED = "summed_"  # starts the name of a mark that holds a loss with its discarded passes


def has_former_loss(trace: Trace) -> bool:
    return bool(trace.steps) and not trace.all(LossRule)


def with_former_loss(trace: Trace) -> Trace:
    sums: dict[str, dict[int, float]] = {}
    for event in trace.all(Marks):
        for name, block in event.values.items():
            if name.startswith(SUMMED):
                present = {step: value for step, value in enumerate(block, event.first) if value is not None}
                sums.setdefault(name.removeprefix(SUMMED), {}).update(present)
    curves = dict(trace.curves)
    for name in sums.keys() & curves.keys():
        pairs = zip(curves[name].steps.tolist(), curves[name].values.tolist(), strict=True)
        curves[name] = Curve(curves[name].steps, np.array([sums[name].get(step, value) for step, value in pairs]))
    events = (
        Finished(event.summed_bits) if isinstance(event, Finished) and event.summed_bits else event
        for event in trace.events
    )
    return replace(trace, curves=curves, events=tuple(events)) if sums else trace


def with_one_loss_rule(traces: Iterable[Trace]) -> list[Trace]:
    traces = list(traces)
    return list(map(with_former_loss, traces)) if any(map(has_former_loss, traces)) else traces
