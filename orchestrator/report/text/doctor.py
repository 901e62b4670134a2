"""What `orch doctor` found wrong, and the fixes."""

from orchestrator.report.text.notes import Catalogue


def _other_build(build: str | None) -> str:
    if build is None:
        return "Take a torch release whose build suits this card and driver, or update the driver."
    return (
        f"Its {build} build suits: set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/{build} on every machine."
    )


def _wrong_answer(backend: str) -> str:
    suspect = "Unset NVIDIA_TF32_OVERRIDE and TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, or try" if backend == "cuda" else "Try"
    return f"{suspect} another torch release. Until this passes, trust no sweep's result from here."


SENTENCES: Catalogue = {
    "steps-missing": "the probe recorded {seen} of {expected} steps",
    "wrong-answer": "the losses are off by {error:.1e} of their size, and rounding explains at most {limit:.0e}",
    "fix-torch-build": _other_build,
    "fix-wrong-answer": _wrong_answer,
    "fix-setting": "Look for a variable or a sitecustomize that changes it, or take a newer torch.",
    "fix-packages": "Change the matrix's packages or Python, or give pip an index that has them.",
    "fix-busy-node": "See what else uses this node's memory or its GPU, and try again when it is free.",
    "fix-container": "Check that the engine can build and run an image on this node, or use `runtime: process`.",
    "fix-node": "Check this node's Python, its free disk space, its GPU driver and its access to the package index.",
    "fix-no-torch": "Install a working torch in that Python, or name torch under the matrix's `packages`.",
    "fix-cuda": (
        "Check that nvidia-smi works there. Then install a CUDA build of torch that suits the card and the driver, "
        "or name torch under the matrix's `packages`, so that orch chooses one."
    ),
    "fix-mps": "Use an arm64 Python on macOS 14 or later, with torch 2.6 or later.",
    "fix-precision": "Take a newer torch, or leave this precision out with `exclude`.",
    "fix-crash": "Reinstall torch there, or take another release.",
}
