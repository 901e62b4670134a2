"""What this machine has, as far as this process may use it."""

import contextlib
import os
import platform
import re
import socket
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.environments.platforms import local_platform
from orchestrator.execution.allowance import usable_cpus, usable_memory
from orchestrator.files import digest
from orchestrator.records.tasks import Gpu, Machine, Node

_CONSUMER_CARD = re.compile(r"\b(RTX|GTX)[ -]?(PRO)?[ -]?(A?\d{3,4})(?:[ -]?(Ti|Ada)\b)?", re.IGNORECASE)
_DATA_CENTRE_CARD = re.compile(r"\b(?:(?:GH|GB|[ABHPV])\d{3}|A10G|L40S|[AKLMPT]\d{1,4})(?!\d)", re.IGNORECASE)
# For a node whose card is known only by a label.
CAPABILITIES = {"K80": "3.7", "P100": "6.0", "V100": "7.0", "T4": "7.5", "A100": "8.0", "A30": "8.0", "H100": "9.0"}


def accelerator_family(name: str) -> str:
    """`GRID V100D-16Q` is a V100, `NVIDIA A100-SXM4-80GB` an A100, and `NVIDIA GeForce RTX 3080` an RTX3080."""
    if name.lower().startswith("apple"):
        return "apple"
    if match := _CONSUMER_CARD.search(name):
        return f"{match[1]}{match[2] or ''}{match[3]}".upper() + (match[4] or "").capitalize()
    if match := _DATA_CENTRE_CARD.search(name):
        return match[0].upper()
    return re.sub(r"^(NVIDIA|Tesla|GeForce| )+|[^A-Za-z0-9]", "", name) or "gpu"


def installed_gpus() -> list[Gpu]:
    """Numbered as nvidia-smi numbers them. One that this process may not use, or that has failed, is left out."""
    import pynvml

    gpus = []
    with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as stack:
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        driver = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):
                card = pynvml.nvmlDeviceGetHandleByIndex(index)
                capability = "{}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(card))
                uuid, name = pynvml.nvmlDeviceGetUUID(card), pynvml.nvmlDeviceGetName(card)
                gpus.append(Gpu(str(index), uuid, name, driver, capability))
    return gpus


def node_gpus() -> list[Gpu]:
    """In a Ray worker: those that its node was started with. Ray changes the variable for each task."""
    import psutil

    return visible_gpus(installed_gpus(), psutil.Process().environ().get("CUDA_VISIBLE_DEVICES"))


def visible_gpus(gpus: list[Gpu], visible: str | None) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves. As for CUDA, the first entry that names no GPU ends the list."""
    if visible is None:
        return gpus
    found = []
    for entry in map(str.strip, visible.split(",")):
        named = [gpu for gpu in gpus if entry == gpu.index or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))]
        named = named or (gpus if entry.startswith("MIG-") else [])
        if not named:
            break
        found.append(named[0])
    return found


def cpu_model() -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            return subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        with open("/proc/cpuinfo") as file:
            if match := re.search(r"^model name\s*:\s*(.+)", file.read(4096), re.MULTILINE):
                return match[1].strip()
    return platform.machine()


def machine_id() -> str:
    """The host's name counts on Linux, where clones share a machine-id, but not on a Mac, where networks change it."""
    marks = [socket.gethostname()]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            listing = subprocess.check_output(["/usr/sbin/ioreg", "-rd1", "-c", "IOPlatformExpertDevice"], text=True)
            marks = re.findall(r'"IOPlatformUUID" = "(.+)"', listing) or marks
        else:
            marks.append(Path("/etc/machine-id").read_text().strip())
    return digest(["orch", *marks])


def this_node(gpus: list[Gpu] | None = None) -> Node:
    """`gpus` are the ones to count, by default the visible ones."""
    if gpus is None:
        gpus = visible_gpus(installed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    system = local_platform()
    labels = {"os": f"{system.system}-{system.machine}", "cpu": cpu_model()}
    backends: tuple[str, ...] = ("cpu",)
    if gpus:
        backends = ("cpu", "cuda")
        labels |= gpu_labels(gpus)
        system = replace(system, driver=gpus[0].driver)
    elif (system.system, system.machine) == ("darwin", "arm64"):
        backends = ("cpu", "mps")
        labels["accelerator"] = "apple"
    cpus, memory, cards = usable_cpus(), usable_memory(), tuple(gpu.name for gpu in gpus)
    return Node(
        name=socket.gethostname(),
        platform=system,
        cpus=cpus,
        gpus=1 if "mps" in backends else len(gpus),
        memory=memory,
        backends=backends,
        cards=tuple(gpus),
        labels=labels,
        machine=Machine(id=machine_id(), cpu=labels["cpu"], cpus=cpus, memory=memory, gpus=cards),
    )


def gpu_labels(gpus: Sequence[Gpu]) -> dict[str, str]:
    return {
        "accelerator": "_".join(sorted({accelerator_family(gpu.name) for gpu in gpus})),
        "driver": gpus[0].driver,
        "compute-capability": min((gpu.capability for gpu in gpus), key=float),
    }
