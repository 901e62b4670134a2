"""The commands that a verdict offers to paste."""

import json
import shlex
from collections.abc import Sequence

from orchestrator.matrix.values import command_line
from orchestrator.records.cells import Cell
from orchestrator.records.findings import NextStep
from orchestrator.records.matrix import Matrix


def without_against(matrix: Matrix, words: Sequence[str]) -> list[str]:
    """Only `orch verify` has --against, so other commands get the axis that it stands for."""
    at = next((at for at, word in enumerate(words) if word in ("--", "--against")), None)
    if at is None or words[at] == "--":
        return list(words)
    sides = [command_line(command) for command in matrix.commands.values()]
    return [*words[:at], "--axis", f"command={json.dumps(sides, ensure_ascii=False)}", *words[at + 2 :]]


def _command(name: str, matrix: Matrix, extra: Sequence[str]) -> str:
    words = without_against(matrix, matrix.invocation)
    before_command = words.index("--") if "--" in words else len(words)
    words[before_command:before_command] = extra
    return shlex.join(["orch", name, *matrix.cluster_flags, *words])


def run_command(matrix: Matrix, extra: Sequence[str] = ()) -> str:
    return _command("run", matrix, extra)


def check_command(matrix: Matrix, extra: Sequence[str] = ()) -> str:
    return _command("check", matrix, extra)


def explain_command(matrix: Matrix, sweep: str) -> str:
    return shlex.join(["orch", "explain", *matrix.cluster_flags, sweep])


def only_command(matrix: Matrix, cell: Cell) -> str:
    values = {**cell.axes, "seed": str(cell.seed)}
    return run_command(matrix, [word for name, value in values.items() for word in ("--only", f"{name}={value}")])


def next_command(matrix: Matrix, step: NextStep) -> str | None:
    extra = ["--set", "design=full"] if step.reason.code == "run-the-grid" else []
    if step.seeds:
        # Seeds that already ran are kept, whichever they are.
        more = range(max(matrix.seeds) + 1, max(matrix.seeds) + 1 + step.seeds - len(matrix.seeds))
        counted = matrix.seeds == tuple(range(len(matrix.seeds)))
        extra += ["--seeds", str(step.seeds) if counted else ",".join(map(str, [*matrix.seeds, *more]))]
    if step.cells:
        extra += ["--set", f"include={json.dumps([*matrix.include, *step.cells], ensure_ascii=False)}"]
    return run_command(matrix, extra) if extra else None
