"""Tells `accelerate launch` and `deepspeed` how many ranks the cell is for, wherever the command starts them."""

from __future__ import annotations

import os
import sys

from .imports import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def instruct() -> None:
    """torchrun reads the same variables by itself. A flag that the user gave comes later, and so wins."""
    after_import("accelerate.commands.launch", _accelerate)
    after_import("deepspeed.launcher.runner", _deepspeed)


def _accelerate(module: Any) -> None:
    ranks, prepare = os.environ["PET_NPROC_PER_NODE"], module.prepare_simple_launcher_cmd_env
    first = 2 if sys.argv[1:2] == ["launch"] else 1 if sys.argv[0].endswith("accelerate-launch") else None
    if first:
        sys.argv[first:first] = ["--num_processes", ranks, "--main_process_port", os.environ["PET_MASTER_PORT"]]

    def under_torchrun(*args: Any, **kwargs: Any) -> Any:
        """Without GPUs or FSDP, it would start a single process whatever it was asked."""
        command, variables = prepare(*args, **kwargs)
        variables["ORCH_PROBE_LAUNCHES"] = "1"
        return [sys.executable, "-m", "torch.distributed.run", "--no_python", *command], variables

    module.prepare_simple_launcher_cmd_env = under_torchrun


def _deepspeed(_: Any) -> None:
    if os.path.basename(sys.argv[0]) in ("deepspeed", "ds"):
        # It takes every GPU that the cell was given, and given a count, it would take the node's first ones instead.
        count = [] if os.environ.get("CUDA_VISIBLE_DEVICES") else ["--num_gpus", os.environ["PET_NPROC_PER_NODE"]]
        sys.argv[1:1] = [*count, "--master_port", os.environ["PET_MASTER_PORT"]]
