"""What a torch build is known not to do on a node's GPU."""

from orchestrator.environments.interpreters import numbers
from orchestrator.environments.torch_builds import cuda_version, has_kernels, published_build, runs_on
from orchestrator.records.cells import CellSettings
from orchestrator.records.environments import Environment, GpuTarget
from orchestrator.records.notes import Note
from orchestrator.records.tasks import Node

_FIRST_MPS_AUTOCAST = {"fp16": "2.5", "bf16": "2.6"}


def gpu_target(node: Node) -> GpuTarget:
    return GpuTarget(node.labels.get("compute-capability", ""), node.labels.get("driver", ""))


def unfit_build(environment: Environment, node: Node) -> Note | None:
    """Only for a build from an index. An installed one may be home-made, so the probe asks torch itself."""
    torch, gpu = environment.packages.get("torch"), gpu_target(node)
    cuda = cuda_version(environment.packages, environment.torch_backend)
    if not (torch and cuda) or environment.kind != "built" or "torch" in environment.kept:
        return None
    if not has_kernels(torch, cuda, gpu.capability):
        card = node.labels.get("accelerator", "GPU")
        reason = Note("no-gpu-kernels", torch=torch, cuda=cuda, card=card, capability=gpu.capability)
    elif gpu.driver and not runs_on(cuda, gpu.driver):
        reason = Note("driver-too-old", torch=torch, cuda=cuda, driver=gpu.driver)
    else:
        return None
    return Note("torch-build-unfit", reason=reason, build=published_build(torch, gpu))


def missing_autocast(environment: Environment, settings: CellSettings) -> Note | None:
    """On MPS. A script that applies the precision itself may do without autocast."""
    torch, needed = environment.packages.get("torch"), _FIRST_MPS_AUTOCAST.get(settings.precision or "")
    if torch and needed and "precision" not in settings.script_applies and numbers(torch) < numbers(needed):
        return Note("no-mps-autocast", precision=settings.precision, needed=needed, torch=torch)
    return None
