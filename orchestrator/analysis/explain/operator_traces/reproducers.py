"""A script that runs a few operators on saved inputs, and needs only torch."""

from collections.abc import Mapping
from typing import Any, Literal

from orchestrator.analysis.explain.operator_traces.reading import OperatorTrace
from orchestrator.analysis.explain.replaying import Reproducer

Against = Literal["float64", "itself", "other"]

_SCRIPT = '''"""{purpose}

It needs only torch. The .safetensors files beside it hold some of the training run's data.
"""

import json
import sys
from pathlib import Path

import torch

DEVICE = "{device}"
TYPES = dict(F64="float64", F32="float32", F16="float16", BF16="bfloat16", BOOL="bool")
TYPES.update(I64="int64", I32="int32", I16="int16", I8="int8", U8="uint8")


def compute(x, narrow, single):
    cast = {{torch.float32: single, {narrow}: narrow}}
    x = {{name: t.to(DEVICE, cast.get(t.dtype, t.dtype), copy=True) for name, t in x.items()}}
{calls}


def load(name):
    raw = Path(__file__).with_name(name + ".safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    tensors = {{}}
    for key, entry in json.loads(raw[8:start]).items():
        if key != "__metadata__":
            data = bytearray(raw[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]])
            tensors[key] = torch.frombuffer(data, dtype=getattr(torch, TYPES[entry["dtype"]])).view(entry["shape"])
    return tensors


inputs, narrow = load("inputs"), {narrow}
if not torch.cuda.is_available() and DEVICE == "cuda" or DEVICE == "mps" and not torch.backends.mps.is_available():
    DEVICE = "cpu"
print("torch", torch.__version__, "on", DEVICE)
{check}'''
_COMPARE = """got, wanted = got.cpu().double().flatten(), wanted.cpu().double().flatten()
finite = got.isfinite() & wanted.isfinite()
distance = ((got - wanted)[finite].norm() / wanted[finite].norm().clamp(min=1e-300)).item()
print("here:", got[:8].tolist())
print("{reference}:", wanted[:8].tolist())
print("relative distance: %.3g" % distance)
print("not finite: %d here, against %d" % ((~got.isfinite()).sum(), (~wanted.isfinite()).sum()))
sys.exit(int(distance > {tolerance:.1g} or not torch.equal(got.isfinite(), wanted.isfinite())))
"""
_CHECKS = {
    "float64": """got = compute(inputs, torch.float32 if "--float32" in sys.argv else narrow, torch.float32)
DEVICE = "cpu"
wanted = compute(inputs, torch.float64, torch.float64)
"""
    + _COMPARE,
    "other": 'got, wanted = compute(inputs, narrow, torch.float32), load("result")["result"]\n' + _COMPARE,
    "itself": """torch.use_deterministic_algorithms("--deterministic" in sys.argv)
results = [compute(inputs, narrow, torch.float32) for _ in range(200)]
others = sum(not torch.equal(result, results[0]) for result in results)
print(others, "of", len(results), "runs differ from the first, on", torch.get_num_threads(), "threads")
sys.exit(int(others > 0))
""",
}
_PURPOSES = {
    "float64": "Exits with 1 if these operators are far from their result in float64. --float32 runs them in float32.",
    "other": "Exits with 1 if this operator gives another result than it did on the first side.",
    "itself": "Exits with 1 if this operator doesn't repeat itself. --deterministic asks torch for a kernel that does.",
}
_FLAGS = {"float64": "--float32", "itself": "--deterministic"}


def reproducer_of(
    trace: OperatorTrace, excerpt: Mapping[str, Any], against: Against, files: Mapping[str, bytes], apart: float
) -> Reproducer:
    """`apart` is the measured distance. Where the script holds the fault, the first side gets it switched off."""
    calls, last = [], None
    for call in excerpt["code"]:
        operator = None if call["operator"] is None else trace.operators[call["operator"]]
        if operator and operator.site and operator.line != last:
            line, last = operator.site.stack[0], operator.line
            origin = f"{'backward pass of ' * (operator.phase == 'backward')}{line.file}:{line.line}: {line.code}"
            calls.append(f"# {' '.join(origin.split())}")
        calls.append(call["code"])
    reference = "in float64" if against == "float64" else "the first side"
    script = _SCRIPT.format(
        purpose=_PURPOSES[against],
        device=excerpt["device"],
        narrow=excerpt["narrow"] or "torch.bfloat16",
        calls="\n".join(f"    {call}" for call in calls),
        check=_CHECKS[against].format(reference=reference, tolerance=min(apart / 4, 0.05)),
    )
    holds_fault = against == "itself" or (against == "float64" and excerpt["narrow"])
    return Reproducer(script, files, first_arguments=(_FLAGS[against],) if holds_fault else ())
