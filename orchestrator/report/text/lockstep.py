"""The words for what two runs show in lockstep, and for the faults of a split batch."""

from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.report.text.notes import Catalogue

_PHASES = {
    "training": "training",
    "second-epoch": "a second epoch",
    "evaluation": "an evaluation",
    "save": "a save",
    "reload": "a reload",
    "end": "the script's end",
}


def _other_samples(shared: int, samples: Sequence[int], labels: Sequence[str] = ()) -> str:
    if not samples:
        return "The step uses different samples."
    if samples[0] != samples[1]:
        return f"The step uses {samples[0]} samples with {labels[0]} and {samples[1]} with {labels[1]}."
    return f"The step uses different samples: over all its passes and ranks, {shared} of {samples[0]} are the same."


def _another_distribution(laws: Sequence[Sequence[str]]) -> str:
    sides = " against ".join(listed(side, "and") if side else "none" for side in laws)
    named = f": {sides}" if any(laws) else ""
    return f"The random numbers come from another distribution{named}. A different seed can't explain that."


def _left_over(names: Sequence[Sequence[str]], sizes: Sequence[int], labels: Sequence[str]) -> str:
    sides = zip(names, sizes, labels, strict=True)
    parts = [f"{listed(own, 'and')} ({counted(size, 'value')}) with {label}" for own, size, label in sides if own]
    return f"Some parameters have no match on the other side: {'; '.join(parts)}."


def _not_averaged(side: int, parameters: int, labels: Sequence[str], names: Sequence[str] = ()) -> str:
    found = f"With {labels[side]}, the ranks step on different gradients for {counted(parameters, 'parameter')}"
    if names:
        return f"{found}, which the reduction between them leaves out: {', '.join(names)}."
    remedy = "Call the DistributedDataParallel wrapper itself, and end each step outside no_sync()."
    return f"{found}, so these aren't averaged. {remedy}"


def _phases(phases: Sequence[str]) -> str:
    return f"The comparison covered {listed([_PHASES[phase] for phase in phases])}." + (
        "" if "end" in phases else " The script was stopped before its end."
    )


def _floor(bound: float, tolerance: float, tensor: str, step: int, has_controls: bool) -> str:
    why = "It doesn't recur when the weights are perturbed slightly, so it may be rounding or unseeded noise"
    why = why if has_controls else "Recordings can't be run again to test whether that is rounding"
    return (
        f"The runs agree only to within {bound:.2g}, and `same` needs {tolerance:g}. The widest gap is in {tensor}, at "
        f"step {step}. {why}. Seed all the script's generators, compare fewer --steps, or accept it with "
        "--tolerance."
    )


def _rounding(tipped: int) -> str:
    flips = (
        f" In {counted(tipped, 'step')} the gap is larger, probably because rounding flipped a comparison, such as the "
        "sign of a ReLU's input."
    )
    return f"The gradients differ by rounding.{flips * bool(tipped)}"


