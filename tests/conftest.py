import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import SHARED

pytest_plugins = ["tests.execution.simulated_gpus", "tests.postgres", "tests.probe.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

# As in an activated environment, `python` and `orch` are this interpreter's.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_MODEL_CATALOG_URI="")
os.environ["ORCH_ENGINE"] = "none"  # `runtime: auto` must not ask an engine that no test set up
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "GITHUB_STEP_SUMMARY", "ORCH_WEBHOOK_URL"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def orch_home(tmp_path_factory, monkeypatch):
    """Every test has a store of its own."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("ORCH_HOME", str(home))
    return home


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real cases and data in ../shared, which is absent")
    return SHARED
