"""A follower takes what it is told to from the leader, and the leader's numbers are those of a plain run."""

import json
import struct

import pytest
import torch

from orchestrator.probe.inside.lockstep.tensor_files import TensorFile, write_tensors
from orchestrator.records.lockstep import SEED, STATE, Sharing
from orchestrator.workflows.sweep.replays import Replays, files_of
from tests.probe.bench import curve, warnings_of

SCRIPT = """
    import sys, numpy, torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint
    has = set(sys.argv[1:]).__contains__
    data = torch.linspace(-1, 1, 64 * 6).view(64, 6).mul(40).sin()
    torch.manual_seed(5 if has("seed") else 0)
    order = numpy.random.default_rng(int(has("order")))
    net = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 1))
    if has("checkpoint"):
        net.forward = lambda x: checkpoint(nn.Sequential.forward, net, x, use_reentrant=False)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for step in range(8):
        x = data[order.permutation(64)[:16]] + 0.1 * torch.randn(16, 6)
        if has("forget") and step == 3:
            optimizer.state.clear()
            net[0].weight.data.mul_(2)
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), x[:, :1] * 2).backward()
        optimizer.step()
"""
ALL = ((0, 7),)


@pytest.fixture(scope="module")
def script(bench):
    return bench.script(SCRIPT)


def losses(bench, script, sharing, *words, both=()):
    with Replays(bench, None) as replays:
        leader = replays.lead(replays.unrun(bench.task(script, *both)), ALL, sharing)
        follower = replays.follow(replays.unrun(bench.task(script, *both, *words)), ALL, sharing, leader)
        assert warnings_of(leader) == warnings_of(follower) == []
        return curve(leader), curve(follower)


def test_tensor_files_keep_every_value_in_the_safetensors_layout(tmp_path):
    tensors = {
        "strided": torch.arange(12.0).view(3, 4).t(),
        "half": torch.tensor([1.5, float("inf")], dtype=torch.bfloat16),
        "scalar": torch.tensor(3),
        "mask": torch.tensor([True, False]),
        "empty": torch.zeros(0, 2),
    }
    write_tensors(str(tmp_path / "file"), tensors, {"step": 2})
    file = TensorFile(str(tmp_path / "file"))
    read = {name: file.read(name) for name in file.names}
    assert file.facts == {"step": 2}
    assert all(torch.equal(read[name], tensor) and read[name].dtype == tensor.dtype for name, tensor in tensors.items())
    raw = (tmp_path / "file").read_bytes()
    header = json.loads(raw[8 : 8 + struct.unpack("<Q", raw[:8])[0]])
    assert header["half"] == {"dtype": "BF16", "shape": [2], "data_offsets": [48, 52]}
    (tmp_path / "file").write_bytes(raw[:-1])
    with pytest.raises(ValueError, match="cut short"):
        list(map(file.read, file.names))


@pytest.mark.parametrize("both", [(), ("checkpoint",)])
def test_another_seed_is_taken_away_and_the_leader_is_untouched(bench, script, both):
    leader, follower = losses(bench, script, Sharing(), "seed", both=both)
    assert leader == follower == curve(bench.run(script, *both))


@pytest.mark.parametrize("kind", sorted(SEED))
def test_only_what_is_asked_for_is_shared(bench, script, kind):
    leader, follower = losses(bench, script, Sharing(kinds=frozenset({kind})), "seed")
    assert leader[0] != follower[0]


def test_batches_are_shared_whatever_shuffled_them(bench, script):
    leader, follower = losses(bench, script, Sharing(kinds=SEED | {"batches"}, steps=ALL), "order")
    assert leader == follower


@pytest.mark.parametrize(("kinds", "equal"), [(STATE, [5, 6, 7]), (STATE - {"optimizer"}, [5])])
def test_state_is_shared_at_a_step(bench, script, kinds, equal):
    leader, follower = losses(bench, script, Sharing(kinds=kinds, steps=((5, 5),)), "forget")
    assert [step for step in range(3, 8) if leader[step] == follower[step]] == equal


def test_files_are_cleaned_away(bench, script):
    with Replays(bench, None) as replays:
        leader = replays.lead(replays.unrun(bench.task(script)), ALL, Sharing.at(2))
        assert list(files_of(leader).rglob("*.safetensors"))
    assert not leader.folder.exists()
