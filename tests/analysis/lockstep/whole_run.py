"""A whole run: epochs, evaluation, a moving average, a save and a reload. Each word changes one thing."""

import json
import random
import sys
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

given = dict(word.partition("=")[::2] for word in sys.argv[1:])
has = given.__contains__
torch.manual_seed(0)
rows = int(given.get("rows", 64))
x = torch.randn(rows + 48, 8)
y = (x @ torch.randn(8, 4)).argmax(1)
torch.manual_seed(int(given.get("seed", 1)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1 * has("dropout")))
        self.head = nn.Linear(16, 4)

    def forward(self, x):
        hidden = self.body(x)
        if has("rounding"):
            return F.linear(hidden.flip(1), self.head.weight.flip(1), self.head.bias)
        return F.linear(hidden, self.head.weight, self.head.bias)


class Choosing(Net):
    """One row's two scores are equal but for their last bits."""

    def forward(self, x):
        logits = super().forward(x)
        scores = torch.stack([self.head.weight[0, 0].expand(len(x)), x[:, 0] * 0 + TIE], 1)
        scores = scores * torch.tensor([1 + (2e-7 if has("rounding") else -2e-7), 1])
        return logits, scores.argmax(1)


model = Choosing() if has("tie") else Net()
TIE = model.head.weight[0, 0].item()
model.head.bias.data.mul_(float(given.get("bias", 1)))
dtype = torch.bfloat16 if has("bf16-weights") else torch.float32
model.to(dtype)
parts, rate = int(given.get("parts", 1)), float(given.get("lr", 0.01))
groups = [{"params": model.body.parameters()}, {"params": model.head.parameters()}][:: -1 if has("regrouped") else 1]
if has("sgd"):
    optimizer = torch.optim.SGD(groups, rate / 16 if has("summed") else rate)
else:
    optimizer = torch.optim.AdamW(groups, rate, weight_decay=0 if has("by-hand") else float(given.get("decay", 0.01)))
average = [parameter.detach().clone() for parameter in model.parameters()]
data = TensorDataset(x[:rows], y[:rows])
sampler = DistributedSampler(data, num_replicas=1, rank=0)


def logits_of(network, inputs):
    with torch.autocast("cpu", torch.bfloat16, enabled=has("bf16")):
        result = network(inputs.to(dtype))
    return (result[0] if has("tie") else result).float()


def evaluate(network, name):
    size = int(given.get("eval-batch", 16))
    with torch.no_grad():
        logits = torch.cat(
            [logits_of(network.eval(), part) for part in (x[rows:] * float(given.get("eval-scale", 1))).split(size)]
        )
    accuracy = (logits.argmax(1) == y[rows:]).sum().item() / (47 if has("count") else 48)
    word = "acc" if has("reworded") else "accuracy"
    if not has("silent"):
        print(f"{name} {word} {accuracy:.4f} after {time.process_time():.3f}s")
    if has("bf16-sum"):
        print(f"\r{name} loss {sum(logits.logsumexp(1).repeat(8).to(getattr(torch, given['bf16-sum']))):.2f}")
    if has("chatty"):
        print(f"{name} confidence {logits.softmax(1).amax(1).mean():.4f}")
    return accuracy


if has("tie"):
    evaluate(model, "first")
for epoch in range(int(given.get("epochs", 2))):
    sampler.set_epoch(0 if has("no-reshuffle") else epoch)
    model.train()
    if has("frozen-mode"):
        model.body.eval()
    for inputs, targets in DataLoader(data, 16, sampler=sampler):
        time.sleep(float(given.get("sleep", 0)))
        if has("unseeded"):
            inputs = inputs + 0.1 * random.SystemRandom().random()
        optimizer.zero_grad()
        for some, wanted in zip(inputs.chunk(parts), targets.chunk(parts), strict=True):
            smoothing = float(given.get("smoothing", 0))
            loss = F.cross_entropy(logits_of(model, some), wanted, label_smoothing=smoothing)
            (loss * (16 if has("summed") else 1) / parts).backward()
        if has("late") and epoch == int(given["late"]):
            model.head.bias.grad.mul_(1.5)
        if has("faint"):
            model.head.bias.grad.mul_(-1e-7 if given["faint"] == str(epoch) else 1e-7)
        with torch.no_grad():
            for parameter in model.parameters() if has("by-hand") else ():
                parameter.mul_(1 - rate * float(given["decay"]))
        optimizer.step()
        for kept, parameter in zip(average, model.parameters(), strict=True):
            kept.lerp_(parameter.detach(), float(given.get("average", 0.5)))
    print(f"epoch {epoch} loss {loss.item():.4f} in {parts} parts, ticks {time.time_ns() % 10**6}")
    evaluate(model, "validation")

state = {f"net.{name}" if has("rekeyed") else name: value for name, value in model.state_dict().items()}
if has("no-biases"):
    state = {name: value for name, value in state.items() if "bias" not in name}
torch.save({"model": state, "parts": parts, "random": torch.get_rng_state()}, "last.pt")
again = type(model)().to(dtype)
if not has("no-reload"):
    again.load_state_dict(
        {name.removeprefix("net."): value for name, value in torch.load("last.pt")["model"].items()}, False
    )
with open("metrics.json", "w") as file:
    json.dump({"accuracy": evaluate(again, "test") * (100 if has("percent") else 1), "parts": parts}, file, indent=1)
if has("labels"):
    with open("labels.txt", "w") as file:
        file.writelines(given["labels"][label] + "\n" for label in logits_of(model, x[rows:]).argmax(1))
if has("scripted"):
    torch.jit.script(model.head.to(getattr(torch, given["scripted"]))).save("head.pt")
with open("export.raw", "wb") as file:
    file.write(given.get("export", "").encode())
