import os
import sys

import pytest

from orchestrator.environments.build.building import prepare
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.records.environments import EnvironmentRequest
from tests.probe.bench import Bench


@pytest.fixture(scope="session")
def benches(tmp_path_factory):
    """Gives the bench for this Python, or for an environment that orch builds from some requirements."""
    running = {}

    def bench_for(*packages, python="3.10"):
        if packages not in running:
            folder = tmp_path_factory.mktemp("bench")
            interpreter = sys.executable
            if packages:
                request = EnvironmentRequest(
                    platform=local_platform(), workdir=folder, packages=packages, python=python
                )
                environment = resolve([request], memory=folder / "memory").environments[request]
                interpreter = prepare(environment, os.environ) / "bin" / "python"
            running[packages] = Bench(folder, interpreter)
        return running[packages]

    yield bench_for
    for bench in running.values():
        bench.close()


@pytest.fixture(scope="session")
def bench(benches):
    return benches()
