"""Cards that only NVIDIA's management library knows of. Card N has the UUID GPU-Na, and nothing can compute on it."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import require

A100_CARD, V100_CARD, T4_CARD = "NVIDIA A100-SXM4-80GB,8.0", "GRID V100D-16Q,7.0", "Tesla T4,7.5"


@pytest.fixture(scope="session")
def simulated_nvml(tmp_path_factory):
    require(shutil.which("cc"), "a C compiler")
    if shutil.which("nvidia-smi"):
        pytest.skip("needs a machine with no GPU")
    library = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("simulated_nvml.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library, source], check=True)
    ctypes.CDLL(library)  # this process has read LD_LIBRARY_PATH already, but finds a loaded library by its name
    return library.parent


@pytest.fixture
def simulate_gpus(simulated_nvml, monkeypatch):
    def simulate(*cards, visible=None):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(simulated_nvml))
        monkeypatch.setenv("SIMULATED_GPUS", ";".join(cards))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return simulate
