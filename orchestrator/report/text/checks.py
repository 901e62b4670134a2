"""The words of `orch check`. A failure says what was done, what happened, and why no correct training does that."""

from collections.abc import Sequence

from orchestrator.phrases import counted, in_cell, listed
from orchestrator.records.checks import Finding
from orchestrator.report.text.formatting import sentence
from orchestrator.report.text.notes import Catalogue


def place(found: Finding) -> str:
    own = f"{in_cell(found.file, found.cell)}:{found.line}" if found.file else ""
    return ", in ".join(filter(None, (own, found.library)))


def _names(names: Sequence[str]) -> str:
    return listed(names, most=3)


def _drops_out(model: str, is_mode: bool) -> str:
    cause = "It is evaluated in training mode, with dropout on" if is_mode else "Dropout is on here in evaluation mode"
    advice = "Call `eval()` first." if is_mode else "Make it depend on `self.training`."
    return (
        f"Evaluating {model} twice on one batch gave two results. {cause}, so every score comes from a model with "
        f"random units dropped. {advice}"
    )


def _changes_state(model: str, names: Sequence[str], is_mode: bool) -> str:
    advice = " The model is in training mode: call `eval()` first." * is_mode
    return (
        f"Evaluating {model} changed {_names(names)}. So the model learns from the examples that it is tested on, and "
        f"a score depends on what was evaluated before.{advice}"
    )


def _repeats_order(is_distributed: bool) -> str:
    advice = "Call the sampler's `set_epoch` before each epoch." if is_distributed else "Seed its generator only once."
    return (
        "This loader shuffles, yet two epochs had the same order, so the model sees the same batches each time. "
        f"{advice}"
    )


def _lost_updates(names: Sequence[str], dtype: str, rate: float) -> str:
    return (
        f"Most values of {_names(names)} got gradients step after step and never changed. In {dtype}, an update at a "
        f"learning rate of {rate:.3g} is lost to rounding, or else something undoes it, so they don't learn."
    )


