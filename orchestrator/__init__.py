"""orch: git bisect for training runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.workflows.analyze import analyze
    from orchestrator.workflows.assert_same import assert_same
    from orchestrator.workflows.check import check
    from orchestrator.workflows.sweep.run import run
    from orchestrator.workflows.verify.run import verify

__version__ = "0.1.0"
__all__ = ["__version__", "analyze", "assert_same", "check", "run", "verify"]
_HOMES = {
    "analyze": "analyze",
    "assert_same": "assert_same",
    "check": "check",
    "run": "sweep.run",
    "verify": "verify.run",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `orch --help` and Ray's workers don't pay for pandas.
    if name in _HOMES:
        return getattr(import_module(f"orchestrator.workflows.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
