"""What the second side does otherwise: a fault, or a rewriting that leaves the training as it was."""

from dataclasses import dataclass

from orchestrator.records.differences import Stage


@dataclass(frozen=True)
class Change:
    slot: str
    code: str
    stage: Stage | None = None  # where a fault first shows; None for a rewriting
    needs: str = ""  # a trait of the model or loop, or an extra; with "no-" in front, the lack of it
    condition: str = ""  # for a fault, beside its side and step
    usual: str = ""  # for a fault that takes the place of this line


FAULTS = {
    "initial-scale": Change("init", "model.head.weight.data.mul_(1.5)", "init"),
    "input-scale": Change("data", "x = x / 255", "data", "floats"),
    "input-offset": Change("data", "x = x + 0.1", "data", "floats"),
    "token-shift": Change("data", "x = (x + 1) % 30", "data", "tokens"),
    "shifted-targets": Change("data", "y = y.roll(1, 0)", "data"),
    "dropped-example": Change("data", "x, y = x[1:], y[1:]", "data"),
    "hidden-scale": Change("hidden", "hidden = hidden * 1.2", "forward", condition="self.training"),
    "hidden-order": Change("hidden", "hidden = hidden.flip(1)", "forward", condition="self.training"),
    "not-a-number": Change("hidden", "hidden = (hidden - 100).sqrt()", "forward", condition="self.training"),
    "extra-penalty": Change("loss", "loss = loss + output.square().mean()", "forward"),
    "detached-body": Change("hidden", "hidden = hidden.detach()", "gradients", condition="self.training"),
    "gradient-sign": Change("gradients", "model.head.weight.grad.neg_()", "gradients"),
    "tight-clipping": Change("gradients", "nn.utils.clip_grad_value_(model.parameters(), 0.001)", "gradients"),
    "stale-gradients": Change("clear", "pass", "gradients", usual="optimizer.zero_grad()"),
    "learning-rate": Change("gradients", 'optimizer.param_groups[0]["lr"] *= 1.5', "update"),
    "shrunken-weights": Change("update", "model.head.weight.data.mul_(0.97)", "update"),
    "evaluation-inputs": Change("evaluation", "x = x * 1.5", "evaluation", "floats evaluation"),
    "evaluation-tokens": Change("evaluation", "x = x // 2", "evaluation", "tokens evaluation"),
    "evaluation-mode": Change("evaluation", "model.train()", "evaluation", "modes evaluation"),
}

_SUMMED = """\
loss = criterion(model(x), y) * (16 if other else 1)
loss.backward()
for parameter in model.parameters() if other else ():
    parameter.grad /= 16"""
_MICRO_BATCHES = """\
parts = 4 if other else 1
for some_x, some_y in zip(x.chunk(parts), y.chunk(parts)):
    loss = criterion(model(some_x), some_y) / parts
    loss.backward()"""
_EXTRA_EVALUATION = """\
if other:
    with torch.no_grad():
        model.eval()(X[:8])
    model.train()"""

REWRITINGS = {
    "sum-order": Change(
        "head", "if other:\n    return F.linear(hidden.flip(1), self.head.weight.flip(1), self.head.bias)"
    ),
    "double-head": Change(
        "head",
        "if other:\n    return F.linear(hidden.double(), self.head.weight.double(), self.head.bias.double()).float()",
    ),
    "loss-by-hand": Change("loss", "if other:\n    loss = $loss_by_hand"),
    "copied-batch": Change("data", "if other:\n    x, y = x.clone(), torch.tensor(y.tolist())"),
    "zeroed-in-place": Change("clear", "optimizer.zero_grad(set_to_none=not other)"),
    "foreach": Change("setup", 'optimizer.param_groups[0]["foreach"] = other', needs="optimizer"),
    "recomputed": Change(
        "encode",
        "if other and torch.is_grad_enabled():\n    return checkpoint(self.body, x, use_reentrant=False)",
        needs="no-modes",
    ),
    "reloaded": Change("update", "if other:\n    model.load_state_dict(copy.deepcopy(model.state_dict()))"),
    "more-logging": Change("end", 'if other:\n    print("norm", model.head.weight.norm().item())'),
    "extra-evaluation": Change("end", _EXTRA_EVALUATION),
    "earlier-evaluation": Change("update", _EXTRA_EVALUATION),
    "discarded-backward": Change("before", "if other:\n    model(x).square().mean().backward()", needs="no-modes"),
    "summed-loss": Change("backward", _SUMMED),
    "micro-batches": Change("backward", _MICRO_BATCHES, needs="no-modes"),
    "more-workers": Change("loader", "workers = 2 if other else 0"),
}
ROUNDINGS = ("sum-order", "double-head")  # which may lie under a fault too
