"""The words for tensors, and for how two runs' tensors differ."""

from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.phrases import listed
from orchestrator.records.locations import Location
from orchestrator.report.text.notes import Catalogue

_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth")
_PLACES = {
    "input": "the input `{name}`{item} of {module}",
    "output": "the output{item} of {module}",
    "loss-argument": "the {name} of {function}",
    "operand": "the operand of `{function}` that has no gradient",
    "loss": "the loss",
    "scaler": "the loss scaler",
    "module": "{module}",
    "parameters": "the parameters",
    "saved": "the tensor `{name}` in {file}",
    "copy": "the script's own copy of {name}",
}


def _place(location: Location) -> str:
    if location.role == "saved" and not location.name:
        return f"the tensor in {location.file}"
    if location.index is not None:
        return f"the {_ORDINALS[location.index]} input{location.item} of {location.module}"
    return _PLACES.get(location.role, "{name}").format_map(vars(location))


def _tensor(location: Location, role: str, rank: int = 0) -> str:
    update = "the buffer " if location.role == "buffer" else "the update of "
    prefix = {"init": "the initial ", "gradient": "the gradient of ", "update": update}.get(role, "")
    return prefix + _place(location) + (f" on rank {rank}" if rank else "")


def _says(predicate: str | Callable[..., str]) -> Callable[..., str]:
    def sentence(tensor: str, **fields: Any) -> str:
        said = predicate.format(**fields) if isinstance(predicate, str) else predicate(**fields)
        return f"{tensor[0].upper()}{tensor[1:]} {said}."

    return sentence


def _both(verb: str, show: Callable[[Any], Sequence[object]] = list) -> Callable[..., str]:
    return _says(lambda values, labels: "{} {} with {l[0]} and {} with {l[1]}".format(verb, *show(values), l=labels))


def _numbers(values: Sequence[float]) -> list[str]:
    digits = next((digits for digits in range(3, 10) if len({f"{value:.{digits}g}" for value in values}) > 1), 3)
    return [f"{value:.{digits}g}" for value in values]


def _non_finite(nans: int, infinities: int, size: int) -> str:
    kind, count = ("NaN", nans) if nans else ("infinite", infinities)
    return kind if count == size else f"{kind} in {count:,} of {size:,} values"


def _setting(name: str, values: Sequence[Sequence[float]]) -> str:
    sides = [[str(value) if isinstance(value, bool) else f"{value:.6g}" for value in side] for side in values]
    return f"{name} is " + " against ".join(side[0] if len(side) == 1 else f"({', '.join(side)})" for side in sides)


def _repeats(
    unequal: int, pairs: int, first: Any, metric: str, growth: Any, matters: bool | None, ended_by: Sequence[str]
) -> str:
    stages = {"init": "initial parameters", "forward": "forward pass", "evaluation": "evaluation pass"}
    place = f", first at step {first[0]} in the {stages.get(first[1], first[1])} ({first[2]})" if first else ""
    text = f"{unequal} of {pairs} repeats differ from their first run{place}."
    text += f" The gap in {metric} starts at {growth[0]:.2g} and reaches {growth[1]:.2g}." if growth else ""
    if matters:
        text += " That changes the outcome about as much as another seed does."
    elif matters is not None:
        text += " That doesn't change the outcome: another seed moves it far more."
    if ended_by:
        return f"{text} Repeats match with {' or '.join(ended_by)}."
    return f"{text} No setting in the matrix ends it: try the axes deterministic, threads and env.PYTHONHASHSEED."


SENTENCES: Catalogue = {
    "repeats-differ": _repeats,
    "repeats-match": "Repeats matched bit for bit.",
    "location": _place,
    "tensor": _tensor,
    "tensor-absent": "None",
    "tensor-non-finite": _non_finite,
    "tensor-finite": lambda norm: "finite" if norm is None else f"finite (norm {norm:.3g})" if norm else "all zeros",
    "skipped-on-one-side": _says("met an overflow and skipped this step only with {label}"),
    "exists-on-one-side": _says("exists only with {label}"),
    "states-differ": _both("is"),
    "shapes-differ": _both("has shape", lambda shapes: [list(shape) for shape in shapes]),
    "scalars-differ": _both("is", _numbers),
    "means-differ": _both("has mean", _numbers),
    "norms-differ": _both("has norm", _numbers),
    "bits-differ": _says("differs in its bits"),
    "dtypes-differ": _says("differs in its bits, as {dtypes[0]} against {dtypes[1]}"),
    "directions-differ": _says("points in a different direction"),
    "values-reordered": _says("has the same values in another order"),
    "values-differ": _says("has different values"),
    "mode-differs": lambda modules, side, labels: (
        f"A module's mode differs: {listed(modules, 'and')} {'is' if len(modules) == 1 else 'are'} in eval mode with "
        f"{labels[side]}, and in train mode with {labels[1 - side]}."
    ),
    "ties-differ": lambda names, side, labels: (
        f"The tied weights differ: {listed(names, 'and')} are one tensor with {labels[side]}, and are not tied with "
        f"{labels[1 - side]}."
    ),
    "optimizer-differs": lambda settings: f"The optimizer differs: {'; '.join(settings)}.",
    "optimizer-classes": "the optimizer is {kinds[0]} against {kinds[1]}",
    "optimizer-setting": _setting,
    "other-draws": (
        "Random numbers went into it, as with dropout, and releases and devices generate them differently. That acts "
        "like another seed, and would hide a later fault. `orch explain` gives both runs the same random numbers, and "
        "searches on."
    ),
    "random-streams-differ": lambda names: (
        f"The RNG state of {' and of '.join(names)} differs too: the runs used different random numbers."
    ),
    "random-streams-agree": "The global RNG states agree.",
    "parted-unwatched": (
        "The parameters or buffers began to differ somewhere in steps {first} to {last}, which orch didn't watch in "
        "detail."
    ),
    "jump-may-be-rounding": lambda distance, tensor, step: (
        f"Can't tell whether rounding explains a jump{'' if distance is None else f' to {distance:.2g}'} in {tensor} "
        f"at step {step}: it can do that much by flipping a ReLU's sign, an argmax or a sampled choice."
    ),
    "gap-hides-faults": "By step {step} the gap had grown so large that a new fault could hide in it.",
    "too-many-tensors": "There were too many tensors to watch them all, so some were not compared.",
    "seeds-differ": "The seeds differ, so these runs should differ from the start.",
    "failed-in-step": lambda label, step: (
        f"With {label} the run failed {'in' if step else 'before the end of'} step {step}."
    ),
    "no-steps-to-compare": "The probe saw no training step in these runs.",
    "lengths-differ": "The runs took {steps[0]} and {steps[1]} steps.",
    "printed-metric-differs": "The {name} that they print first differs at step {step}.",
    "no-replay": "No replay was possible, so a later difference, or one beyond rounding, may be missed. {problem}",
    "replay-differs": lambda label, step, tensor: (
        f"The run with {label} doesn't match its own replay, from step {step}{f' ({tensor})' if tensor else ''}, "
        "so the first difference may not be due to the axis. Seed all its generators, or use `repeats`."
    ),
    "replay-differs-by-rounding": (
        "The run with {label} doesn't match its own replay, from step {step}, by rounding, which is not due to the "
        "axis."
    ),
    "first-nan": "the first NaN is in {tensor}",
    "first-infinity": "the first infinity is in {tensor}",
    "like-more": "{symptom}, like {count} more",
    "runs-part": "{labels:and} first differ at step {step}, stage {stage}: {where}.",
    "runs-differ-by-rounding": "{labels:and} differ by rounding at step {step}, stage {stage}: {where}.",
}
