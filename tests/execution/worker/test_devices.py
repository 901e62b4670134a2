"""Which device a cell must use, and what becomes of a cell whose machine can't run it. No GPU is used."""

import json
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from orchestrator.execution.hardware import this_node
from orchestrator.execution.worker.limits import Limits
from orchestrator.execution.worker.outcomes import classify
from orchestrator.execution.worker.variables import cell_gpus, cell_variables
from orchestrator.probe.launch import probe_variables
from orchestrator.records.cells import Resources
from orchestrator.records.environments import Environment
from tests.execution.scheduling.test_placement import A100, MAC, tasks_on
from tests.execution.simulated_gpus import T4_CARD


@pytest.mark.parametrize(
    "error",
    [
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040). Please update your GPU",
        "torch.AcceleratorError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: CUDA error: CUDA driver version is insufficient for CUDA runtime version",
        "RuntimeError: orch: this cell is for cuda, and torch finds no working GPU.",
    ],
)
def test_a_machine_that_cannot_run_a_cell_gives_missing_data(error):
    log = f'Traceback (most recent call last):\n  File "train.py", line 3\n{error}\nCompile with `TORCH_USE_CUDA_DSA`\n'
    failure, reason = classify(1, log, short_of_memory=False)
    assert failure == "environment" and reason in error


def test_a_crash_after_a_mere_warning_about_the_driver_is_a_crash():
    log = "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old\nValueError: bad shape\n"
    assert classify(1, log, short_of_memory=False) == ("crash", "ValueError: bad shape")


@pytest.mark.parametrize(
    ("node", "axes", "gpus", "held_to"),
    [
        (A100, {"accelerator": ("A100",)}, None, "cuda"),
        (A100, {}, 1, "cuda"),
        (A100, {}, None, None),
        (MAC, {}, 0, "cpu"),
        (MAC, {"accelerator": ("none",)}, None, "cpu"),
        (MAC, {"world_size": ("2",)}, None, "cpu"),
    ],
)
def test_with_no_backend_axis_a_cell_is_given_the_device_that_the_matrix_implies(node, axes, gpus, held_to):
    (task,) = tasks_on([node], axes, resources=Resources(gpus=gpus))
    paths = dict.fromkeys(("probe_folder", "trace_folder", "workdir", "out", "python_path"), "/x")
    assert json.loads(probe_variables(task, **paths)["ORCH_PROBE"])["backend"] == held_to


@pytest.mark.parametrize(("torch", "named"), [("2.13.0", "GPU-2a,GPU-0a"), ("1.13.1", "2,0")])
def test_a_simulated_gpu_is_named_by_uuid_where_torch_can_count_those(simulate_gpus, torch, named):
    simulate_gpus(*[T4_CARD] * 3)
    (task,) = tasks_on([this_node()], {})
    task = replace(task, environment=Environment(kind="built", key="", packages={"torch": torch}))
    variables = cell_variables(task, cell_gpus(task, this_node(), "2,0"))
    assert (variables["CUDA_VISIBLE_DEVICES"], variables["CUDA_DEVICE_ORDER"]) == (named, "PCI_BUS_ID")
    assert cell_gpus(task, this_node(), "MIG-4f") == "MIG-4f"


def test_the_memory_limit_holds_on_a_simulated_mac_that_keeps_details_from_users(monkeypatch):
    def refuse(process):
        raise psutil.AccessDenied(process.pid)

    monkeypatch.setattr(psutil.Process, "memory_full_info", refuse)
    monkeypatch.setattr("orchestrator.execution.worker.limits._MEMORY_CHECK_SECONDS", 0)
    (task,) = tasks_on([MAC], {}, resources=Resources(memory=2**20))
    limits = Limits(task, SimpleNamespace(pid=psutil.Process().pid, stop=lambda: None))
    limits.enforce()
    assert limits.exceeded[0] == "out-of-memory"
