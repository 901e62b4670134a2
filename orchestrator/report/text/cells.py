"""What placement, the nodes and the store have to say about a cell."""

from pathlib import Path

from orchestrator.phrases import inputs_line
from orchestrator.report.text.notes import Catalogue


def _no_node(accelerator: str | None) -> str:
    return f"no {accelerator} node" if accelerator else "no node"


def _on(node: str | None, otherwise: str = "") -> str:
    return f" on {node}" if node else otherwise


# Ids of skipped cells are drawn from these words, so a sweep with such cells starts anew when they change.
_SKIPPED: Catalogue = {
    "no-cpu-offered": "no node of the cluster offers a CPU",
    "backend-needs-accelerator": "{backend} needs an accelerator",
    "no-such-accelerator": lambda accelerator, present: (
        f"no node has the accelerator {accelerator}" + (f" (there is {', '.join(present)})" if present else "")
    ),
    "tf32-off-cuda": "tf32 exists only on cuda, and this cell would run on {backend}",
    "no-such-backend": lambda accelerator, backend: (
        f"{_no_node(accelerator)} has {'a CUDA GPU' if backend == 'cuda' else 'an Apple GPU (mps)'}"
    ),
    "too-few-gpus": lambda accelerator, gpus: f"{_no_node(accelerator)} has {gpus:g} GPUs",
    "too-few-cpus": lambda accelerator, cpus: f"{_no_node(accelerator)} has {cpus:g} CPUs",
    "too-little-memory": lambda accelerator, memory: f"{_no_node(accelerator)} has {memory / 2**30:.3g} GiB of memory",
    "gpu-too-old": "{precision} needs compute capability {needed}, and the {card} has {capability}",
    "no-gpu-kernels": (
        "torch {torch}, built for CUDA {cuda}, has no kernels for the {card} (compute capability {capability})"
    ),
    "no-container-for-mps": "no container reaches an Apple GPU",
    "no-container-engine": lambda node, error: f"no container engine answers{_on(node)} ({error or 'none was asked'})",
    "no-container-toolkit": lambda engine, node: (
        f"{engine}{_on(node)} can't give a container a GPU without the NVIDIA Container Toolkit"
    ),
    "image-unusable": lambda image, node, error: (
        f"""the image {image} can't be used{_on(node)}: {error or "it wasn't looked for"}"""
    ),
    "base-image-without-python": "the base image {image} has no python3",
    "no-base-image": lambda python, node, engine: (
        f"there is no base image for Python {python}{_on(node, ' here')}; get one with "
        f"`{engine} pull python:{python}-slim`, or name one with `image`"
    ),
}

SENTENCES: Catalogue = _SKIPPED | {
    "accelerator-without-gpu": "The nodes labelled {accelerator} offer no GPU, so their cells run on the CPU.",
    "process-for-mps": "mps cells run as processes, since no container reaches an Apple GPU.",
    "process-for-existing-environment": "Cells in an existing environment run as processes.",
    "process-for-conda": "Cells with conda's packages run as processes.",
    "process-without-packages": "Cells run as processes: the matrix names no packages to put in an image.",
    "process-as-fallback": "Cells run as processes: {obstacle}. This choice is kept until a run with --fresh.",
    "placement-notes": "{first} {second}",
    "input-changed": (
        "Input '{name}' changed while cells ran, so they may have seen different data. Write to {{out}} instead."
    ),
    "written-apart": (
        "Cells wrote files outside their folders. So that no cell sees another's, they aren't at those paths, but in "
        "the store: in the sweep's cells/CELL/written, under their whole paths."
    ),
    "printed-line": "{metric} is read from lines like: {line}",
    "printed-line-ambiguous": "The line {line!r} can be read in more than one way. orch took {value:g} for {metric}. "
    "To choose, give it a regular expression under `metrics`, starting from {metric}: '{expression}'",
    "printed-metric-sampled": "'{metric}' was printed over {limit:,} times; its later values are a sample.",
    "missed-ignored-file": lambda name, ignored, workdir: (
        f"The cell missed {name}: {ignored} is ignored by git or is a cache, so it isn't copied to cells. "
        f"Add {inputs_line(Path(workdir, ignored))}."
    ),
    "missed-outside-file": lambda name, path: (
        f"The cell missed {name}, which lies outside the workdir and so isn't copied to cells. Set `workdir` "
        f"to a folder that holds it; or add {inputs_line(Path(path))}, and name that input in the command."
    ),
    "mlflow-behind": (
        "MLflow at {uri} is behind ({problem}). The results are safe in the sweep folder, and the next run sends them."
    ),
}
