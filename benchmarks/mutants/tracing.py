"""Finds the lines that a run executes, and sorts them into pools by what a mutant of them would test."""

import linecache
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.mutants.launcher import LIBRARIES, PROGRAM

MUTATED = tuple(
    f"{LIBRARIES / name}/"
    for name in (
        *("accelerate", "diffusers", "lightning", "peft", "stable_baselines3"),
        *("timm", "torchmetrics", "transformers", "trl"),
    )
)
# Most of a library's lines only check and pass on settings. These words, or a tensor at hand, mark the others.
NUMERIC = re.compile(
    r"(?i)loss|\blr|_lr|decay|epoch|step|grad|shuffle|sampler|schedul|\.eval\(|\.train\(|state_dict|metric|scal|mean"
    r"|reward|mask|label|np\.|math\."
)

Pools = dict[str, dict[str, set[int]]]  # the lines of each file in each pool


class Tracer:
    """The pools are `program`, and for libraries `tensors` and `loop` up to the second step, and `late` after it.

    `nudge` has the lines of them all.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.imports = 0
        self.on_import: set[Any] = set()
        self.lines: dict[tuple[Any, int], str] = {}

    def start(self) -> None:
        register_optimizer_step_post_hook(self._step)
        sys.settrace(self._call)

    def pools(self) -> Pools:
        sys.settrace(None)
        pools: Pools = defaultdict(lambda: defaultdict(set))
        for (code, line), pool in self.lines.items():
            # Bare runs are forked after the imports, so they would miss what a mutant does during them.
            if pool and code not in self.on_import:
                file = PROGRAM if pool == "program" else code.co_filename.removeprefix(f"{LIBRARIES}/")
                pools[pool][file].add(line)
                pools["nudge"][file].add(line)
        return {pool: dict(files) for pool, files in pools.items()}

    def _step(self, *_: Any) -> None:
        self.steps += 1

    def _call(self, frame: FrameType, *_: Any) -> Callable | None:
        code = frame.f_code
        if code.co_filename.endswith(f"/{PROGRAM}"):
            return self._line
        if code.co_name == "<module>":
            self.imports += 1
            frame.f_trace_lines = False
            return self._import
        if code.co_filename.startswith(MUTATED):
            if not self.imports:
                return self._line
            self.on_import.add(code)
        return None

    def _import(self, _: FrameType, event: str, __: Any) -> Callable:
        self.imports -= event == "return"
        return self._import

    def _line(self, frame: FrameType, event: str, _: Any) -> Callable:
        if event == "line" and (frame.f_code, frame.f_lineno) not in self.lines:
            self.lines[frame.f_code, frame.f_lineno] = self._pool(frame)
        return self._line

    def _pool(self, frame: FrameType) -> str:
        if not frame.f_code.co_filename.startswith(MUTATED):
            return "program"
        text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
        named = (frame.f_locals.get(word) for word in re.findall(r"\w+", text))
        tensors = any(issubclass(type(value), torch.Tensor) for value in named)
        if not (tensors or NUMERIC.search(text)):
            return ""
        return "late" if self.steps >= 2 else "tensors" if tensors else "loop"
