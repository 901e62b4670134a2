"""Makes a program compute in float64, whichever types it asks for."""

import os
import sys
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

NARROW = (torch.float32, torch.bfloat16, torch.float16)
CASTS = {torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half}
BACKWARD = {torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad}
DRAWS = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "random_", "multinomial"),
    *("normal", "normal_", "uniform_", "kaiming_uniform_", "bernoulli", "bernoulli_"),
    *("dropout", "scaled_dot_product_attention"),
}
TORCH = os.path.dirname(torch.__file__) + os.sep


def _wide(value: Any) -> Any:
    return torch.float64 if isinstance(value, torch.dtype) and value in NARROW else value


class Float64(TorchFunctionMode):
    """Autocast leaves float64 alone, so it needs no handling.

    With `pin_draws`, a global random call depends only on the function that makes it, and on how many that
    has made. A mutant that merely advances the generator then changes nothing.
    """

    def __init__(self, pin_draws: bool) -> None:
        super().__init__()
        self.pin_draws = pin_draws
        self.draws: Counter[str] = Counter()

    def start(self) -> None:
        """For the rest of the process."""
        from_numpy = torch.from_numpy
        torch.set_default_dtype(torch.float64)
        torch.set_default_dtype = lambda dtype: None
        torch.from_numpy = lambda array: torch.as_tensor(from_numpy(array))  # no mode sees from_numpy itself
        self.__enter__()

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = {name: _wide(value) for name, value in (kwargs or {}).items()}
        if func in CASTS:
            return args[0].double()
        if func in BACKWARD:
            with self:  # gradient checkpointing runs the model's code again in there
                return redispatch_function(func, types, args, kwargs)
        if self.pin_draws and getattr(func, "__name__", "") in DRAWS:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self._seed_of(func))
                result = func(*map(_wide, args), **kwargs)
        else:
            result = func(*map(_wide, args), **kwargs)
        return result.double() if isinstance(result, torch.Tensor) and result.dtype in NARROW else result

    def _seed_of(self, func: Callable) -> int:
        frame = sys._getframe(2)
        while frame.f_code.co_filename.startswith(TORCH):
            frame = frame.f_back
        place = f"{frame.f_code.co_qualname} {func.__name__}"
        self.draws[place] += 1
        return zlib.crc32(f"{place} {self.draws[place]}".encode())
