"""`evaluation`: runs a model twice on one input, and compares its outputs and its state."""

from __future__ import annotations

from typing import Any

import torch

from .findings import Findings
from .origins import Contrast
from .reruns import Experiment, differ
from .tape import Call, Op, ancestors

_MASKS = ("rand", "rand_like", "bernoulli")


def check_twice(
    findings: Findings, experiment: Experiment, call: Call, outputs: list[Any], *, is_scripts: bool
) -> None:
    """What a forward pass changes counts only in the script's own evaluation, since a training's may fill a queue."""
    same, visit = {id(each): each for each in call.inputs}, call.visit
    with experiment.kept_state():
        first = experiment.go_on(same)
        before = _buffers(call.function)  # only now, since a first call may fill a cache
        second = experiment.go_on(same)
        changed = [
            name for name, each in _buffers(call.function).items() if not torch.equal(each, before.get(name, each))
        ]
    pairs = [(each, first.of(each), second.of(each)) for each in outputs if first.of(each) is not None]
    unequal = [each for each, one, other in pairs if other is None or differ(one, other)]
    if not (unequal or (changed and is_scripts)):
        if pairs:
            findings.passed("evaluation", "evaluation-repeats")
        return
    with experiment.kept_state():
        contrast = Contrast(*(experiment.go_on(same, keeps_values=True) for _ in range(2)))
    is_mode = is_scripts and visit.is_training
    if changed and is_scripts:
        site = visit.site if is_mode else _writing_site(contrast, call, changed[0])
        visit.doubt("evaluation", "evaluation-changes-state", site, names=changed, is_mode=is_mode)
    origin = contrast.origin(unequal[0]) if unequal else None
    if origin and _is_dropout(origin, contrast):
        visit.doubt("evaluation", "evaluation-drops-out", visit.site if is_mode else origin.site, is_mode=is_mode)
    elif origin and is_scripts and _is_added_noise(origin, contrast):
        visit.doubt("evaluation", "evaluation-is-noisy", visit.site if is_mode else origin.site)
    elif unequal and not changed:
        findings.remark("evaluation", "evaluation-varies", origin.site if origin else visit.site, model=visit.name)
    findings.skipped("evaluation", "variation-may-be-meant")


def _buffers(module: Any) -> dict[str, Any]:
    """Those that a checkpoint would hold, and the small parameters."""
    state = {name: each for name, each in module.state_dict(keep_vars=True).items() if isinstance(each, torch.Tensor)}
    kept = {name: each for name, each in state.items() if each.layout == torch.strided and each.numel() <= 2**16}
    return {
        name: each.detach().nan_to_num() if each.is_floating_point() else each.clone() for name, each in kept.items()
    }


def _writing_site(contrast: Contrast, call: Call, name: str) -> int | None:
    tensor = call.function.state_dict(keep_vars=True).get(name)
    users = [op for op in contrast.one.tape.ops if op.step and any(each is tensor for each in op.step.inputs)]
    writers = [op for op in users if op.step and (op.step.writes or op.name == "batch_norm")]
    return next((op.site for op in (*writers, *users)), call.visit.site)


def _is_dropout(origin: Op, contrast: Contrast) -> bool:
    """Randomness may be the model's purpose, as in a variational autoencoder or a policy."""
    step = origin.step
    if "dropout" in origin.name or origin.name.endswith(("attention", "attention_forward", "lstm", "gru")):
        return step is not None and not any(contrast.changed(parent) for parent in origin.parents)
    meeting = _meeting(origin, contrast) if origin.name in _MASKS else None
    return meeting is not None and meeting.name == "mul" and meeting.shape == origin.shape and _is_learned(meeting)


def _is_added_noise(origin: Op, contrast: Contrast) -> bool:
    """Noise that nothing learned scales, unlike a latent's or a Bayesian weight's."""
    meeting = _meeting(origin, contrast) if origin.name.startswith(("rand", "normal")) else None
    return meeting is not None and meeting.name == "add"


def _meeting(origin: Op, contrast: Contrast) -> Op | None:
    """The first function in which a random tensor meets another tensor."""
    random_ops = {origin}
    for op in contrast.one.tape.ops:
        if not random_ops.isdisjoint(op.parents):
            if len(op.shapes) > 1:
                return op
            random_ops.add(op)
    return None


def _is_learned(op: Op) -> bool:
    return any(each.parameters for each in ancestors([op]))
