import runpy
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.analysis.checkup import KNOWN_LOSSES, TOLERANCES, judge_run
from orchestrator.matrix.loading import load_matrix
from orchestrator.records.checkups import Checkup
from orchestrator.report.terminal.doctor import print_checkups
from orchestrator.report.text.notes import worded
from orchestrator.store.traces import read_trace
from orchestrator.workflows import doctor
from orchestrator.workflows.doctor.planning import plan_everything, plan_matrix
from tests.execution.scheduling.test_placement import A100, MAC, PLAIN, V100
from tests.execution.simulated_gpus import V100_CARD
from tests.support import orch, orch_json
from tests.wheels import offline_store, write_wheel

JOB = Path(doctor.__file__).with_name("job") / "train.py"


def matrix_file(folder, text):
    (folder / "own.py").write_text("raise SystemExit('the checkup must not run this')")
    (folder / "m.yaml").write_text(f"command: python own.py --rate {{rate}}\n{text}")
    return folder / "m.yaml"


def test_the_known_answer_is_float64s(capsys):
    import torch

    runpy.run_path(str(JOB))["train"]("cpu", torch.float64)
    assert [float(word) for word in capsys.readouterr().out.split()[1::2]] == pytest.approx(KNOWN_LOSSES, rel=1e-7)


def test_this_cpu_passes_and_a_simulated_card_that_torch_cannot_use_fails_with_a_fix(simulate_gpus, orch_home):
    simulate_gpus(V100_CARD)
    result = orch_json("doctor", status=1)
    rows = {(row["backend"], row["precision"], row["runtime"]): row for row in result["checks"]}
    assert [rows["cpu", name, "process"]["status"] for name in ("fp32", "fp16", "bf16")] == ["ok"] * 3
    failed = rows["cuda", "fp32", "process"]
    assert (result["ok"], failed["status"], failed["accelerator"]) == (False, "failed", "V100")
    assert "this cell is for cuda" in failed["problem"] and "CUDA build of torch" in failed["fix"]
    assert "needs compute capability 8.0" in rows["cuda", "bf16", "process"]["problem"]
    assert [row["status"] for row in result["checks"] if "no container engine" in (row["problem"] or "")] == ["skipped"]
    assert not (orch_home / "sweeps").exists()


def test_a_matrix_that_no_node_can_run_is_no_pass(tmp_path):
    done = orch("doctor", matrix_file(tmp_path, "axes: {rate: [1, 2], accelerator: [H100]}"), status=3)
    assert "no node has the accelerator H100" in done.stdout and "Nothing could be checked" in done.stderr
    assert "name one" in orch("doctor", "--set", "seeds=1", status=2).stderr


def test_every_simulated_node_is_planned_and_a_matrix_narrows_that(tmp_path):
    def runnable(planned):
        tasks = [task for _, task in planned if not task.placement.skipped]
        return sorted((task.placement.nodes[0].name, task.settings.backend, task.settings.precision) for task in tasks)

    nodes = [A100, V100, MAC, replace(PLAIN, cpus=0)]
    everything = runnable(plan_everything(lambda _: nodes, tmp_path))
    assert [row[2] for row in everything if row[:2] == ("v100", "cuda")] == ["fp16", "fp32"]
    assert len(everything) == 3 * 3 + 4 + 2 + 3
    matrix = load_matrix(matrix_file(tmp_path, "axes: {rate: [1, 2], precision: [fp32, tf32]}"))
    assert runnable(plan_matrix(matrix, lambda _: nodes, tmp_path)) == [
        *(("a100", "cuda", "fp32"), ("a100", "cuda", "tf32"), ("mac", "mps", "fp32"), ("v100", "cuda", "fp32"))
    ]


def test_a_build_without_kernels_for_a_simulated_card_fails_and_names_one_that_has_them(tmp_path, simulate_gpus):
    simulate_gpus(V100_CARD)
    write_wheel(tmp_path / "wheels", "nvidia-cuda-runtime", "13.0.96")
    write_wheel(tmp_path / "wheels", "torch", "2.13.0", requires=["nvidia-cuda-runtime"])
    path = matrix_file(tmp_path, "packages: [torch]\naxes: {rate: [1], torch: [2.13.0, 9.9.9]}")
    with offline_store(tmp_path, tmp_path / "wheels"):
        unfit, absent = orch_json("doctor", path, status=1)["checks"]
    assert "no kernels for the V100" in unfit["problem"] and "whl/cu126" in unfit["fix"]
    assert "9.9.9" in absent["problem"] and "Change the matrix's packages" in absent["fix"]


@pytest.mark.parametrize("fault", ["", "* 1.002", "* float('nan')"])
def test_a_product_that_is_slightly_off_is_caught(bench, capsys, fault):
    source = f"from torch.nn import functional as F\nreal = F.linear\nF.linear = lambda *a: real(*a) {fault}\n"
    stored = bench.run(bench.script(source + JOB.read_text()), "cpu", precision="fp32")
    checkup = judge_run(Checkup(status="skipped", node="n"), stored.task, stored.result, read_trace(stored.folder))
    print_checkups([worded(checkup)])
    assert ("Fix: Try another torch" in capsys.readouterr().out) == (checkup.status == "failed") == bool(fault)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_the_tolerances_leave_room_for_rounding_but_not_for_a_narrower_precision_as_fp32(bench, precision):
    stored = bench.run(JOB, "cpu", precision=precision)
    checkup = judge_run(Checkup(status="skipped", node="n"), stored.task, stored.result, read_trace(stored.folder))
    assert TOLERANCES["fp32"] < checkup.error < TOLERANCES[precision] / 4
