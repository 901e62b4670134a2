"""The probe's private names of torch: that this torch still has each, and that all of them are in one module."""

import importlib
import inspect
import re

import torch

from orchestrator.probe.inside import private


def source_has(module, name):
    """For an attribute of an object that takes a process group to make."""
    return bool(re.search(rf"\b{name}\b", inspect.getsource(importlib.import_module(module))))


OWNERS = {
    "version_of": lambda name: hasattr(torch.ones(1), name),
    "identity_of": lambda name: hasattr(torch.ones(1), name) and hasattr(torch.ones(1).untyped_storage(), name),
    "schema_of": lambda name: hasattr(torch.ops.aten.mm.default, name),
    "local_part_of": lambda name: hasattr(importlib.import_module("torch.distributed.tensor").DTensor, name),
    "is_flattened": lambda name: source_has("torch.distributed.fsdp._common_utils", name),
}


def taken_away():
    gone = [place for name, place in private.PLACES.items() if not (name.startswith("old_") or hasattr(private, name))]
    gone += [attribute for name, attribute in private.ATTRIBUTES.items() if not OWNERS[name](attribute)]
    gone += [name for name in (*private.RESHAPES, *private.PRODUCTS) if not hasattr(torch.ops.aten, name)]
    gone += [name for name in private.COMPILERS if not importlib.util.find_spec(name)]
    config = importlib.import_module(private.INDUCTOR_CONFIG)
    return gone + ["fallback_random"] * (not hasattr(config, "fallback_random"))


def test_this_torch_has_every_private_name():
    assert not (gone := taken_away()), f"torch {torch.__version__} took away {', '.join(gone)}: mend private.py"


def test_a_name_that_is_gone_is_named(monkeypatch):
    monkeypatch.delattr(torch._C, "_get_tracing_state")
    monkeypatch.setitem(private.PLACES, "modes", "torch.utils._moved:modes")
    assert taken_away() == ["torch:_C._get_tracing_state", "torch.utils._moved:modes"]