SENTENCES: Catalogue = {
    "phases-reached": _phases,
    "floor-too-high": _floor,
    "lifted-to-float32": "Both sides were compared in float32, since low precision could hide a fault.",
    "precision-lost": (
        "Run in float32, the two sides agree. In its own precision, {label} loses far more accuracy than that dtype "
        "has to."
    ),
    "compiled-not-lifted": (
        "The runs first differ at step {step}, in {tensor}, by no more than low precision can explain. orch can't turn "
        "off the casts inside a compiled model, so run both sides in float32."
    ),
    "rule-differs": (
        "The optimizer updates {name} by a different rule, though the effect is too small to show in this step."
    ),
    "group-differs": "The optimizer's groups differ: {name} is in another parameter group.",
    "settings-cancel": "The gradients and the optimizer's settings both differ, and the two changes cancel.",
    "run-length": "the number of steps",
    "trains-longer": (
        "The number of steps is {steps} with {labels[0]}, and with {labels[1]} training goes on for longer."
    ),
    "printed-value": lambda label, source: (
        f"the `{label}` in {source}" if source else f"the printed `{label}`" if label else "a printed number"
    ),
    "printed-words": lambda words, source: f"a line of {source}" if source else f"the printed line `{words[:80]}`",
    "saved-setting-differs": "{what} That doesn't depend on the model, so it counts as a setting.",
    "files-never-repeat": "Not compared, since their bytes differ in every run: {files:and}.",
    "training-loss-printed": "{what} That is the loss of one batch or one rank, and the weights agree.",
    "second-side-adds": (
        "The second side reports something that the first doesn't, so there is nothing to compare it with. {what} All "
        "else agrees."
    ),
    "may-be-a-result": "The runs train alike, and orch can't tell whether this is a result or a setting. {what}",
    "unread-files-differ": (
        "The runs train alike, but they write different bytes to {files:and}, which orch can't read."
    ),
    "extra-evaluation": "Only {label} evaluates once more, at step {step}. That changes nothing else.",
    "evaluation-on-one-side": (
        "Only {label} makes some evaluation passes, at step {step}, so there is nothing to compare them with. All else "
        "agrees."
    ),
    "evaluation-not-paired": "The evaluations at step {step} are laid out so differently that their outputs can't be "
    "paired up. Give both sides the same batch size and padding for evaluation.",
    "draws-untold": (
        "{name} starts with different values, and has too few to tell whether they come from another distribution. "
        "Give both sides the same seed just before they make the model."
    ),
    "epochs-shortened": "Epochs were cut to about {samples:#sample} on both sides, to reach the later phases in time.",
    "changed-code-not-run": (
        "The runs agree over {steps:#step}, but {file}:{line} differs with {label} and hasn't run by then. Raise "
        "--budget, or limit the question to those steps with --steps."
    ),
    "other-samples": _other_samples,
    "samples-seen-twice": lambda side, distinct, samples, labels: (
        f"With {labels[side]}, samples are seen more than once in the step: only {distinct} of its {samples} differ. "
        "Each rank and each pass needs rows of its own."
    ),
    "gradient-multiple": lambda scale, labels: (
        f"The whole gradient with {labels[1]} is {scale:g} times the one with {labels[0]}."
    ),
    "mean-of-means": lambda side, losses, sizes, labels: (
        f"With {labels[side]}, the loss is a mean over micro-batches or ranks, though these differ in size "
        f"({', '.join(map(str, sizes[:8]))}{', ...' * (len(sizes) > 8)}). That gives {losses[0]:.6g} where the whole "
        f"batch gives {losses[1]:.6g}. Add up all the losses, and divide by the count over the whole step."
    ),
    "gradients-not-averaged": _not_averaged,
    "batch-norm-smaller-batch": lambda module, sizes, labels: (
        f"BatchNorm ({module}) takes its statistics over {sizes[0]} samples with {labels[0]} and {sizes[1]} with "
        f"{labels[1]}, so splitting the batch changes the result."
    ),
    "another-distribution": _another_distribution,
    "other-number-of-draws": "One side applies dropout more often in a pass than the other.",
    "ranks-start-apart": "On one side, the ranks don't start from the same weights.",
    "shards-repeat": (
        "On one side, several ranks start with the same values as their shards of it, as when each initializes its "
        "shard from the same seed."
    ),
    "shard-saved": "With {label}, only {count} of its {size} values are saved: those of one rank's shard.",
    "on-ranks": lambda ranks, count, label: (
        f"With {label}, the gradients differ on rank{'s' * (len(ranks) > 1)} "
        f"{listed(list(map(str, ranks)), 'and')} alone, of {counted(count, 'rank')}."
    ),
    "steps-not-held": (
        "From step {step} on, the model is too large to copy each gradient from one run to the other, so each used its "
        "own. The stated bound includes the rounding error that built up from that."
    ),
    "few-steps": "A step takes {seconds:.1f} s, so only {steps:#step} fitted the budget, and not the usual {usual}. "
    "Raise --budget for more.",
    "copy-on-one-side": "It starts as a copy of {name} on one side only.",
    "left-over": _left_over,
    "renamed-parameters": lambda count: (
        f"The names of {counted(count, 'tensor')} differ, so they were matched by shape, value and order."
    ),
    "other-initial-draws": (
        "The initial weights are different samples from the same distribution, in {count:#tensor}, starting with "
        "{first}."
    ),
    "other-data-order": "The data comes in a different order, from step {step}.",
    "other-random-draws": (
        "Random numbers, such as dropout masks, are different samples from the same distribution, from step {step}."
    ),
    "dropout-turned-off": (
        "Dropout was turned off on both sides, since they couldn't be given the same masks. Its rates agree."
    ),
    "overflow-stepped-over": "One side's loss scaler skipped step {step} after an overflow.",
    "rounding-stepped-over": _rounding,
    "same-but-for-order": "When it is fed the first side's samples, the second side agrees with it.",
    "evaluation-draws": "Only with {label} does the evaluation use random numbers, as when dropout is left on.",
    "steps-counted-otherwise": (
        "With {label}, no weight changes after backward pass {step}. Without an optimizer, orch counts each pass as a "
        "step, so it can't pair the steps up. Use a torch optimizer, or compare the outcomes with `orch run`."
    ),
    "draws-not-held": (
        "The runs first differ at step {step}, in {tensor}, but that may only be because orch couldn't give them the "
        "same random numbers. Turn dropout and other noise off on both sides, and try again."
    ),
    "both-non-finite": "From step {step} the gradients aren't finite on either side, so nothing is left to compare.",
    "no-gradients-to-compare": "The probe could read no gradient that both runs have.",
}
