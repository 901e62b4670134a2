"""What orch says of torch builds and of what runs on GPUs."""

from orchestrator.report.text.notes import Catalogue


def _unfit(reason: str, build: str | None) -> str:
    if build is None:
        return f"{reason}; take another torch release"
    return f"{reason}; its {build} build suits, so set PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/{build}"


SENTENCES: Catalogue = {
    "torch-build-unfit": _unfit,
    "driver-too-old": "torch {torch}, built for CUDA {cuda}, needs a newer NVIDIA driver than {driver}",
    "no-mps-autocast": "{precision} on mps needs torch {needed}, and this cell has {torch}",
    "steps-in-cuda-graph": "The script captured its training step in a CUDA graph, whose contents the probe can't see.",
    "graph-steps-unseen": "the probe saw none of the steps that a CUDA graph replayed",
    "turn-graphs-off": "Run the script without CUDA graphs, or capture only its forward and backward passes.",
    "torch-builds-differ": (
        "No one build of torch suits every GPU ({versions:all}), so the build is confounded with the axes."
    ),
}
