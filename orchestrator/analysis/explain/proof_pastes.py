"""The Python that makes a proven change in the user's own script."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

DETERMINISTIC = "torch.use_deterministic_algorithms(True, warn_only=True)"
TF32_OFF = "torch.backends.cuda.matmul.allow_tf32 = False\ntorch.backends.cudnn.allow_tf32 = False"
_KEEP = """def keep_in_float32(module):
    forward = module.forward

    def widen(value):
        return value.float() if torch.is_tensor(value) and value.is_floating_point() else value

    def in_float32(*args, **kwargs):
        with torch.autocast("{device}", enabled=False):
            return forward(*map(widen, args), **{{key: widen(value) for key, value in kwargs.items()}})

    module.forward = in_float32

"""


@dataclass(frozen=True, kw_only=True)
class ModuleSeen:
    name: str
    module_class: str
    parent: str | None  # the module that called it
    model_class: str  # of the outermost one
    path: str  # within that


def for_line(code: str, device: str, widened: bool) -> str | None:
    """None for a part of a longer statement."""
    try:
        ast.parse(code)
    except SyntaxError:
        return None
    advice = "  # and add .float() to each half-precision tensor below" * widened
    return None if code.endswith(",") else f'with torch.autocast("{device}", enabled=False):{advice}\n    {code}'


def for_modules(modules: Sequence[ModuleSeen], device: str) -> str:
    calls = [
        f"keep_in_float32(model{f'.get_submodule({one.path!r})' if one.path else ''})  # model: the {one.model_class}"
        for one in modules
    ]
    return "\n".join([_KEEP.format(device=device), *calls])
