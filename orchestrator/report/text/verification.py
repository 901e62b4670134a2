"""The words for `orch verify`, and for resumed and compiled runs."""

from collections.abc import Sequence

from orchestrator.phrases import counted, listed
from orchestrator.report.text.notes import Catalogue

_STATE = {
    "parameters": "the parameters",
    "buffers": "the buffers",
    "optimizer": "the optimizer's state",
    "schedule": "the learning-rate schedule",
    "scaler": "the loss scaler",
    "random": "the RNG states",
    "data-position": "its place in the data",
    "mode": "the train or eval mode",
}
_FIXES = {
    "parameters": "Save each model's state_dict() at full precision, and load it before training goes on.",
    "buffers": "Save state_dict(), which holds buffers such as BatchNorm's statistics, and not parameters() alone.",
    "optimizer": "Save optimizer.state_dict(), and load it into the optimizer that then takes the steps.",
    "schedule": "Save and load scheduler.state_dict(), or compute the rate from the saved step.",
    "scaler": "Save and load scaler.state_dict().",
    "random": (
        "Save and set their states, as with torch.get_rng_state(). Without them, the run goes on as with another seed."
    ),
    "data-position": "Save the step, the epoch and the sampler's state, and go on with the next batch.",
    "mode": "Call train() or eval() after loading, as the uninterrupted run does before this step.",
}
_QUANTITIES = {
    "inputs": "the batch",
    "loss": "the loss",
    "grad_norm": "the gradient's norm",
    "lr": "the learning rate",
    "further_lr": "a further optimizer's learning rate",
    "evaluation": "the evaluation's output",
}


def _kinds(kinds: Sequence[str]) -> str:
    return listed([_STATE[kind] for kind in kinds], "and")


def _resolution(could_miss: float | None, subject: str) -> str:
    if could_miss is None:
        return ", up to rounding."
    if not could_miss:
        return ", bit for bit."
    return f", up to rounding. A relative difference under {could_miss:.1g} in {subject} could have been missed."


def _state_lost(kind: str, names: Sequence[str]) -> str:
    such_as = f" ({', '.join(names[:3])}{' and more' * (len(names) > 3)})" if names else ""
    return f"Lost: {_STATE[kind]}{such_as}. {_FIXES[kind]}"


def _quantity_differs(quantity: str, values: Sequence[float]) -> str:
    if quantity in ("inputs", "evaluation"):
        return f"{_QUANTITIES[quantity].capitalize()} has different values in the resumed run"
    return f"{_QUANTITIES[quantity].capitalize()} is {values[0]:.9g} uninterrupted and {values[1]:.9g} resumed"


def _narrowed(module: str, module_class: str, is_settled: bool) -> str:
    further = "no smaller part shows it" if is_settled else "not all of its parts could be tried"
    return f"Compiling only {module} ({module_class}) shows a difference, and {further}."


