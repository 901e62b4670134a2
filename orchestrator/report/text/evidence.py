"""The words for verdicts that follow from what the probe saw."""

from orchestrator.phrases import listed
from orchestrator.report.text.notes import Catalogue


def _axes(axes: dict[str, str]) -> str:
    return " ".join(f"{axis}={value}" for axis, value in axes.items())


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if names[6:] else "")


_SERIES = {"loss": "the loss", "grad_norm": "the gradient", "evaluation": "an evaluation pass"}
_STORED = {
    "weights": "the weights",
    "inputs": "the model's inputs",
    "grad_norm": "the gradient norm",
    "lr": "the learning rate",
    "further_lr": "a further optimizer's learning rate",
    "loss": "the loss",
    "evaluation": "the evaluation's outputs",
}
SENTENCES: Catalogue = {
    "stored-series": lambda name: _STORED.get(name) or name,
    "stored-series-differs": "The stored numbers first differ in {series}.",
    "or-the-update-before": "These numbers can't rule out that it began in the update before.",
    "not-repeated-here": (
        "The run with {label} can't be repeated here: its replay differs from it from step {step}. So this answer "
        "comes from the stored numbers alone. Something that orch didn't record was different when it ran, such as "
        "the machine, a variable of the shell or a file."
    ),
    "extra-evaluations": "One run makes more evaluation passes. Only those that both make were compared.",
    "weights-end-alike": "The weights still end the same, up to rounding, so this doesn't change what is learned.",
    "places": lambda names: " and ".join(names),
    "series": lambda name: _SERIES.get(name) or name,
    "became-non-finite": "{series} became NaN or infinite",
    "mixed-devices": lambda devices: "; ".join(f"{_some(modules)} on {device}" for device, modules in devices.items()),
    "parameter-no-gradient-none": "{name} never got a gradient, although it is meant to be trained",
    "parameter-no-gradient-zero": "{name} got a gradient of exactly zero at every step",
    "parameter-no-update-unchanged": "{name} got gradients and never changed",
    "parameter-no-update-no-optimizer": "{name} gets gradients, but no optimizer steps it",
    "memory-grows": lambda place, rate: (
        f"{place} memory grows by {f'{rate / 2**20:.1f} MiB' if rate >= 2**20 else f'{rate / 1024:.0f} KiB'} a step"
    ),
    "memory-ran-out": "the run ran out of {place} memory",
    "only-tensors-differ": "The metrics agree bit for bit, but some tensors differ.",
    "only-seen-numbers-agree": "The numbers that were recorded agree bit for bit, but {what}.",
    "cell-not-watched": "the probe didn't watch {cell} train, as it did other runs",
    "cell-lacks-metric": "{cell} has no {name}, as other runs do",
    "cell-watched-in-part": "the probe saw only part of {cell}",
    "values-not-run": "no run with {values:or} could be made ({reason})",
    "mend-or-drop-values": "Fix that and run again, or take it out of the matrix.",
    "losses-unlike": "an earlier orch stored some of the runs, and counted discarded backward passes in their loss",
    "run-afresh": "Run them again with --fresh.",
    "print-an-evaluation": "Print a result of the evaluation and name it under `metrics`, to see whether that matters.",
    "only-evaluation-differs": "training agrees bit for bit, but an evaluation pass differs, and no metric shows it.",
    "one-seed-cannot-tell": "One seed can't tell whether that changes the outcome.",
    "run-without-quick": "Run it without --quick to see whether the outcome differs.",
    "no-two-runs": "there are no two finished runs with numbers to compare.",
    "get-two-runs": "Add an axis, fix what failed, or name a number under `metrics`.",
    "later-steps-unseen": "A later step or another seed may still differ.",
    "agreement-unverified": "the runs agree, but {what}.",
    "divergence-unverified": "the runs differ with {axes:and}, but {what}, and that may be the cause.",
    "same-weights-other-loss": (
        "The weights end the same, up to rounding, at every value of {axes:and}, although that changes {names:and}. "
        "The loss is defined differently there, so that difference doesn't count."
    ),
    "loss-defined-otherwise": lambda axes, names, is_judged: (
        f"The definition of the loss changes with {listed(axes)}: the same outputs give a different value. "
        + (
            "A gap in {} needn't mean a worse model." if is_judged else "So {} can't be compared, and the rest decides."
        ).format(listed(names))
    ),
    "only-loss-is-incomparable": (
        "the definition of the loss changes with {axes:and}, as the same outputs give a different value, and there is "
        "no other metric to judge by."
    ),
    "print-another-metric": "Print a result that means the same on every side, and name it under `metrics`.",
    "runs-differ-somewhere": "{labels:and} differ, but orch can't tell where that begins.",
    "quick-runs-agree": lambda runs, steps: (
        f"{runs} runs agree bit for bit in {f'the first {steps} steps of ' * bool(steps)}one seed."
    ),
    "every-cell": "every cell",
    "axis-values": _axes,
    "some-cells": lambda count, among, axes: f"{count} of {among} cells{' with ' * bool(axes)}{_axes(axes)}",
    "cells-with": "the cells with {axes}",
    "cells-unverified": "In {cells}, {what}. {remedy}",
    "warning-in-cells": lambda warning, cells: f"{warning.removesuffix('.')} ({cells}).",
}
