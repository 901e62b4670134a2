"""Placement and queueing on described nodes, and detection on simulated cards. No GPU is used."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.environments.torch_builds import has_kernels
from orchestrator.errors import InputError
from orchestrator.execution.allowance import usable_cpus
from orchestrator.execution.hardware import accelerator_family, this_node
from orchestrator.execution.ray.node_start import NodeOptions, node_labels, ray_command
from orchestrator.execution.scheduling.placement import narrow
from orchestrator.execution.scheduling.queueing import Queue
from orchestrator.records.cells import Resources
from orchestrator.records.environments import Environment, Platform
from orchestrator.records.matrix import Matrix
from orchestrator.records.tasks import CellTask, Containers, Image, Node, Snapshot
from orchestrator.report.text.notes import worded, words
from tests.execution.cells import placements
from tests.execution.simulated_gpus import A100_CARD, V100_CARD

LINUX = Platform(system="linux", machine="x86_64", pythons=("3.10.4", "3.11.2"))
PLAIN = Node(name="plain", platform=LINUX, cpus=4, memory=2**33)
MAC = replace(
    PLAIN,
    name="mac",
    platform=Platform(system="darwin", machine="arm64", pythons=("3.12.1",)),
    gpus=1,
    backends=("cpu", "mps"),
    labels={"accelerator": "apple"},
)


def card(family, capability, gpus=1):
    labels = {"accelerator": family, "compute-capability": capability}
    return replace(PLAIN, name=family.lower(), gpus=gpus, backends=("cpu", "cuda"), labels=labels)


A100, V100 = card("A100", "8.0"), card("V100", "7.0")


@pytest.fixture(autouse=True)
def no_thread_setting(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def matrix_of(axes, **keys):
    return Matrix(name="m", workdir=Path("/"), command=("python",), axes=axes, **{"seeds": (0,), **keys})


def placed(nodes, axes, **keys):
    return [placement for _, _, placement in placements(matrix_of(axes, **keys), nodes)]


def where(nodes, axes, **keys):
    return [found.skipped or (found.nodes[0].name, found.backend) for found in placed(nodes, axes, **keys)]


def test_a_cell_never_falls_back_to_another_device():
    assert where([PLAIN], {"backend": ("cpu", "cuda", "mps")}) == [
        ("plain", "cpu"),
        "no node has a CUDA GPU",
        "no node has an Apple GPU (mps)",
    ]
    assert where([PLAIN], {"precision": ("tf32",)}) == ["tf32 exists only on cuda, and this cell would run on cpu"]
    assert where([A100], {"backend": ("cuda",), "world_size": ("2",)}) == ["no node has 2 GPUs"]
    assert where([PLAIN], {}, resources=Resources(cpus=5)) == ["no node has 5 CPUs"]
    assert where([PLAIN], {}, resources=Resources(memory=2**34)) == ["no node has 16 GiB of memory"]
    assert where([PLAIN], {}, resources=Resources(gpus=1)) == ["no node has a CUDA GPU"]


def test_with_no_backend_axis_a_cell_gets_a_gpu_if_there_is_one_for_every_cell():
    assert where([PLAIN, MAC, V100], {}) == [("v100", "cuda")]
    assert where([A100], {}, resources=Resources(gpus=0)) == [("a100", "cpu")]
    assert where([A100], {"world_size": ("1", "2")}) == [("a100", "cpu")] * 2
    axes = {"accelerator": ("a100", "V100", "apple", "none")}
    assert where([A100, V100, MAC], axes) == [("a100", "cuda"), ("v100", "cuda"), ("mac", "mps"), ("a100", "cpu")]


def test_threads_are_the_same_for_all_cells_unless_they_are_an_axis(monkeypatch):
    assert [found.threads for found in placed([PLAIN], {"threads": ("1", "16")})] == [1, 16]
    assert placed([PLAIN], {})[0].threads == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert placed([PLAIN], {})[0].threads == 3
    assert placed([PLAIN], {}, resources=Resources(cpus=2))[0].threads == 2


def test_cells_keep_to_the_nodes_that_can_run_the_others_too():
    assert set(where([A100, V100], {"precision": ("fp32", "tf32")}, seeds=(0, 1))) == {("a100", "cuda")}
    assert {name for name, _ in where([PLAIN, V100], {"backend": ("cpu", "cuda")}, seeds=(0, 1))} == {"v100"}


def test_one_set_of_wheels_suits_all_of_a_cells_nodes():
    old = replace(PLAIN, name="old", platform=replace(LINUX, pythons=("3.10.9",), libc="2.9"))
    new = replace(PLAIN, platform=replace(LINUX, libc="2.36"))
    found = placed([old, new, MAC], {}, seeds=(0, 1), resources=Resources(gpus=0))
    assert {node.platform for placement in found for node in placement.nodes} == {old.platform}


@pytest.mark.parametrize(
    ("packages", "node", "runs"),
    [
        ({"torch": "2.9.0+cu130"}, V100, False),
        ({"torch": "2.13.0", "nvidia-cuda-runtime": "13.0.96"}, V100, False),
        ({"torch": "2.11.0+cu128"}, V100, False),
        ({"torch": "2.10.0", "nvidia-cuda-runtime-cu12": "12.8.90"}, V100, True),
        ({"torch": "2.7.1+cu128"}, V100, False),
        ({"torch": "2.8.0+cu128"}, V100, True),
        ({"torch": "2.8.0+cu128"}, card("P100", "6.0"), False),
        ({"torch": "2.13.0+cu126"}, card("P100", "6.0"), True),
        ({"torch": "2.13.0+cu126"}, card("B200", "10.0"), False),
        ({"torch": "2.13.0+cu130"}, A100, True),
        ({"torch": "1.10.0+cu102"}, A100, False),
        ({"torch": "1.13.1", "nvidia-cuda-runtime-cu11": "11.7.99"}, card("H100", "9.0"), False),
    ],
)
def test_a_torch_build_with_no_kernels_for_the_gpu_is_skipped(packages, node, runs):
    skipped = narrow(placed([node], {})[0], Environment(kind="built", key="k", packages=packages)).skipped
    assert skipped is None if runs else f"no kernels for the {node.labels['accelerator']}" in words(skipped)


def test_the_kernel_table_agrees_with_the_installed_torchs_own():
    torch = pytest.importorskip("torch", "2.13")  # older ones have no such table

    for cuda, by_machine in torch.cuda.PYTORCH_RELEASES_CODE_CC.items():
        for gpu in (50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120):
            expected = any(torch.cuda._code_compatible_with_device(gpu, code) for code in by_machine["x86_64"])
            assert has_kernels(torch.__version__, cuda, f"{gpu / 10}") == expected, (cuda, gpu)


def test_a_skip_over_the_build_names_one_that_suits_and_an_installed_build_is_left_to_torch():
    built = Environment(kind="built", key="k", packages={"torch": "2.13.0", "nvidia-cuda-runtime": "13.0.96"})
    assert words(narrow(placed([V100], {})[0], built).skipped).endswith("download.pytorch.org/whl/cu126")
    old_driver = replace(A100, labels=A100.labels | {"driver": "535.104.05"})
    assert "newer NVIDIA driver than 535.104.05; its cu126" in words(narrow(placed([old_driver], {})[0], built).skipped)
    for installed in (replace(built, kind="existing"), replace(built, kept={"torch": "/x"})):
        assert not narrow(placed([V100], {})[0], installed).skipped


@pytest.mark.parametrize(
    ("torch", "skipped"), [("2.4.1", ["fp16", "bf16"]), ("2.5.0", ["bf16"]), ("2.6.0", []), ("2.13.0", [])]
)
def test_mps_cells_are_skipped_where_torch_cannot_autocast(torch, skipped):
    environment = Environment(kind="built", key="k", packages={"torch": torch})
    cells = placements(matrix_of({"precision": ("fp32", "fp16", "bf16")}), [MAC])
    reasons = [narrow(placement, environment, settings).skipped for _, settings, placement in cells]
    assert [words(reason).partition(" on mps needs torch")[0] for reason in reasons if reason] == skipped


BASES = {"python:3.11-slim": Image(id="b", platform=replace(LINUX, pythons=("3.11.9",)))}
WITH_ENGINE = replace(PLAIN, containers=Containers(engine="docker", bases=BASES))


def test_auto_takes_a_container_where_one_can_run_and_says_why_where_not():
    def runtime(node, python="3.11.2", **keys):
        found = placed([node], {}, **{"runtime": "auto", "packages": ("torch",), **keys})[0]
        found = narrow(found, Environment(kind="built", key="k", python=python))
        return worded(found.skipped or found.image or found.note)

    assert runtime(WITH_ENGINE) == "python:3.11-slim"
    assert "`docker pull python:3.10-slim`" in runtime(WITH_ENGINE, "3.10.4")
    assert "no container engine answers (down)" in runtime(replace(PLAIN, containers=Containers(error="down")))
    assert "NVIDIA Container Toolkit" in runtime(replace(A100, containers=WITH_ENGINE.containers))
    assert "mps cells run as processes" in runtime(MAC, runtime="container")
    assert "names no packages" in runtime(WITH_ENGINE, packages=())
    assert runtime(PLAIN, runtime="container").startswith("no container engine answers")


def test_on_a_mac_a_containers_packages_are_resolved_for_linux():
    cpu, mps = placed(
        [replace(MAC, containers=WITH_ENGINE.containers)], {"backend": ("cpu", "mps")}, runtime="container"
    )
    assert (cpu.runtime, cpu.nodes[0].platform) == ("container", BASES["python:3.11-slim"].platform)
    assert (mps.runtime, mps.nodes[0].platform.system) == ("process", "darwin")


def tasks_on(nodes, axes, **keys):
    rest = {
        "command": (),
        "snapshot": Snapshot(digest="", workdir=Path()),
        "environment": Environment(kind="built", key=""),
    }
    found = placements(matrix_of(axes, **keys), nodes)
    return [CellTask(id=cell.label, cell=cell, settings=settings, placement=at, **rest) for cell, settings, at in found]


def play(queue, endings):
    """Each job with those that ran beside it, when jobs end in the order that `endings` picks."""
    running, history = [], []
    while queue.waiting() or running:
        for job in queue.startable(lambda task, node: True):
            running.append(job)
            history.append((job, list(running)))
        queue.finish(running.pop(endings.randrange(len(running))))
    return history


@given(st.integers(1, 4), st.integers(1, 5), st.none() | st.integers(1, 3), st.randoms())
def test_every_cell_runs_once_within_each_nodes_cpus_and_the_job_limit(node_count, seeds, jobs, endings):
    nodes = [replace(PLAIN, name=f"n{number}", cpus=1 + number) for number in range(node_count)]
    tasks = tasks_on(nodes, {"threads": ("1", "2", "8")}, seeds=tuple(range(seeds)))
    history = play(Queue(tasks, nodes, jobs), endings)
    assert sorted(job.order for job, _ in history) == list(range(len(tasks)))
    for job, running in history:
        used = sum(min(other.task.placement.threads, job.node.cpus) for other in running if other.node == job.node)
        assert used <= job.node.cpus and len(running) <= (jobs or len(tasks))
    if node_count == 1:
        assert [job.order for job, _ in history] == list(range(len(tasks)))


@given(st.randoms())
def test_on_unlike_nodes_every_axis_value_meets_every_node_equally(endings):
    nodes = [replace(PLAIN, name=maker, labels={"cpu": maker}) for maker in ("amd", "intel")]
    history = play(Queue(tasks_on(nodes, {"env.A": ("x", "y", "z")}, seeds=(0, 1, 2, 3)), nodes, None), endings)
    assert set(Counter((job.node.name, job.task.cell.axes["env.A"]) for job, _ in history).values()) == {2}


def test_one_seed_spills_over_to_like_nodes_only_when_its_own_is_full():
    nodes = [PLAIN, replace(PLAIN, name="second")]
    for count, expected in ((4, {"plain": 4}), (8, {"plain": 4, "second": 4})):
        queue = Queue(tasks_on(nodes, {"env.A": tuple("abcdefgh"[:count])}), nodes, None)
        assert Counter(job.node.name for job in queue.startable(lambda task, node: True)) == expected


@pytest.mark.parametrize(
    ("name", "family"),
    {
        "GRID V100D-16Q": "V100",
        "Tesla V100S-PCIE-32GB": "V100",
        "NVIDIA A100-SXM4-80GB": "A100",
        "GRID A100D-2-20C": "A100",
        "NVIDIA A10G": "A10G",
        "NVIDIA A10": "A10",
        "NVIDIA H100 80GB HBM3": "H100",
        "NVIDIA L40S": "L40S",
        "Tesla T4": "T4",
        "NVIDIA GeForce RTX 3080": "RTX3080",
        "NVIDIA GeForce GTX 1080 Ti": "GTX1080Ti",
        "NVIDIA RTX A1000 Laptop GPU": "RTXA1000",
        "Quadro RTX 6000": "RTX6000",
        "NVIDIA RTX A6000": "RTXA6000",
        "NVIDIA RTX 6000 Ada Generation": "RTX6000Ada",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTXPRO6000",
        "RTX-PRO-6000": "RTXPRO6000",
        "Quadro P1000": "P1000",
        "NVIDIA TITAN V": "TITANV",
    }.items(),
)
def test_a_cards_family(name, family):
    assert accelerator_family(name) == accelerator_family(family) == family


def test_detection_of_simulated_cards(simulate_gpus):
    def facts(*cards):
        simulate_gpus(*cards)
        node = this_node()
        return node.gpus, *map(node.labels.get, ("accelerator", "compute-capability", "driver"))

    assert "cuda" not in this_node().backends  # the library is there, and no driver
    assert facts(A100_CARD, A100_CARD) == (2, "A100", "8.0", "535.104.05")
    assert facts("lost,0.0", V100_CARD) == (1, "V100", "7.0", "535.104.05")


@pytest.mark.parametrize(("visible", "count"), [("1", 1), ("1,0", 2), ("GPU-1", 1), ("", 0), ("-1", 0), ("0,7,1", 1)])
def test_orch_stays_within_the_visible_gpus(simulate_gpus, visible, count):
    simulate_gpus(A100_CARD, A100_CARD, visible=visible)
    assert this_node().gpus == count


def test_each_family_of_a_simulated_mixed_node_takes_its_own_cells(simulate_gpus):
    simulate_gpus(V100_CARD, A100_CARD, V100_CARD)
    nodes = [replace(this_node(), cpus=8)]
    axes = {"accelerator": ("A100", "V100"), "precision": ("bf16",)}
    assert [bool(found.skipped) for found in placed(nodes, axes)] == [False, True]
    assert {found.nodes[0].labels["accelerator"] for found in placed(nodes, {}, seeds=(0, 1, 2))} == {"A100"}
    assert placed(nodes, {"world_size": ("2",)})[0].nodes[0].labels["accelerator"] == "V100"
    history = play(Queue(tasks_on(nodes, {"accelerator": ("A100", "V100")}, seeds=range(6)), nodes, None), Random(0))
    for job, running in history:
        (gpu,) = job.node.assigned
        assert job.task.cell.axes["accelerator"] == job.node.labels["accelerator"] == accelerator_family(gpu.name)
        assert len({other.node.assigned for other in running}) == len(running)
    assert (len(history), max(len(running) for _, running in history)) == (12, 3)


def test_orch_stays_within_its_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert usable_cpus() == 1


def test_node_start_labels_the_node_and_a_given_label_overrides(simulate_gpus):
    simulate_gpus(V100_CARD)
    node = this_node()
    node = replace(node, labels=node.labels | {"cpu": "Intel(R) Xeon(R) Gold 6248 CPU @ 2.50GHz"})
    labels = node_labels(node, "docker", ["driver=470", "rack=b2"])
    command = ray_command(node, NodeOptions(address="head:6379", cpus=0), labels)
    assert {"--address=head:6379", "--num-cpus=0", "--num-gpus=1"} <= set(command) and "--head" not in command
    assert set(command[-1].removeprefix("--labels=").split(",")) >= {
        *("accelerator=V100", "compute-capability=7.0", "driver=470", "rack=b2", "engine=docker"),
        "cpu=Intel-R-Xeon-R-Gold-6248-CPU-2.50GHz",
    }
    with pytest.raises(InputError, match="NAME=VALUE"):
        node_labels(node, None, ["rack=a,b"])
