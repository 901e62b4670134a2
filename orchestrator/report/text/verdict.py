"""The verdict on a table of runs: its summary, its evidence, its warnings and its next steps."""

from collections.abc import Mapping, Sequence

from orchestrator.phrases import counted, listed
from orchestrator.records.recordings import AXIS as RECORDING_AXIS
from orchestrator.report.text.notes import Catalogue

Names = Sequence[str]

_FAILURES = {
    "crash": "crash",
    "killed": "get killed",
    "timeout": "time out",
    "out-of-memory": "run out of memory",
    "pruned": "get pruned",
    "unfinished": "stop before they are done",
    "any-or-non-finite": "fail or end non-finite",
}
_SEED_REMEDY = "Make the script use its seed, or state a `tolerance`."


def _one_configuration(metric: str, value: float, runs: int, symptoms: Sequence[str]) -> str:
    ending = f"{metric} ended at {value:.4g}" + f", the mean of {runs} runs" * (runs > 1)
    return f"{'; '.join([*symptoms, ending])}. With one configuration, there is nothing to compare it with."


def _yardstick(tolerance: float | None) -> str:
    return f"by more than {'seeds do' if tolerance is None else 'the tolerance'}"


def _replicates(count: int, seeded: bool) -> str:
    return counted(count, "seed" if seeded else "run")


def _label(levels: Mapping[str, str]) -> str:
    return listed([f"{axis}={level}" for axis, level in levels.items()])


def _culprits(
    axes: Names, together: bool, others: Names, tied: Sequence[Names],
    metric: str, aspect: str, failure: str, tolerance: float | None, lasts: bool,
) -> str:  # fmt: skip
    verb, what = {
        "failure": ("decide", f"whether runs {_FAILURES.get(failure, 'fail')}"),
        "non-finite": ("decide", f"whether {metric} ends NaN or infinite"),
        "speed": ("change", f"how fast {metric} moves, with no clear gap at the end"),
        "final": ("change", f"{metric} {_yardstick(tolerance)}"),
        "length": ("decide", "how soon runs stop"),
        "learners": ("change", f"{metric} among the runs that learn, {_yardstick(tolerance)}"),
        "spikes": ("decide", f"how much {metric} spikes"),
        "spread": ("change", f"how far apart seeds end in {metric}"),
    }[aspect]
    what = f"{metric} throughout the run" if aspect == "speed" and lasts else what
    axes = ["what differs between the recordings" if axis == RECORDING_AXIS else axis for axis in axes]
    text = f"{listed(axes)}{' together' * together} {verb}{'s' * (len(axes) == 1)} {what}."
    text += f" {listed(others)} matter{'s' * (len(others) == 1)} too." if others else ""
    return text + "".join(f" So does {listed(group, 'or')}." for group in tied)


def _mishaps(
    metric: str, failure: str | None, sides: Sequence[Mapping[str, str]], hit: Sequence[int], runs: Sequence[int]
) -> str:
    event = _FAILURES.get(failure, "fail") if failure else f"end with a non-finite {metric}"
    worse, better = map(_label, sides)
    return f"{hit[0]} of {runs[0]} runs {event} with {worse}, against {hit[1]} of {runs[1]} with {better}."


def _means(
    metric: str, aspect: str, horizon: int | None,
    sides: Sequence[Mapping[str, str]], means: Sequence[float], steps: Sequence[int] | None,
) -> str:  # fmt: skip
    quantity = f"Final {metric}" if horizon is None else f"By step {horizon}, {metric}"
    if aspect == "speed":
        quantity = f"Mean {metric} over the first four fifths{f' of steps 0 to {horizon}' * (horizon is not None)}"
    gap = abs(means[0] - means[1])
    digits = next((count for count in range(3, 10) if gap >= abs(means[0]) * 10.0 ** (2 - count)), 3)
    ends = [f" (ending after {counted(count, 'step')})" for count in steps] if steps else ["", ""]
    worse, better = (f"{means[at]:.{digits}g} with {_label(sides[at])}{ends[at]}" for at in (0, 1))
    return f"{quantity} is {worse}, against {better}: a gap of {gap:.3g}"