_FAILURES: Catalogue = {
    "examples-mix": (
        "Changing the first of {size} examples changed {model}'s outputs for the others, in evaluation. A prediction "
        "must not depend on what else is in its batch."
    ),
    "sees-its-target": (
        "Changing input {target} changed the output at position {position}, whose target it is. The model can read "
        "the answer there, so its loss falls and it doesn't learn to predict."
    ),
    "sees-later-inputs": (
        "Changing the inputs after {target} changed the output at position {position}, which is to predict input "
        "{target}. They won't be there when the model is used."
    ),
    "shifted-twice": (
        "The output at position {position} has token {target} as its target, and changing token {unseen} didn't change "
        "it. So the labels are shifted twice, and the model learns to skip a token. Models from the transformers "
        "library shift `labels` themselves."
    ),
    "not-shifted": (
        "The output at position {position} has token {target} as its target, which is its own input. The labels are "
        "not shifted, so the model learns to copy."
    ),
    "padding-leaks": (
        "Changing the values at the padded positions changed {model}'s other outputs. So a sequence's result depends "
        "on how far it was padded. The mask is missing here, or is the wrong way round."
    ),
    "padding-is-pooled": (
        "{model} masks its padding, and then mixes the padded positions into its output here. So a sequence's result "
        "depends on how far it was padded."
    ),
    "padding-dilutes": (
        "Cutting the padding off a sequence changed {model}'s output for it, although it is given a mask. So a "
        "sequence's result depends on how far it was padded."
    ),
    "evaluation-is-noisy": (
        "Evaluating {model} twice on one batch gave two results, since random noise is added in evaluation too. So "
        "every score is measured on noisy examples."
    ),
    "padding-counts": (
        "The loss has a gradient at {count:#padded position}, so the model is trained on padding, and the loss "
        "depends on how much of it a batch has. Leave these positions out, as `ignore_index` does."
    ),
    "evaluation-drops-out": _drops_out,
    "evaluation-changes-state": _changes_state,
    "never-stepped": lambda names: (
        f"Gradients reached {_names(names)}, but the optimizer that is made here never took a step, so they didn't "
        "learn."
    ),
    "in-no-optimizer": lambda names: (
        f"Gradients reached {_names(names)}, but no optimizer holds them, so they keep their initial values. "
        "Give them to the optimizer, or set `requires_grad=False` if they are meant to be frozen."
    ),
    "rate-is-zero": lambda names: f"The learning rate was 0 at every step for {_names(names)}, so they didn't learn.",
    "updates-are-lost": _lost_updates,
    "gradients-are-stale": lambda names: (
        f"The gradients of {_names(names)} still included those of the last step when the optimizer used them again. "
        "So each step follows all earlier batches and not its own. Call `zero_grad()` once for each step."
    ),
    "gradients-are-cleared": (
        "The gradients were cleared between the backward pass and the optimizer's step, so the step had none to apply."
    ),
    "passes-are-dropped": (
        "Several backward passes came before each step, but their gradients were cleared in between. So only the last "
        "batch of each step trains the model."
    ),
    "gradients-are-scaled": (
        "The loss was scaled by {scale:g}, and the optimizer saw gradients that were still that much too large. Step "
        "through `scaler.step(optimizer)`."
    ),
    "loss-is-not-scaled": (
        "This loss was not scaled, yet its gradients were divided by {scale:g}, so the optimizer saw them that much "
        "too small. Call `backward` on what `scaler.scale` gives."
    ),
    "clipped-while-scaled": (
        "The gradients were clipped while they were still scaled by {scale:g}, so the optimizer saw them that much too "
        "small. Call `scaler.unscale_(optimizer)` first."
    ),
    "gradients-are-cut": lambda names: (
        f"The loss depends on {_names(names)}, which an optimizer holds, but no gradient ever got back past this line. "
        "If they are meant to be frozen, set `requires_grad=False`."
    ),
    "loss-is-cut": (
        "The backward pass gave no gradient to anything that the optimizer holds, so nothing learns. Either the loss "
        "is cut off from the model, or the optimizer was made for another model."
    ),
    "became-non-finite-at": lambda what, step: f"At step {step}, {what}. No update can be made from that.",
    "probabilities-for-logits": (
        "`{function}` takes logits, and was given the output of this `{source}`. Squeezed between 0 and 1, they keep "
        "the loss high and its gradients small."
    ),
    "no-log-probabilities": (
        "`{function}` takes log-probabilities, and was given the output of `{source}`. So it doesn't compute the "
        "intended loss. Use `log_softmax`."
    ),
    "softmax-over-no-classes": (
        "`{function}` was given values that don't add up to 1 over the classes, since this `log_softmax` goes along "
        "another dimension."
    ),
    "targets-are-no-probabilities": "`{function}` takes targets between 0 and 1, and was given {least:.3g}.",
    "loss-broadcasts": (
        "Tensors of shapes {shapes[0]} and {shapes[1]} were broadcast here, so the loss compares every prediction with "
        "every example's target, and the model learns their mean. Give both one shape."
    ),
    "no-label-counts": (
        "At step {step}, every label of a batch was one that the loss ignores, so it had nothing to learn from."
    ),
    "loss-is-not-finite": "At step {step}, the loss was NaN or infinite. No update can be made from that.",
    "epochs-repeat-order": _repeats_order,
    "epochs-repeat-draws": (
        "This loader's workers began two epochs with {generator} in the same state, so each epoch repeats the same "
        "random numbers. Seed it in each worker from `torch.initial_seed()`."
    ),
    "workers-repeat-draws": (
        "Two of this loader's workers got the same random numbers from {generator}, so their batches are augmented "
        "alike. Seed it in each worker from `torch.initial_seed()`."
    ),
    "workers-repeat-batches": (
        "Each of this loader's {workers} workers went through the whole dataset, so every batch came {workers} times. "
        "Split it by `get_worker_info()`."
    ),
    "ranks-repeat-batches": (
        "All {ranks} ranks trained on the same batches, so they do one rank's work. Give each its own share, as a "
        "`DistributedSampler` does."
    ),
    "draws-repeat": (
        "This line seeds {library}'s generator again, so step {step} got the same random numbers as step {earlier}. "
        "Seed it once, before the loop."
    ),
    "evaluation-is-seen": (
        "Of {count:#example} that the script evaluates on, {shared:,} are examples that it trains on. So the score "
        "doesn't say how the model does on new ones."
    ),
    "replicas-part": lambda names, step, cause: (
        f"From step {step} on, the ranks have different values of {_names(names)}: {cause}. Each trains a model of "
        "its own, and only one is saved."
    ),
    "start-apart": "they never started from the same weights",
    "written-between-steps": "they were changed outside the optimizer",
    "step-parts-them": "the optimizer makes different updates from equal gradients",
    "gradients-changed-by-rank": "their gradients were averaged, and then changed on each rank",
    "replicas-are-not-averaged": "their gradients are not averaged",
    "state-is-no-copy": (
        "This state dict was taken after step {taken} and used after step {step}. Its tensors are the model's own, so "
        "it had the later weights by then. Keep a `copy.deepcopy` of it."
    ),
    "checkpoint-is-initial": lambda names, step: (
        f"What was saved after step {step} holds {_names(names)} as they were before training, so loading it loses "
        "what they learned."
    ),
    "checkpoint-is-unrelated": lambda names, step: (
        f"What was saved after step {step} has values of {_names(names)} that are like neither the trained "
        "nor the initial ones. It is not the model that was trained."
    ),
    "checkpoint-lacks": lambda names: (
        f"Training changed {_names(names)}, but what was saved doesn't hold them, so it can't give the trained "
        "model back."
    ),
}
_REMARKS: Catalogue = {
    "examples-interact": (
        "The rows of {model}'s input affect each other, as in a graph, a contrastive loss or a router."
    ),
    "future-may-be-meant": (
        "Inputs from {target} on reach the output at position {position}, through a router or a sampled latent."
    ),
    "padding-is-read": "{model} has no mask for its padding, which changes its other outputs.",
    "evaluation-varies": "{model} gives different outputs each time in evaluation, as it samples or keeps a state.",
    "trains-in-evaluation-mode": (
        "{model}, or a part of it, is in evaluation mode while it trains, so its dropout is off."
    ),
    "gradients-are-multiplied": "The gradients grew {factor:.3g} times between the backward pass and the step.",
    "passes-are-summed": "Each step adds up the gradients of {count} mean losses, without dividing by {count}.",
    "symptom": lambda description, more: sentence(f"{description}" + f", like {more} more" * bool(more)),
}
_PASSES: Catalogue = {
    "examples-are-independent": "Changing one example changed no other's output.",
    "future-is-unseen": "No output changed with its own target or with later inputs.",
    "padding-is-masked": "Padding changed no other output.",
    "evaluation-repeats": "Evaluating twice gave the same outputs.",
    "weights-move": "The parameters that got gradients were updated.",
    "gradients-are-fresh": "Each step saw the gradients of its own backward passes.",
    "loss-inputs-fit": "The loss functions got what they expect.",
    "loss-has-no-broadcast": "No prediction was broadcast against other examples' targets.",
    "epochs-differ": "Epochs came in different orders.",
    "workers-draw-apart": "Workers got different random numbers.",
    "ranks-get-other-batches": "Ranks got different batches.",
    "evaluation-is-held-out": "A set that it evaluates on has none of the examples trained on so far.",
    "replicas-agree": "The {ranks} ranks had equal weights.",
    "checkpoint-is-whole": "What was saved holds every trained tensor.",
    "sentences": lambda notes: " ".join(notes),
}
_SKIPS: Catalogue = {
    "no-premise-for-batch": "No model was seen to give an output for each of several independent examples.",
    "no-premise-for-future": "No loss function had later inputs as its targets.",
    "no-premise-for-padding": "No batch had padding that the script marks as such.",
    "no-premise-for-evaluation": "No module whose outputs lead to the loss was called.",
    "no-premise-for-updates": "No parameter was seen to change.",
    "no-premise-for-gradients": "No optimizer took two steps with gradients.",
    "no-premise-for-loss": "The loss was not computed by torch functions that orch could follow.",
    "no-premise-for-data": "The run showed no second shuffled epoch, worker, other rank or held-out set.",
    "no-premise-for-ranks": "No parameter was seen to be replicated across ranks.",
    "no-premise-for-checkpoint": "No weights were saved after a step.",
    "variation-may-be-meant": "The model's outputs vary in evaluation, and that may be meant.",
    "one-rank": "There is one rank.",
    "no-whole-model": "The model is sharded, and no rank can run or read it alone.",
    "nothing-was-trained": "There was no call of `backward`.",
    "checkpoint-is-converted": "The saved values differ from the weights, as those of an averaged or merged model do.",
    "check-could-not-run": "The experiment could not be made: {cause}",
}
SENTENCES: Catalogue = {
    **_FAILURES,
    **_REMARKS,
    **_PASSES,
    **_SKIPS,
    "checks-failed": lambda names: f"{counted(len(names), 'check')} found a mistake: {listed(names, most=10)}.",
    "checks-passed": "{passed:#check} found nothing wrong in {steps:#step}, and {skipped} didn't apply.",
    "checks-unanswered": "no check failed, but {names:and} could not be judged.",
    "checked-run-failed": "the script failed after {steps:#step}: {reason}",
    "checked-run-does-not-train": "the script never called `backward`, and the checks start from that call.",
    "checked-run-left-no-record": "a process of the script ended before its checks could be finished.",
    "check-once-mended": "Once that is fixed, check again.",
    "check-for-longer": "The script had not ended. To reach its later epochs, evaluations and saves, check for longer.",
    "check-this-run": "To look for mistakes in this one run, check it.",
    "check-your-script": "To look for mistakes in one run, give its command to `orch check -- python train.py`.",
}
