"""Runs a program without orch, each time in a fork of a process that has imported its libraries."""

import gc
import importlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal, TypeVar

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks.mutants.cases import Edit, Program
from benchmarks.mutants.float64 import Float64
from benchmarks.mutants.launcher import LIBRARIES, PROGRAM, compiled, prepared
from benchmarks.mutants.outcomes import Outcome, arrays, printed_results, saved_tensors
from benchmarks.mutants.tracing import Pools, Tracer

Precision = Literal["as written", "float64", "float64, pinned draws"]
Result = TypeVar("Result")
SECONDS, SECONDS_WITH_IMPORTS = 20, 600  # a mutant may loop for ever


class CrashError(Exception):
    """Holds the end of the run's standard error."""


class BareRuns:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.functions: dict[str, list[FunctionType]] = defaultdict(list)
        self.traced, self.pools, modules = self._forked(self._trace, SECONDS_WITH_IMPORTS)
        for name in modules:
            with suppress(ImportError):  # some are made by hand, and their makers are in the list
                importlib.import_module(name)
        for thing in gc.get_objects():
            if type(thing) is FunctionType:
                self.functions[thing.__code__.co_filename].append(thing)
        gc.freeze()

    def run(self, edit: Edit | None, precision: Precision) -> Outcome:
        return self._forked(lambda folder: self._run(folder, edit, precision), SECONDS)

    def _trace(self, folder: Path) -> tuple[Outcome, Pools, list[str]]:
        tracer = Tracer()
        tracer.start()
        outcome = self._run(folder, None, "as written")
        return outcome, tracer.pools(), list(sys.modules)

    def _run(self, folder: Path, edit: Edit | None, precision: Precision) -> Outcome:
        weights = []

        def keep_weights(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            trained = [one for group in optimizer.param_groups for one in group["params"] if one.grad is not None]
            assert precision == "as written" or all(one.dtype == torch.float64 for one in trained)
            weights.append(list(arrays(trained)))

        register_optimizer_step_post_hook(keep_weights)
        if edit and edit["file"] != PROGRAM:
            self._swap_code(edit)
        if precision != "as written":
            Float64(pin_draws=precision != "float64").start()
        sys.modules["__main__"] = main = ModuleType("__main__")
        main.__file__ = str(folder / PROGRAM)
        exec(prepared(folder, edit), vars(main))
        sys.stdout.flush()
        return Outcome(weights, list(saved_tensors(folder)), printed_results((folder / "stdout").read_text()))

    def _swap_code(self, edit: Edit) -> None:
        path = LIBRARIES / edit["file"]
        codes = {(code.co_qualname, code.co_firstlineno): code for code in _nested(compiled(path, edit))}
        for function in self.functions[str(path)]:
            old = function.__code__
            function.__code__ = codes.get((old.co_qualname, old.co_firstlineno), old)

    def _forked(self, work: Callable[[Path], Result], seconds: int) -> Result:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            shutil.copy(self.program.path, folder / PROGRAM)
            if not (child := os.fork()):
                try:
                    os.chdir(folder)
                    tempfile.tempdir = name
                    for number, stream in ((1, "stdout"), (2, "stderr")):
                        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), number)
                    signal.alarm(seconds)
                    (folder / "result").write_bytes(pickle.dumps(work(folder)))
                    os._exit(0)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            if os.waitpid(child, 0)[1]:
                raise CrashError((folder / "stderr").read_text()[-3000:])
            return pickle.loads((folder / "result").read_bytes())


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