def _spike_counts(
    metric: str, sides: Sequence[Mapping[str, str]],
    counts: Sequence[int], hit: Sequence[int], runs: Sequence[int], highest: Sequence[float],
) -> str:  # fmt: skip
    worse, better = (
        f"{hit[at]} of {runs[at]} runs with {_label(sides[at])}"
        + f" ({counted(counts[at], 'spike')}, by up to {highest[at]:.3g})" * bool(counts[at])
        for at in (0, 1)
    )
    return f"{metric} spikes in {worse}, against {better}."


def _none_changes(axes: Sequence[str]) -> str:
    if len(axes) == 1:
        return f"{axes[0]} doesn't change"
    return f"neither {listed(axes, 'nor')} changes" if len(axes) == 2 else f"no axis ({listed(axes, 'or')}) changes"


SENTENCES: Catalogue = {
    # Summaries
    "axes-change-outcome": _culprits,
    "cause-confounded": "the cause is {axes:or}, and these runs can't tell which.",
    "no-number-changes": lambda axes: f"{listed(axes) or 'repeats'} change{'s' * (len(axes) == 1)} no recorded number.",
    "no-axis-matters": lambda axes, metrics, tolerance: (
        _none_changes(axes) + f" {listed(metrics, 'or')} {_yardstick(tolerance)}."
    ),
    "level-unsteady": (
        "no mean is shown to differ, but seeds vary far more at one value of an axis than at another. {remedy}"
    ),
    "too-few-replicates": lambda axes, count, seeded, remedy: (
        f"{_replicates(count, seeded)} can't tell an effect of {listed(axes)} from chance. {remedy}"
    ),
    "gap-may-be-chance": "{axes:and} may matter, but the gap could still be chance. {remedy}",
    "noise-barely-measured": "with only {repeated:#run} of a configuration run before, seed noise is unknown. {remedy}",
    "repeats-differ-in-one-seed": "repeats differ, and one seed can't tell whether that matters.",
    "only-repeats-differ": "repeats of the one configuration differ, and there is no axis to blame.",
    "no-run-started": "no run got as far as starting.",
    "one-configuration-started": "only one configuration got as far as starting.",
    "one-configuration-finite": "only one configuration has a finite {metric}.",
    "one-configuration": _one_configuration,
    "seeds-changed-nothing": "the seeds changed nothing.",
    "levels-without-outcome": "no run with {levels:or} has a finite outcome.",
    "every-run-failed": "every run failed, so there is nothing to compare.",
    "every-run-non-finite": "{metric} ends NaN or infinite in every run that finished.",
    "no-outcome-recorded": "no run recorded an outcome.",
    # Evidence
    "mishap-counts": _mishaps,
    "side-means": _means,
    "among-learners": lambda means, learnt, runs: f"{learnt} of {runs} runs learn. Of these: {means}",
    "spike-counts": _spike_counts,
    "last-steps": lambda metric, sides, means, count, seeded: (
        f"Runs end at step {means[0]:,.0f} with {_label(sides[0])}, against {means[1]:,.0f} with {_label(sides[1])} "
        f"(means of {_replicates(count, seeded)})."
    ),
    "seed-distances": lambda metric, sides, means, count, seeded: (
        f"A run's final {metric} lies {means[0]:.2g} from the median with {_label(sides[0])}, against {means[1]:.2g} "
        f"with {_label(sides[1])} (means of {_replicates(count, seeded)})."
    ),
    "gap-in-one-seed": "{means}, with no second seed to compare it to.",
    "gap-in-every-seed": lambda means, count, seeded: f"{means}, the same in each of {_replicates(count, seeded)}.",
    "gap-in-seed-deviations": lambda means, ratio, logged, count, seeded: (
        f"{means}, or {ratio:,.{int(ratio < 10)}f} seed deviations{' on a log scale' * logged} "
        f"({_replicates(count, seeded)})."
    ),
    "same-bits-by-seed": "{runs:#run} of {seeds:#seed} agree bit for bit, seed by seed.",
    "seed-spread": "Seeds move final {metric} by {deviation:.2g}.",
    "detectable-effect": lambda metric, deviation, axes, effect, steady, detectable, count, seeded: (
        f"Seeds move final {metric} by {deviation:.2g}, and {listed(axes)} by {effect:.2g}"
        f"{' (a steady shift)' * steady}. With {_replicates(count, seeded)}, "
        f"an effect under {detectable:.2g} could have been missed."
    ),
    # Warnings
    "seed-noise-unknown": (
        f"The seeds changed nothing: every seed gave the same numbers, so seed noise is unknown. {_SEED_REMEDY}"
    ),
    "runs-never-started": lambda count, levels: (
        f"{counted(count, 'run')} couldn't be made, through no fault of the script."
        + (f" The verdict says nothing of {listed(levels, 'or')}." if levels else "")
    ),
    "failures-unexplained": "{count} of {runs} runs failed, and no axis is shown to be the cause.",
    "non-finite-unexplained": (
        "{count} of {runs} runs ended with a non-finite {metric}, and no axis is shown to be the cause."
    ),
    "compared-up-to-step": lambda metric, step, left_out: (
        f"Runs differ in length: {metric} is compared up to step {step}"
        + (f", without {counted(left_out, 'run')} that ended sooner." if left_out else ".")
    ),
    "compared-on-shared-steps": (
        "Runs log {metric} at different steps, so it is compared at {count:#step} that all cover."
    ),
    "compared-at-own-ends": (
        "Runs end after {fewest:,} to {most:,} steps, and each one's outcome is taken at its own end."
    ),
    "metric-missing-from-runs": "{metric} is missing from {count} of {runs} runs.",
    "metric-never-finite": "{metric} ends NaN or infinite in every run.",
    "uneven-seed-spread": (
        "Seeds move final {metric} by {wide:.2g} with {axis}={unsteady}, and by only {narrow:.2g} with "
        "{axis}={steady}. The first may be unstable, or fail in some seeds: more seeds would tell."
    ),
    # Next steps
    "run-this-many-seeds": "Run {seeds} seeds.",
    "add-seeds": "Run {seeds} seeds in all, {more} more than now.",
    "add-seeds-to-each": "Some configurations have too few usable runs: run {seeds} seeds of each.",
    "tied-to-torch": lambda axes: (
        f"Each release of {' and '.join(axes)} needs its own torch, so no run can tell them apart. "
        "The first difference shows whose code to read."
    ),
    "hold-confounder-fixed": lambda unasked, axes: (
        f"{' and '.join(unasked)} moved with {' and '.join(axes)}: keep it fixed, or make it an axis."
    ),
    "vary-one-at-a-time": lambda axes: f"Vary {listed(axes, most=len(axes))} one at a time to tell them apart.",
    "rule-out-pair": (
        "In these configurations {pair:and} together determine {culprit}, which is named only because it is the "
        "simpler cause. Vary {culprit} alone to rule them out."
    ),
    "mend-what-stopped-runs": "Fix what stopped the runs, then run them again.",
    "use-the-seed": _SEED_REMEDY,
    "read-those-logs": "Read those runs' logs.",
    "read-other-logs": "See the others' logs.",
    "read-a-log": "Read a run's log, fix the fault and run again.",
    "add-axis-or-repeats": "Add an axis with two values, or `repeats: 2`.",
    "add-working-configuration": "Add a configuration that is known to work.",
    "name-a-printed-metric": "Name a number that the script prints under `metrics`.",
    "bisect-for-release": "To find the release or commit that did it",
}