SENTENCES: Catalogue = {
    "lockstep-same": lambda labels, steps, could_miss: (
        f"{labels[0]} and {labels[1]} agree over {counted(steps, 'step')}{_resolution(could_miss, 'a result')}"
    ),
    "lockstep-different": "{labels[0]} and {labels[1]} first differ at step {step}.",
    "results-differ": "{labels[0]} and {labels[1]} train alike, but what they print or save differs at step {step}.",
    "lockstep-undecided": "orch can't tell whether the two runs agree.",
    "all-pairs-same": "All {count} pairs agree over at least {steps:#step}.",
    "verify-for-longer": "Later steps weren't compared. To compare more of them:",
    "verify-after-changes": "To check again after a change:",
    "verify-once-mended": "Once that is fixed, check again:",
    "see-whether-it-matters": "To learn whether it changes the outcome by more than seeds do:",
    "side-cannot-run": "{label} can't run: {reason}",
    "raised-at": "The error was raised at {file}:{line}.",
    "side-failed": "{label} failed: {reason}",
    "resume-same": lambda step, steps, could_miss: (
        f"Resumed at step {step}, the run agrees with the uninterrupted one for the next "
        f"{counted(steps, 'step')}{_resolution(could_miss, 'the loss or the gradients')}"
    ),
    "resume-differs": lambda step, lost: (
        f"The run that resumed at step {step} "
        + (f"lost {_kinds(lost)}." if lost else "goes on with different numbers.")
    ),
    "resume-from-scratch": "The `resume` command starts from scratch, and not from the checkpoint of step {step}. "
    "Give the command that loads it, with --resume or the key `resume`.",
    "resume-failed": "After the checkpoint of step {step} ({files:all}), the `resume` command failed: {reason}",
    "resume-made-no-step": "After the checkpoint of step {step}, the `resume` command ended without training.",
    "not-interrupted": "Nothing was resumed: {what}. {remedy}",
    "failed-before-kill": "The run failed before it could be interrupted: {reason}",
    "ended-before-interruption": "the run ended after {count:#step}, before it could be interrupted at step {wanted}",
    "never-saved": "the script saved no checkpoint in the {count:#step} that it trained",
    "named-checkpoint-missing": "the script never wrote {path}, which the `resume` command names",
    "no-later-checkpoint": "the script's last checkpoint in {count:#step} was at step {step}",
    "interrupt-sooner": "Interrupt it at an earlier step, or let it run for more `steps`.",
    "save-while-training": "Have it save before its last step, or let it run for more `steps`.",
    "name-the-saved-file": "Name a file that the script saves.",
    "agreement-shows-nothing": "Agreement would show nothing here: {what}. {remedy}",
    "resumed-from-earlier": "The run was killed at step {killed} and loaded an earlier checkpoint, of step {step}.",
    "resumed-with-initial-parameters": "The resumed run starts from the initial parameters. Does `resume` load them?",
    "resume-has-no-line": "One of the runs was resumed, so look for what it lost, and not for a line that differs.",
    "steps-repeated": "The resumed run repeats {count:#step}.",
    "steps-skipped": "The resumed run skips {count:#step}.",
    "state-lost": _state_lost,
    "state-unused": lambda kinds: f"Not restored either, but with no effect in these steps: {_kinds(kinds)}.",
    "state-unjudged": lambda kinds: f"Not restored, with an effect that can't be measured: {_kinds(kinds)}.",
    "average-lost": "Lost: a list or dict of tensors that follows the parameters, as a moving average does. Training "
    "goes on as before, but that copy starts again. Save it in the checkpoint, and load it back.",
    "other-state-lost": (
        "With all the state that orch can restore, the runs still differ at step {step}. Look for a variable of the "
        "script that training changes and the checkpoint lacks, such as a counter or a generator of its own."
    ),
    "differs-before-the-kill": "The two runs differ by {gap:.1g} before any interruption, so the script doesn't repeat "
    "itself. Seed all its generators, or try --axis deterministic=true or --axis threads=1.",
    "other-ranks-draw": (
        "The run resumed on another number of ranks, which get different random numbers, so its numbers can't match. "
        "Turn dropout and other noise off, and try again."
    ),
    "resume-gap-grew": "From step {step} the resumed run drifts, by up to {gap:.1g}, which may be rounding that grew. "
    "Try --axis deterministic=true, or let `orch run` say whether it matters.",
    "resume-floor-too-high": "The runs agree only to within {bound:.2g}, and `same` needs {tolerance:g}. Try --axis "
    "deterministic=true, or accept it with --tolerance.",
    "state-not-compared": "orch couldn't compare the state that the run had at step {step} with what it loaded.",
    "schedule-out-of-step": "The resumed run's scheduler is at another step, but the learning rates agree up to step "
    "{step}. Load the scheduler's state, or raise --steps past its next change.",
    "nothing-measured-after-resume": "orch could read neither a loss nor a gradient after step {step}.",
    "step-quantity": lambda quantity: _QUANTITIES[quantity],
    "step-quantity-differs": _quantity_differs,
    "state-kind": lambda kind: _STATE[kind],
    "state-differs": lambda kind: f"The resumed run doesn't have {_STATE[kind]} that the killed one had",
    "nothing-compiled": "torch.compile made no graph, so the model ran as it does without it",
    "compile-in-the-script": "orch compiles only modules that the script calls. For anything else, put {{compile}} in "
    "the command and let the script apply it.",
    "compiled-module": _narrowed,
    "checkpoint-step-unknown": "orch can't tell which step the checkpoint holds, so steps count from 0. "
    "Say it with --set checkpoint.step=N.",
    "checkpoint-not-loaded": "The command loaded no checkpoint that orch saw. Check that `resume` reads it.",
}
