"""How far apart rounding alone can put two tensors. All distances are relative."""

import math

from orchestrator.analysis.differences.tensors.pairs import Pair

FLOAT32 = 2.0**-23
_EPSILONS = {"float64": 2.0**-52, "complex128": 2.0**-52, "float16": 2.0**-10, "tf32": 2.0**-10, "bfloat16": 2.0**-7}

# Beyond this distance between outputs, two runs are different runs, and a jump in a value proves nothing.
DRIFTED = 0.03
# Beyond this, even a missing gradient or another shape may follow from the drift.
UNRELATED = 0.3
# Beyond this, a choice made from the model's output (a sampled action, a decoded token) may well have flipped.
CHOICES_FLIP = 1e-4


def epsilon(dtype: str) -> float:
    if dtype.startswith("float8"):
        return 2.0**-3
    return _EPSILONS.get(dtype, FLOAT32 if "float" in dtype or "complex" in dtype else 0.0)


def epsilon_of(pair: Pair) -> float:
    return max((epsilon(tensor.dtype) for tensor in pair.tensors if tensor), default=0.0)


def floor(eps: float) -> float:
    """Far above epsilon: 1e-4 for float32, 0.03 for float16 and TF32, 0.09 for bfloat16."""
    return max(min(1000 * eps, math.sqrt(eps)), 1e-11)


def jump(before: float) -> float:
    """More than a distance of `before` grows to in one layer or one step."""
    return min(30 * before, max(0.5, 8 * before))


def non_smooth(noise: float, exposure: float) -> float:
    """More than ReLUs, maxima and the like give when rounding flips the sign or order of some inputs.

    One of N units flips with a chance of about N * noise, and then moves a gradient by about N ** -0.5. Whatever N is,
    the squared distance thus averages about `noise`, and the chance of ever passing x is below exposure / x ** 2, with
    `exposure` the sum of the noise over the steps so far.
    """
    return max(5 * math.sqrt(noise), min(0.4, 20 * math.sqrt(exposure)))


def cancellation(noise: float) -> float:
    """The part of its neighbours' size that rounding may leave in a sum whose true value is zero."""
    return min(100 * noise, 0.2)


def adaptive(gradient_distance: float, near_zero_share: float) -> float:
    """More than Adam and its kind make of rounding. They scale each value up to a full step, so a value whose gradient
    is mere noise, as for a bias before BatchNorm or an attention key's bias, may step either way."""
    return max(10 * math.sqrt(gradient_distance), 4 * math.sqrt(near_zero_share)) if gradient_distance else 0.0
