"""Draws a script, and what its second side does otherwise. One seed always gives one pair."""

import random
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from string import Template

from benchmarks.generated.changes import FAULTS, REWRITINGS, ROUNDINGS, Change
from benchmarks.generated.templates import ARCHITECTURES, DEFAULTS, EXTRAS, LOOPS, OPTIMIZERS, START, TASKS
from orchestrator.records.differences import Stage

SIDES = ("first", "second")  # the script's argument
_SLOT = re.compile(r"^( *)@(\w+)\n", re.MULTILINE)
_HERE = "  # planted"
_FAULTY, _ROUNDED_TOO = 0.6, 0.3


@dataclass(frozen=True)
class Truth:
    """A rewriting has no step, stage or line."""

    kind: str
    step: int | None = None
    stage: Stage | None = None
    line: int | None = None
    lines: tuple[int, ...] = ()  # `line`, and those of the `if` around it

    @property
    def is_fault(self) -> bool:
        return self.stage is not None


@dataclass(frozen=True)
class ScriptPair:
    seed: int
    source: str
    truth: Truth
    steps: int
    parts: tuple[str, ...]  # the names of what it was made of
    imports: tuple[str, ...]


def generate(seed: int) -> ScriptPair:
    rng = random.Random(seed)
    model_name, loop_name, task = (rng.choice(list(table)) for table in (ARCHITECTURES, LOOPS, TASKS))
    model, loop, steps = ARCHITECTURES[model_name], LOOPS[loop_name], rng.choice([10, 15, 20, 30])
    template = START + loop.source
    slots = {name for _, name in _SLOT.findall(template)}
    fitting = [name for name in EXTRAS if "optimizer" in loop.traits or name not in ("scheduler", "clipping")]
    extras = [name for name in fitting if rng.random() < 0.45]
    traits = {*model.traits, *loop.traits, *extras}

    changes = FAULTS if rng.random() < _FAULTY else REWRITINGS
    kind = rng.choice([name for name, change in changes.items() if change.slot in slots and _fits(change, traits)])
    change, step = changes[kind], None
    filling: dict[str, list[str]] = defaultdict(list)
    for name in extras:
        for slot, code in EXTRAS[name].items():
            filling[slot].append(code)
    if change.stage:
        step = _step_of(change, steps, rng)
        filling[change.slot].append(_planted(change, step, rng))
        if rng.random() < _ROUNDED_TOO:
            extras.append(rng.choice(ROUNDINGS))
            filling[REWRITINGS[extras[-1]].slot].append(REWRITINGS[extras[-1]].code)
    else:
        filling[change.slot].append(change.code)

    def fill(slot: re.Match[str]) -> str:
        code = "\n".join(filling[slot[2]]) or DEFAULTS.get(slot[2])
        return textwrap.indent(f"{code}\n", slot[1]) if code else ""

    targets, loss, by_hand = TASKS[task]
    source = Template(_SLOT.sub(fill, template)).substitute(
        vars(model),
        seed=rng.randrange(10_000),
        steps=steps,
        targets=targets,
        loss=loss,
        loss_by_hand=by_hand,
        test_loss=loss[2:].partition("(")[0],
        optimizer=rng.choice(OPTIMIZERS),
    )
    marked = {number: line for number, line in enumerate(source.splitlines(), 1) if line.endswith(_HERE)}
    line = next((number for number, text in marked.items() if change.code in text), None)
    truth = Truth(kind, step, change.stage, line, tuple(marked))
    parts = (model_name, task, loop_name, *extras)
    return ScriptPair(seed, source.replace(_HERE, ""), truth, steps, parts, loop.imports)


def _fits(change: Change, traits: set[str]) -> bool:
    return all((need.removeprefix("no-") in traits) != need.startswith("no-") for need in change.needs.split())


def _step_of(change: Change, steps: int, rng: random.Random) -> int:
    if change.stage == "init":
        return 0
    if change.stage == "evaluation":
        return rng.randrange(4, steps, 5)
    earliest = 1 if change.usual else 0  # the first step has nothing left over from another
    return earliest if rng.random() < 0.25 else rng.randrange(earliest, steps)


def _planted(change: Change, step: int, rng: random.Random) -> str:
    """From its step on, or at that step alone."""
    condition = " and ".join(filter(None, ["other", f"step {rng.choice(['>=', '>=', '=='])} {step}", change.condition]))
    lines = [f"if {condition}:", f"    {change.code}", *(["else:", f"    {change.usual}"] if change.usual else [])]
    return "\n".join(line + _HERE for line in lines)
