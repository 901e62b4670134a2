"""A small model, trained on any number of gloo ranks in the way that the first word names. Further words are faults.

Its sizes are odd, so the last shards are short. With several ranks and no fault, it computes what one rank does.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed import fsdp, pipelining, tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel

kind, *words = (word for word in sys.argv[1:] if not word.startswith("--local_rank"))
rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", os.environ.get("MEETING"), rank=rank, world_size=ranks)
ROWS, STEPS = 12, 56 if "long" in words else 12 if "resumes" in words else 4


def has(fault):
    return fault in words and ranks > 1


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(7), nn.Linear(7, 12), nn.Linear(12, 7)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(self.norm(x))))


torch.manual_seed(rank + ranks if "reseeded" in words else 0)
model = nn.Sequential(nn.Linear(5, 7), Block(), Block(), nn.Linear(7, 3))
if "tied" in words:
    model[2].up.weight = model[1].up.weight
data = torch.Generator().manual_seed(1)
inputs, targets = torch.randn(STEPS + 1, ROWS, 5, generator=data), torch.randn(STEPS + 1, ROWS, 3, generator=data)
cut = {"tp": ranks, "pipeline": ranks, "2d": min(ranks, 2)}.get(kind, 1)  # how many ranks share a batch
mesh = init_device_mesh("cpu", (ranks // cut, cut), mesh_dim_names=("dp", "tp"))
replicas, replica = ranks // cut, rank // cut
schedule = engine = None

if kind in ("tp", "2d"):
    for block in model[1:3]:
        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        if "sequence" in words:  # the norm's gradient is then a sum that is still to be taken
            rows, whole = tensor.Shard(0), tensor.Replicate()
            parallel.parallelize_module(block.norm, mesh["tp"], parallel.SequenceParallel(sequence_dim=0))
            scatter = parallel.PrepareModuleInput(input_layouts=whole, desired_input_layouts=rows)
            block.norm = parallel.parallelize_module(nn.Sequential(block.norm), mesh["tp"], scatter)
            plan["up"] = parallel.ColwiseParallel(input_layouts=rows)
        parallel.parallelize_module(block, mesh["tp"], plan)
if kind in ("fsdp2", "2d", "hsdp"):
    over = (
        init_device_mesh("cpu", (max(ranks // 2, 1), min(ranks, 2)), mesh_dim_names=("copies", "dp"))
        if kind == "hsdp"
        else mesh["dp"]
    )
    policy = fsdp.MixedPrecisionPolicy(param_dtype=torch.bfloat16 if "bf16" in words else None)
    if "called-first" in words:
        with torch.no_grad():
            model(inputs[-1])
    for module in (*model[1:3], model) if "tied" not in words else [model]:
        fsdp.fully_shard(
            module, mesh=over, mp_policy=policy, ignored_params={model[3].bias} if has("left-out") else None
        )
    if "drawn-in-shards" in words:
        torch.manual_seed(5 + rank * (not has("equal-seeds")))
        nn.init.normal_(model[1].up.weight, std=0.3)
elif kind in ("fsdp1", "fsdp1-flat"):
    policy = fsdp.wrap.ModuleWrapPolicy([] if "tied" in words else [Block])
    options = {"device_id": torch.device("cpu"), "use_orig_params": kind == "fsdp1", "auto_wrap_policy": policy}
    model = fsdp.FullyShardedDataParallel(model, **options)
elif kind == "pipeline" and ranks > 1:
    model = model[2 * rank : 2 * rank + 2]
    model = nn.Sequential(*model) if "renumbered" in words else model
    stage = pipelining.PipelineStage(model, rank, ranks, torch.device("cpu"))
    schedule = pipelining.Schedule1F1B(stage, 2, nn.functional.mse_loss, scale_grads=not has("unscaled"))

rate = 0.01 * (1.5 if has("own-rate") and rank == 1 else 1)
optimizer = torch.optim.AdamW(model.parameters(), rate, foreach=False)
if kind.startswith("zero"):
    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_RANK=str(rank))
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # which would be compiled first
    groups = [{"params": [each for each in model.parameters() if each.dim() == dim]} for dim in (1, 2)]
    config = {"train_micro_batch_size_per_gpu": ROWS // ranks, "zero_allow_untested_optimizer": True}
    config |= {"zero_optimization": {"stage": int(kind[-1]), "reduce_bucket_size": 1000}, "gradient_clipping": 0.5}
    config |= {"bf16": {"enabled": "bf16" in words}}
    model = engine = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, rate), config=config)[0]


def batch(step):
    sizes = [ROWS // replicas] * replicas
    if has("uneven"):
        sizes[0], sizes[-1] = sizes[0] + 1, sizes[-1] - 1
    own = 0 if has("same-rows") else replica
    x, y = inputs[step].split(sizes)[own], targets[step].split(sizes)[own]
    x = x.flip(0) if has("own-batch") and rank % cut else x
    return (x.bfloat16(), y) if engine and "bf16" in words else (x, y)


def local(gradient):
    return gradient.to_local() if isinstance(gradient, tensor.DTensor) else gradient


def clip(most):
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    if has("clip-by-shard"):
        total = torch.stack([local(each).norm() for each in gradients]).norm()
    elif kind.startswith("fsdp1"):
        model.clip_grad_norm_(most)
        return
    else:
        total = torch.stack(
            [(each.full_tensor() if each is not local(each) else each).norm() for each in gradients]
        ).norm()
        if schedule:
            dist.all_reduce(total.square_())
            total.sqrt_()
    for gradient in gradients:
        local(gradient).mul_((most / (total + 1e-6)).clamp(max=1))


def state():
    from torch.distributed.checkpoint.state_dict import get_state_dict

    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments}


first = 0
if "load" in words:
    from torch.distributed.checkpoint.state_dict import set_state_dict

    saved = {**state(), "step": 0}
    if "forgets" in words:
        del saved["optimizer"]
    checkpoint.load(saved, checkpoint_id="last")
    if "forgets" in words:
        model.load_state_dict(saved["model"])
    else:
        set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    if "drops-one" in words:
        del optimizer.state[next(iter(optimizer.state))]
    first = saved["step"]

for step in range(first, STEPS):
    x, y = batch(step)
    if step == 2 and rank == 1:
        if has("hangs"):
            time.sleep(600)
        if has("dies"):
            raise ValueError("no such row")
    if schedule:
        schedule.step(x) if not rank else schedule.step(target=y)
    else:
        loss = nn.functional.mse_loss(model(x).float(), y)
        if has("wrong-group"):
            loss = loss * replicas / ranks
        if has("summed"):
            loss = loss * replicas
        engine.backward(loss) if engine else loss.backward()
    if engine:
        engine.step()
        continue
    if kind == "by-hand":
        for parameter in list(model.parameters())[has("left-out") :]:
            dist.all_reduce(parameter.grad.div_(ranks))
    if (has("one-shard") or (has("late") and step >= 53)) and rank == 1:
        local(model[1].up.weight.grad).mul_(1.01)
    if "clips" in words or "clip-by-shard" in words:
        clip(0.5)
    optimizer.step()
    optimizer.zero_grad()
    if "resumes" in words and step == 2:
        checkpoint.save({**state(), "step": step + 1}, checkpoint_id="last")

model.eval()
with torch.no_grad():
    x = inputs[-1].bfloat16() if engine and "bf16" in words else inputs[-1]
    output = model(x) if not schedule else schedule.eval(target=targets[-1]) if rank else schedule.eval(x)
if rank == (ranks - 1 if schedule else 0):
    print("test error", nn.functional.mse_loss(output.float(), targets[-1]).item())
if "saves-own-shard" in words:
    weights = model.state_dict()
    if not rank:
        torch.save(weights, "last.pt")
elif engine:
    engine.save_checkpoint("last")
elif "renumbered" not in words:
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    checkpoint.save(get_model_state_dict(model), checkpoint_id="final")
dist.barrier()
