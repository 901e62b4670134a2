"""The words for a change that was tried."""

from collections.abc import Sequence

from orchestrator.phrases import listed
from orchestrator.report.text.formatting import percent
from orchestrator.report.text.notes import Catalogue


def _modules(modules: Sequence[str], classes: Sequence[str], smallest: bool) -> str:
    named = [name if name == kind else f"{name} ({kind})" for name, kind in zip(modules, classes, strict=True)]
    return f"{listed(named)} in float32{'' if smallest else ', though fewer modules may do'}"


SENTENCES: Catalogue = {
    "line-in-float32": "{file}:{line} in float32",
    "modules-in-float32": _modules,
    "tf32-turned-off": lambda emulated: "emulated TF32 off" if emulated else "TF32 off",
    "deterministic-kernels": "deterministic kernels",
    "good-initial-weights": "the initial weights of {good}",
    "good-data": "the batches of {good}",
    "pinned-package": "{pin}, as the sweep's own cells ran it",
    "change-also-tried": lambda change, gap_closed: f"With {change}, {percent(gap_closed)} of the gap closes.",
    "no-gap-to-close": "The outcomes weren't shown to differ, so there is no gap for a change to close.",
    "no-change-to-try": "orch has no change to try for this cause. Change the line, and run the sweep again.",
    "change-not-run": "The change that would test this couldn't be run.",
}
