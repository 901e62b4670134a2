"""Real FSDP, DTensors and ShardedGradScaler, on two ranks of the CPU with gloo."""

import importlib.util

import pytest

from orchestrator.analysis.differences.mismatches import replica_disagreement
from orchestrator.store.traces import read_trace
from tests.probe.bench import curve, events, printed, warnings_of

TWO_RANKS = """
import copy, os, sys, torch
from torch import distributed, func, nn

kind, child = sys.argv[1], os.fork()
os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(int(not child)), LOCAL_RANK=str(int(not child)), WORLD_SIZE="2")
distributed.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=int(not child), world_size=2)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 6), nn.Tanh(), nn.Linear(6, 1))
whole, x, y = copy.deepcopy(model), torch.randn(16, 6), torch.randn(16, 1)

def loss_of(forward):
    return (forward(x) - y).pow(2).mean()

# What one process computes, by no means that the probe watches.
weights = {name: value.detach() for name, value in whole.named_parameters()}
for _ in range(6 * bool(child)):
    gradients, loss = func.grad_and_value(lambda at: loss_of(lambda x: func.functional_call(whole, at, x)))(weights)
    print("loss", loss.item(), "\\ngrad_norm", torch.cat([one.ravel() for one in gradients.values()]).norm().item())
    weights = {name: value - 0.1 * gradients[name] for name, value in weights.items()}
{}
distributed.barrier()
sys.exit(os.waitpid(child, 0)[1] and 1) if child else os._exit(0)
"""
TORCH = """
from torch.distributed import device_mesh, fsdp
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler
from torch.distributed.tensor import parallel

if kind == "fully_shard":
    fsdp.fully_shard(model, mesh=device_mesh.init_device_mesh("cpu", (2,)))
elif kind == "tensor-parallel":
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, device_mesh.init_device_mesh("cpu", (2,)), plan)
else:
    strategy = fsdp.ShardingStrategy["NO_SHARD" if kind == "unsharded" else "FULL_SHARD"]
    options = {"device_id": torch.device("cpu"), "use_orig_params": kind != "flat", "sharding_strategy": strategy}
    model = fsdp.FullyShardedDataParallel(model, **options)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
scaler = ShardedGradScaler("cpu", enabled=kind == "scaled")
for _ in range(6):
    optimizer.zero_grad()
    for is_last in (False, True):
        if kind == "fully_shard":
            model.set_requires_gradient_sync(is_last)
        scaler.scale(loss_of(model) / 2).backward()
    scaler.step(optimizer)
    scaler.update()
"""
DEEPSPEED = """
os.environ["DS_ACCELERATOR"] = "cpu"
import deepspeed

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # which would be compiled first
deepspeed.get_accelerator().is_fp16_supported = lambda: True  # slow on most CPUs, but it works
groups = [{"params": [one for one in model.parameters() if one.dim() == dim]} for dim in (1, 2)]
config = {"train_micro_batch_size_per_gpu": 16, "gradient_accumulation_steps": 2, "zero_allow_untested_optimizer": True}
config |= {"fp16": {"enabled": True, "initial_scale_power": 8}, "zero_optimization": {"stage": int(kind)}}
config["gradient_clipping"] = 0
engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(groups, 0.1), config=config)[0]
for _ in range(12):
    engine.backward(loss_of(lambda x: engine(x.half()).float()))
    engine.step()
"""


def check(stored, tolerance):
    expected = printed(stored)
    assert curve(stored) == pytest.approx(expected, rel=tolerance)
    for rank in (0, 1):
        assert curve(stored, "grad_norm", rank) == pytest.approx(printed(stored, "grad_norm"), rel=tolerance)
    assert events(stored, "symptom") == warnings_of(stored) == []
    assert replica_disagreement([read_trace(stored.folder, rank) for rank in (0, 1)]) is None


@pytest.mark.parametrize("kind", ["flat", "original", "unsharded", "scaled", "fully_shard", "tensor-parallel"])
def test_a_sharded_model_gives_the_loss_and_the_norm_of_a_whole_one(bench, kind):
    stored = bench.run(bench.script(TWO_RANKS.replace("{}", TORCH)), kind)
    check(stored, 1e-5)
    (stored.folder / "trace.rank1.jsonl").unlink()
    assert set(read_trace(stored.folder).curves) & {"loss", "grad_norm", "grad_norm_share"} == {"loss"}


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs `pip install deepspeed`")
@pytest.mark.parametrize("stage", ["1", "2"])
def test_deepspeeds_loss_is_unscaled_and_its_groups_make_one_step(bench, stage):
    check(bench.run(bench.script(TWO_RANKS.replace("{}", DEEPSPEED)), stage), 1e-2)
