"""The words for what an operator did."""

from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.records.explanations import SourceLine
from orchestrator.report.text.explanations import place
from orchestrator.report.text.formatting import number, percent
from orchestrator.report.text.notes import Catalogue

_ENDS = {"output": "the output of {}", "gradient": "the gradient of {}"}


def _non_finite(label: str, operator: str, nans: int, infinities: int, dtype: str, finite_in_float64: bool) -> str:
    made = [counted(count, noun) for count, noun in ((nans, "NaN"), (infinities, "infinite value")) if count]
    exact = " Had the step been computed in float64, its result would be finite." if finite_in_float64 else ""
    return f"With {label}, {operator} makes the first values that aren't finite: {listed(made)}, in {dtype}.{exact}"


def _loses_bits(
    label: str, operator: str, dtype: str, later: str, at: SourceLine, error: float, tf32: bool, effect: str
) -> str:
    rounds = "rounds its operands to TF32" if tf32 else f"rounds to {dtype}"
    return (
        f"With {label}, {operator} {rounds}. It rounds correctly, but {later} at {place(at)} needs the bits that are "
        f"lost: its result is {percent(error)} off float64, and {effect}."
    )


def _cuts_gradient(
    label: str, operator: str, is_cast: bool, under_no_grad: bool, at: SourceLine, parameters: Sequence[str]
) -> str:
    lost = f"{listed(parameters)} {'gets' if len(parameters) == 1 else 'get'} no gradient"
    if is_cast and under_no_grad:
        return (
            f"With {label}, {operator} casts a weight here under no_grad, and {place(at)} uses that copy again, as "
            f"autocast's cache does. The copy is outside the autograd graph, so {lost}."
        )
    return f"With {label}, {operator} gives a result outside the autograd graph, and {place(at)} uses it, so {lost}."


def _differ(first: Sequence[str], second: Sequence[str], backward: bool) -> str:
    only = [f"the {side} side runs {listed(names)}" for side, names in (("first", first), ("second", second)) if names]
    line = "This line's backward pass" if backward else "This line"
    return f"{line} gets the same inputs on both sides, and gives different results. Only {', and only '.join(only)}."


SENTENCES: Catalogue = {
    "operator": "{name}",
    "operator-backward": "the backward pass of {name}",
    "off-from-float64": lambda role, name, error: f"{_ENDS[role].format(name)} ends up {percent(error)} off",
    "operator-makes-non-finite": _non_finite,
    "first-non-finite": lambda at, made: f"{made} That is at {place(at)}, but its inputs differ already.",
    "operator-loses-bits": _loses_bits,
    "operator-overflows": "With {label}, {operator} overflows {dtype}, and {effect}.",
    "operator-underflows": "With {label}, the result of {operator} is too small for {dtype}, and {effect}.",
    "operator-inexact": lambda label, operator, dtype, error, effect: (
        f"With {label}, {operator} in {dtype} is {percent(error)} off what float64 gives for the same inputs, "
        f"and {effect}."
    ),
    "operator-rounds-update-away": lambda label, operator, dtype, error: (
        f"With {label}, {operator} writes the update to weights in {dtype}, which is too coarse for steps this small: "
        f"the update is {percent(error)} off float64."
    ),
    "operator-cuts-gradient": _cuts_gradient,
    "operator-result-differs": lambda operator, same_bits, apart: (
        f"Given the same inputs{'' if same_bits else ', up to rounding'}, {operator} gives a different result on each "
        f"side, at a relative distance of {number(apart, 2)}."
    ),
    "operators-differ": _differ,
    "operator-nondeterministic": lambda operator, kernel: (
        f"Given the same inputs, {operator}{'' if operator == kernel else f' ({kernel})'} gives different bits from "
        "one run to the next."
    ),
    "harmless-rounding": "Rounding elsewhere in the step was ignored, since it does no such harm.",
    "torch-too-old-for-operators": "Operators can be watched from torch 1.13, and one side has {torch}.",
    "step-too-large-for-operators": "A step has too many operators or values to follow all of them in float64.",
}
