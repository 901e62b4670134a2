"""Applies what the cell's axes ask of torch, and observes what is really in force."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import sys
from typing import Any, Callable

import torch

from .. import private
from ..process.faults import fail

_set_newer_switch: Any = getattr(private.backends, private.SET_PRECISION, None)
_FIRST_MPS_AUTOCAST = {"fp16": (2, 5), "bf16": (2, 6)}


def torch_release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))


def apply(orders: dict[str, Any]) -> None:
    backend, precision = orders.get("backend"), orders.get("precision")
    if backend == "cuda" and not (torch.version.cuda or getattr(torch.version, "hip", None)):
        fail(f"this cell is for cuda, and torch {torch.__version__} was built without CUDA")
    if backend in ("cpu", "cuda"):
        _hide_mps()
    if precision in ("bf16", "fp16") and not hasattr(torch, "autocast") and (precision, backend) != ("fp16", "cuda"):
        fail(f"torch {torch.__version__} can't autocast to {precision} here; that takes torch 1.10")
    if precision in ("fp32", "tf32", "tf32-emulated"):
        set_tf32(precision == "tf32")
    if backend == "mps" and torch_release() < _FIRST_MPS_AUTOCAST.get(precision or "", (0, 0)):
        fail(f"torch {torch.__version__} can't autocast to {precision} on mps; fp16 takes 2.5, and bf16 2.6")
    if orders.get("threads"):
        torch.set_num_threads(orders["threads"])


def set_tf32(allowed: bool) -> None:
    """From torch 2.9 there are two sets of switches, and reading one raises unless the other agrees with it."""
    if _set_newer_switch:
        setattr(private.backends, private.SET_PRECISION, _set_both_switches)
        torch.backends.fp32_precision = torch.backends.cudnn.fp32_precision = "none"
        torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def _set_both_switches(*args: Any) -> None:
    _set_newer_switch(*args)
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    matmul.allow_tf32 = matmul.fp32_precision == "tf32"
    if len(wanted := {each.fp32_precision == "tf32" for each in (cudnn.conv, cudnn.rnn)}) == 1:
        cudnn.allow_tf32 = wanted.pop()


def require_backend(backend: str | None) -> None:
    """Not asked at import, since that starts the driver, after which a script can't fork or choose its GPUs."""
    if backend == "cuda" and not torch.cuda.is_available():
        fail(f"this cell is for cuda, and torch {torch.__version__} finds no working GPU{_why_no_cuda()}")
    if torch.cuda.is_initialized():
        _require_kernels()
    if backend == "mps" and not _ask(lambda: torch.backends.mps.is_available()):
        fail("this cell is for mps, and torch finds no working MPS device")


def _why_no_cuda() -> str:
    """Such as a driver that is too old, which `is_available` keeps to a warning."""
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return f": {str(error).partition('. ')[0].rstrip('.')}"
    return ""


def _require_kernels() -> None:
    """Without them, a crash would look like the script's fault. The driver adapts `compute_` code to newer cards."""
    listed, (major, minor) = torch.cuda.get_arch_list(), torch.cuda.get_device_capability()
    built = [(kind, int(big), int(small)) for kind, big, small in re.findall(r"(sm|compute)_(\d+)(\d)", str(listed))]
    if built and not any(
        (big, small) <= (major, minor) and (big == major or kind == "compute") for kind, big, small in built
    ):
        card = f"{torch.cuda.get_device_name()} (compute capability {major}.{minor})"
        fail(f"torch {torch.__version__} has no kernels for the {card}, only for {' '.join(listed)}")


def _hide_mps() -> None:
    if _ask(lambda: torch.backends.mps.is_built()):
        torch.backends.mps.is_available = lambda: False
        torch.has_mps = False
        for owner in filter(None, [getattr(torch, "mps", None), getattr(torch, "accelerator", None)]):
            owner.is_available = lambda: False
            owner.device_count = lambda: 0
        if hasattr(torch, "accelerator"):
            torch.accelerator.current_accelerator = lambda check_available=False: None


_dispatch_modes = getattr(private, "mode_count", lambda: 0)
_tracing_state = private.tracing_state
_transforms_are_active = getattr(private, "transforms_are_active", lambda: False)


