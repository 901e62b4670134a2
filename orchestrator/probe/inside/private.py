"""Every private name of torch that the probe uses. Any release may take one away, and a test then says which.

`private.version_of(tensor)` reads one of the `ATTRIBUTES`, and takes a default as `getattr` does. `private.flatten` is
what its entry in `PLACES` names, or an AttributeError. Neither imports torch before it is asked for.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

DYNAMO, DYNAMO_FRAMES, INDUCTOR_CONFIG = "torch._dynamo", "torch._dynamo.eval_frame", "torch._inductor.config"
COMPILERS = (DYNAMO, "torch._inductor", "torch._functorch")
# Under which three wrappers keep their module:
COMPILED_CHILD, SHARDED_CHILD, CHECKPOINTED_CHILD = "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"
SET_PRECISION = "_set_fp32_precision_setter"  # behind every `fp32_precision`, from torch 2.9
REHEARSALS = ("_prepare_forward_infra", "_prepare_backward_infra")  # of a pipeline's stage
SHARD_SAVER, SAVE_SHARDS = "torch.distributed.checkpoint.state_dict_saver", "_save_state_dict"
NEXT_INDEX = "_next_index"  # of a loader's iterator
LOAD_OWN_STATE, OLD_SCHEDULER = "_load_from_state_dict", "_LRScheduler"

PLACES = {
    "tracing_state": "torch:_C._get_tracing_state",
    "transforms_are_active": "torch:_C._are_functorch_transforms_active",
    "set_deterministic": "torch:_C._set_deterministic_algorithms",
    "backends": "torch:_C",
    "flatten": "torch:_utils._flatten_dense_tensors",
    "each_norm": "torch:_foreach_norm",
    "sparse_values": "torch:Tensor._values",
    "functions": "torch:_VF",
    "register_builtin": "torch.jit._builtins:_register_builtin",
    "device_factories": "torch.utils._device:_device_constructors",
    "BatchNorm": "torch.nn.modules.batchnorm:_BatchNorm",
    "mode_count": "torch:_C._len_torch_dispatch_stack",
    "mode_at": "torch:_C._get_dispatch_stack_at",
    "DispatchMode": "torch.utils._python_dispatch:TorchDispatchMode",
    "modes": "torch.utils._python_dispatch:_get_current_dispatch_mode_stack",
    "push_mode": "torch.utils._python_dispatch:_push_mode",
    "pop_mode": "torch.utils._python_dispatch:_pop_mode",
    "LoaderIterator": "torch.utils.data.dataloader:_BaseDataLoaderIter",
    "MapFetcher": "torch.utils.data._utils.fetch:_MapDatasetFetcher",
    "StreamFetcher": "torch.utils.data._utils.fetch:_IterableDatasetFetcher",
    "StageBase": "torch.distributed.pipelining.stage:_PipelineStageBase",
    "decompositions": "torch._decomp:decomposition_table",
    "is_wrapped": "torch:_C._functorch.is_functorch_wrapped_tensor",
    "running_node": "torch:_C._current_autograd_node",
    "next_node_number": "torch:_C._autograd._get_sequence_nr",
    "graph_break": f"{DYNAMO}:graph_break",
    "compile_counters": f"{DYNAMO}.utils:counters",
    "DynamoContext": f"{DYNAMO_FRAMES}:_TorchDynamoContext",
    "CompilingContext": f"{DYNAMO_FRAMES}:OptimizeContext",
    "skip_code": f"{DYNAMO_FRAMES}:skip_code",
    # Asked only of a torch that is too old for the public name:
    "old_is_compiling": "torch:_utils.is_compiling",
    "old_storage": "torch:Tensor._storage",
}
ATTRIBUTES = {
    "version_of": "_version",
    "base_of": "_base",
    "children_of": "_modules",
    "parameters_of": "_parameters",
    "buffers_of": "_buffers",
    "scale_of": "_scale",
    "identity_of": "_cdata",  # of a tensor or a storage, whichever Python object stands for it
    "schema_of": "_schema",
    "number_of": "_sequence_nr",  # of an autograd node
    "local_part_of": "_local_tensor",
    "is_flattened": "_fsdp_flattened",
    "handle_of": "_handle",  # of FSDP1's wrapper, and the next six of its flat parameter
    "owners_in": "_param_infos",
    "tied_in": "_shared_param_infos",
    "shapes_in": "_shapes",
    "stretches_in": "_shard_param_infos",
    "originals_in": "_params",
    "local_shard_of": "_local_shard",
    "trains": "_has_backward",  # of a pipeline's schedule
    "fragment_of": "_hp_mapping",  # DeepSpeed's, on a parameter
}
CAST = "_to_copy"
RESHAPES = ("_unsafe_view", "_reshape_alias")
PRODUCTS = {  # operators, and which of their arguments they multiply
    "_convolution": (0, 1),
    "_addmm_activation": (1, 2),
    "_scaled_dot_product_flash_attention_for_cpu": (0, 1, 2),
    "_scaled_dot_product_flash_attention_for_cpu_backward": (0, 1, 2, 3),
    "_native_multi_head_attention": (0, 1, 2, 5, 7),
    "_transformer_encoder_layer_fwd": (3, 5, 14, 16),
}


def break_graph() -> None:
    """The compiler traces this, and in torch 2.0 can't see past a module's `__getattr__`."""
    import torch

    torch._dynamo.graph_break()


def _reader(attribute: str) -> Any:
    return lambda value, *default: getattr(value, attribute, *default)


globals().update({name: _reader(attribute) for name, attribute in ATTRIBUTES.items()})


def __getattr__(name: str) -> Any:
    if name not in PLACES:
        raise AttributeError(name)
    module, _, path = PLACES[name].partition(":")
    try:
        found = sys.modules.get(module) or __import__(module, fromlist=["*"])
    except ImportError as error:
        raise AttributeError(f"this torch has no {module}") from error
    for part in path.split("."):
        found = getattr(found, part)
    return found
