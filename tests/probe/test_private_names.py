"""The probe's private names of torch: that this torch still has each, and that all of them are in one module."""

import ast
import importlib
import inspect
import re

import pytest
import torch

from orchestrator.probe.inside import private
from tests.support import ROOT

INSIDE = ROOT / "orchestrator/probe/inside"
PYTHONS = {"_getframe", "_exit", "_make", "_bootstrap", "_get_code_from_file", "_inst", "_frozen_importlib"}
OTHERS = {
    *PYTHONS,
    "_current_frames",
    "_collections_abc",
    "_rand",
    "_loss",
    "_like",
    "_keys",
    "_size",
    "_transpose",
}  # NumPy's, and ends of names
PRIVATE = re.compile(r"_(?!orch)[a-zA-Z]\w*")


def source_has(module, name):
    """For an attribute of an object that takes a process group to make."""
    return bool(re.search(rf"\b{name}\b", inspect.getsource(importlib.import_module(module))))


FSDP, find_spec = "torch.distributed.fsdp", importlib.util.find_spec
OF_A_FLAT_PARAMETER = ("owners_in", "tied_in", "shapes_in", "stretches_in", "originals_in", "local_shard_of")
OWNERS = {
    **dict.fromkeys(("version_of", "base_of"), lambda name: hasattr(torch.ones(1), name)),
    **dict.fromkeys(("children_of", "parameters_of", "buffers_of"), lambda name: name in vars(torch.nn.Module())),
    "scale_of": lambda name: hasattr(torch.amp.GradScaler("cpu"), name),
    "identity_of": lambda name: hasattr(torch.ones(1), name) and hasattr(torch.ones(1).untyped_storage(), name),
    "number_of": lambda name: hasattr(torch.ones(1, requires_grad=True).exp().grad_fn, name),
    "schema_of": lambda name: hasattr(torch.ops.aten.mm.default, name),
    "local_part_of": lambda name: hasattr(importlib.import_module("torch.distributed.tensor").DTensor, name),
    **dict.fromkeys(("is_flattened", "handle_of"), lambda name: source_has(f"{FSDP}._common_utils", name)),
    **dict.fromkeys(OF_A_FLAT_PARAMETER, lambda name: source_has(f"{FSDP}._flat_param", name)),
    "trains": lambda name: source_has("torch.distributed.pipelining.schedules", name),
    "fragment_of": lambda name: not find_spec("deepspeed") or source_has("deepspeed.utils.tensor_fragment", name),
}


def taken_away():
    gone = [place for name, place in private.PLACES.items() if not (name.startswith("old_") or hasattr(private, name))]
    gone += [attribute for name, attribute in private.ATTRIBUTES.items() if not OWNERS[name](attribute)]
    gone += [name for name in (*private.RESHAPES, *private.PRODUCTS, private.CAST) if not hasattr(torch.ops.aten, name)]
    gone += [name for name in private.COMPILERS if not importlib.util.find_spec(name)]
    owners = {
        "fallback_random": importlib.import_module(private.INDUCTOR_CONFIG),
        private.LOAD_OWN_STATE: torch.nn.Module,
        private.NEXT_INDEX: private.LoaderIterator,
        private.SET_PRECISION: private.backends,
        private.SAVE_SHARDS: importlib.import_module(private.SHARD_SAVER),
        **dict.fromkeys(private.REHEARSALS, private.StageBase),
        private.COMPILED_CHILD: torch.compile(torch.nn.Identity(), backend="eager"),
    }
    gone += [name for name, owner in owners.items() if not hasattr(owner, name)]
    is_there = source_has("torch.distributed.fsdp._common_utils", private.SHARDED_CHILD)
    return gone + [private.SHARDED_CHILD] * (not is_there)


def test_this_torch_has_every_private_name():
    assert not (gone := taken_away()), f"torch {torch.__version__} took away {', '.join(gone)}: fix private.py"


def test_a_name_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(torch._C, "_get_tracing_state")
    monkeypatch.setitem(private.PLACES, "modes", "torch.utils._moved:modes")
    assert taken_away() == ["torch:_C._get_tracing_state", "torch.utils._moved:modes"]


def names_in(node):
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "super()"):
        return [node.attr]
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch(r"[\w.:]+", node.value):
        return [] if node.value.startswith("_orch") else re.split("[.:]", node.value)
    if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
        return re.findall(r"\w+", ast.unparse(node))
    return []


def private_uses(sources):
    """Whatever is private and not the probe's own. A name that a tensor or a module has too is taken for torch's."""
    nodes = [(path, node) for path, source in sources.items() for node in ast.walk(ast.parse(source))]
    own = {node.name for _, node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for _, node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"}
    own |= {node.id for _, node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    allowed = OTHERS | own - {*dir(torch.Tensor), *dir(torch.nn.Module()), *dir(torch), *private.ATTRIBUTES.values()}
    found = ((path, node, name) for path, node in nodes for name in names_in(node))
    return [
        f"{path}:{node.lineno} {name}" for path, node, name in found if PRIVATE.fullmatch(name) and name not in allowed
    ]


def test_no_other_module_uses_one():
    paths = [path for path in INSIDE.rglob("*.py") if path.name != "private.py" and path.parent.name != "overlay"]
    assert private_uses({path.relative_to(INSIDE): path.read_text() for path in paths}) == []


@pytest.mark.parametrize(
    "line",
    [
        "torch._C.new_thing()",
        "self._version = tensor._version",
        "getattr(module, '_brand_new', None)",
        "from torch.utils import _pytree",
        "import torch._refs.nn",
        "after_import('torch._export.utils', print)",
    ],
)
def test_each_way_to_use_one_is_seen(line):
    assert private_uses({"new.py": line})