def is_tracing() -> bool:
    """Under jit.trace, vmap or a CUDA graph's capture, what the probe did would become part of the script's work."""
    return bool(_tracing_state() or _transforms_are_active() or (torch.cuda.is_initialized() and is_capturing()))


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and _ask(lambda: torch.cuda.is_current_stream_capturing()))


def is_intercepted() -> bool:
    """Whether a dispatch mode sees every operation, as torch.compile's fake tensors and selective checkpointing do."""
    count = _dispatch_modes()
    return bool(count) and not all(hasattr(private.mode_at(at), "is_orchs") for at in range(count))


def emulates_tf32() -> bool:
    return any(hasattr(private.mode_at(at), "emulates_tf32") for at in range(_dispatch_modes()))


def uses_tf32() -> bool:
    now = flags()
    return bool(now["tf32_matmul"] or now["tf32_cudnn"]) and torch.cuda.get_device_capability()[0] >= 8


def autocast_dtype(device_type: str) -> str | None:
    """The dtype that autocast gives here and now, or None where it is off."""
    if hasattr(torch, "get_autocast_dtype"):
        enabled = _ask(lambda: torch.is_autocast_enabled(device_type))
        return dtype_name(torch.get_autocast_dtype(device_type)) if enabled else None
    if device_type == "cpu":
        return dtype_name(torch.get_autocast_cpu_dtype()) if _ask(lambda: torch.is_autocast_cpu_enabled()) else None
    if not torch.is_autocast_enabled():
        return None
    return dtype_name(_ask(lambda: torch.get_autocast_gpu_dtype()) or torch.float16)


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def versions() -> dict[str, Any]:
    numpy = getattr(sys.modules.get("numpy"), "__version__", None)
    return {"python": platform.python_version(), "torch": str(torch.__version__), **({"numpy": numpy} if numpy else {})}


def flags() -> dict[str, Any]:
    """What a script can change while it runs."""
    return {
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "tf32_matmul": _allows_tf32(torch.backends.cuda.matmul, torch.backends.cuda.matmul),
        "tf32_cudnn": _allows_tf32(torch.backends.cudnn, getattr(torch.backends.cudnn, "conv", None)),
        "cudnn_benchmark": bool(torch.backends.cudnn.benchmark),
    }


def hardware() -> dict[str, Any]:
    found = {"machine": platform.machine(), "cpu_features": _ask(lambda: torch.backends.cpu.get_cpu_capability())}
    if found["cpu_features"] is None:
        lines = torch.__config__.show().splitlines()
        found["cpu_features"] = next((line.split(": ")[-1] for line in lines if "CPU capability" in line), None)
    if torch.cuda.is_initialized():
        found["gpu"] = torch.cuda.get_device_name()
        found["compute_capability"] = "{}.{}".format(*torch.cuda.get_device_capability())
        found["cuda"], found["cudnn"] = torch.version.cuda, torch.backends.cudnn.version()
    return found


def other_card() -> str | None:
    """The one in use, if the script has set CUDA_VISIBLE_DEVICES to a card that the cell wasn't given."""
    given = os.environ.get("ORCH_PROBE_GPUS", "")
    if not (given and torch.cuda.is_initialized()) or (chosen := os.environ.get("CUDA_VISIBLE_DEVICES", "")) == given:
        return None
    uuid = _ask(lambda: torch.cuda.get_device_properties(torch.cuda.current_device()).uuid)
    is_given = str(uuid) in given if uuid and "GPU-" in given else set(chosen.split(",")) <= set(given.split(","))
    return None if is_given else f"{torch.cuda.get_device_name()} (CUDA_VISIBLE_DEVICES={chosen})"


def _allows_tf32(old_owner: Any, new_owner: Any) -> bool:
    """From torch 2.9, reading `allow_tf32` raises once a script has used `fp32_precision`."""
    precision = _ask(lambda: new_owner.fp32_precision)
    return bool(old_owner.allow_tf32) if precision is None else precision == "tf32"


def _ask(question: Callable[[], Any]) -> Any:
    """None where this torch has no such thing."""
    with contextlib.suppress(AttributeError, AssertionError, RuntimeError):
        return question()
    return None
