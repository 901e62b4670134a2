import os
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support import ROOT, SHARED

LONGEST = ("test_tutorial.py",)
PLUGINS = ["tests.execution.simulated_gpus", "tests.postgres", "tests.probe.fixtures", "tests.quick"]

# As in an activated environment, `python` and `orch` are this interpreter's.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", DO_NOT_TRACK="true", MLFLOW_MODEL_CATALOG_URI="")
os.environ["ORCH_ENGINE"] = "none"  # `runtime: auto` must not ask an engine that no test set up
os.environ["CONDA_ALLOWLIST_CHANNELS"] = "conda-forge"  # whichever channels a file names, no test contacts another
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "GITHUB_STEP_SUMMARY", "ORCH_WEBHOOK_URL"):
    os.environ.pop(name, None)


def only_gpu(config):
    """`pytest -m gpu` runs where orch isn't installed, so it loads nothing that needs more than torch and NumPy."""
    return config.option.markexpr == "gpu"


def pytest_addoption(parser, pluginmanager):
    if not pluginmanager.hasplugin("timeout"):
        parser.addini("timeout", "used by pytest-timeout, where that is installed")


def pytest_configure(config):
    if only_gpu(config):
        return
    from hypothesis import HealthCheck, settings

    fewer = {"max_examples": 10} if config.option.markexpr == "quick" else {}
    settings.register_profile(
        "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), **fewer
    )
    settings.load_profile("seeded")
    for name in PLUGINS:
        config.pluginmanager.import_plugin(name)


def pytest_ignore_collect(collection_path, config):
    return (only_gpu(config) and not collection_path.is_relative_to(ROOT / "tests/gpu")) or None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A module's tests share what is slow to start, so they stay on one worker."""
    from xdist.scheduler import LoadScopeScheduling

    config.option.loadscopereorder = False  # the order below stands
    return LoadScopeScheduling(config, log) if config.option.dist == "load" else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The modules with the most tests go first, after those whose few would keep one worker busy alone at the end."""
    sizes = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path.name not in LONGEST, -sizes[item.path]))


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
