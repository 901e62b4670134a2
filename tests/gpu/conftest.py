import os

import pytest

from tests.gpu.runner import DeviceRunner


@pytest.fixture(scope="session")
def device(pytestconfig):
    """ORCH_TEST_DEVICE, or the GPU. The whole suite falls back to the CPU; `-m gpu` doesn't pass there unasked."""
    import torch

    if chosen := os.environ.get("ORCH_TEST_DEVICE"):
        if chosen not in ("cpu", "cuda", "mps"):
            pytest.exit(f"ORCH_TEST_DEVICE is {chosen!r}. Set it to cpu, cuda or mps.", returncode=4)
        return chosen
    found = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if found == "cpu" and pytestconfig.option.markexpr == "gpu":
        pytest.skip("torch finds no GPU; ORCH_TEST_DEVICE=cpu runs these tests on the CPU")
    return found


@pytest.fixture(scope="session")
def is_ampere(device):
    import torch

    return device == "cuda" and torch.cuda.get_device_capability() >= (8, 0)


@pytest.fixture(params=["bf16", "fp16"])
def half(request, device, is_ampere):
    """Each half precision that orch would run on this device."""
    import torch

    if device == "cuda" and request.param == "bf16" and not is_ampere:
        pytest.skip("bf16 needs compute capability 8.0")
    if device == "mps" and torch.__version__ < ("2.6" if request.param == "bf16" else "2.5"):
        pytest.skip(f"this torch has no {request.param} autocast on MPS")
    return request.param


@pytest.fixture
def row(request, device):
    """Adds a line to the table for docs/hardware.md."""
    return lambda what, measured: request.node.user_properties.append(("row", (device, what, str(measured))))


def pytest_terminal_summary(terminalreporter, config):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, ())]
    rows = [(*row, report.outcome) for report in reports for name, row in report.user_properties if name == "row"]
    if rows and config.option.markexpr == "gpu":
        import torch

        card = torch.cuda.get_device_name() if rows[0][0] == "cuda" else rows[0][0]
        terminalreporter.write_line(f"\n| On {card}, with torch {torch.__version__} | Measured | Test |\n|---|---|---|")
        for _, *cells in rows:
            terminalreporter.write_line(f"| {' | '.join(cells)} |")


@pytest.fixture(scope="session")
def run(tmp_path_factory, device):
    runner = DeviceRunner(tmp_path_factory.mktemp("device"), device)
    yield runner
    runner.close()
