"""Which GPUs a torch build has kernels for."""

import re

from orchestrator.records.environments import Environment
from orchestrator.records.notes import Note
from orchestrator.records.tasks import Node

# From this compute capability on, a GPU needs a build for at least this CUDA.
_OLDEST_CUDA = (((10, 0), (12, 8)), ((9, 0), (11, 8)), ((8, 0), (11, 0)))
_TURING = (7, 5)


def _major_minor(version: str) -> tuple[int, int] | None:
    match = re.match(r"(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else None


def cuda_version(environment: Environment) -> tuple[int, int] | None:
    if match := re.search(r"cu(\d+)(\d)\b", f"{environment.packages.get('torch', '')} {environment.torch_backend}"):
        return int(match[1]), int(match[2])
    for name, version in environment.packages.items():
        if name.startswith("nvidia-cuda-runtime"):
            return _major_minor(version)
    return None


def missing_kernels(environment: Environment, node: Node) -> Note | None:
    """The reason, if the environment's torch is known not to run on the node's GPU."""
    torch = _major_minor(environment.packages.get("torch", ""))
    capability = _major_minor(node.labels.get("compute-capability", ""))
    cuda = cuda_version(environment)
    if not (torch and capability and cuda):
        return None
    dropped = capability < _TURING and (cuda >= (13, 0) or (cuda >= (12, 8) and torch >= (2, 11)))
    too_new = any(capability >= since and cuda < oldest for since, oldest in _OLDEST_CUDA)
    if not (dropped or too_new):
        return None
    card = {"card": node.labels.get("accelerator", "GPU"), "capability": node.labels["compute-capability"]}
    return Note("no-gpu-kernels", torch=environment.packages["torch"], cuda=f"{cuda[0]}.{cuda[1]}", **card)
