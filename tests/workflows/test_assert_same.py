import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from orchestrator import assert_same


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.BatchNorm1d(8), nn.Linear(32, 96), nn.Linear(32, 32)
        self.attend = F.scaled_dot_product_attention

    def forward(self, x):
        x = x + self.out(self.attend(*self.qkv(self.norm(x)).chunk(3, -1)))
        return {"hidden": x, "pooled": x.relu().mean(1)}


def by_hand(q, k, v):
    scores = q @ k.mT
    scores = scores / math.sqrt(32)
    return scores.softmax(-1) @ v


def with_other_scale(q, k, v):
    scores = q @ k.mT
    scores = scores / math.sqrt(32.3)
    return scores.softmax(-1) @ v


def cut_off(q, k, v):
    scores = q @ k.mT / math.sqrt(32)
    weights = scores.softmax(-1).detach()
    return weights @ v


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2.01 * ctx.saved_tensors[0]


def pair(attend, dtype=torch.float32):
    torch.manual_seed(0)
    other = copy.deepcopy(one := Block().to(dtype))
    other.attend = attend
    return one, other, torch.randn(4, 8, 32, dtype=dtype)


def failure(*given, **options):
    with pytest.raises(AssertionError) as raised:
        assert_same(*given, **options)
    return raised.value


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_rewriting_passes_and_leaves_no_trace(dtype):
    one, other, x = pair(by_hand, dtype)
    before, stream = copy.deepcopy(other.state_dict()), torch.get_rng_state()
    assert_same(one, other, x)
    assert all(
        torch.equal(each, before[name]) and each.dtype == before[name].dtype
        for name, each in other.state_dict().items()
    )
    assert torch.equal(stream, torch.get_rng_state()) and all(each.grad is None for each in other.parameters())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_half_a_percent_is_found_with_its_line(dtype):
    error = failure(*pair(with_other_scale, dtype))
    assert error.answer.verdict == "different" and "math.sqrt(32.3)" in error.answer.explanation.code
    assert "test_assert_same.py" in str(error) and "math.sqrt(32.3)" in str(error)


def test_a_gradient_that_is_cut_off_is_found_unless_gradients_are_left_out():
    answer = failure(*pair(cut_off)).answer
    assert answer.first_difference.stage == "gradients" and answer.explanation.code == "return weights @ v"
    assert_same(*pair(cut_off), gradients=False)


def test_a_wrong_backward_pass_has_its_own_line():
    with torch.no_grad():
        found = failure(torch.square, Square.apply, torch.randn(5, 16)).answer.explanation
    assert "2.01" in found.code and found.backward


def test_weights_pair_up_by_value_across_names_and_layouts():
    layer = nn.Linear(16, 12)
    weight, bias = layer.weight.detach().T.clone().requires_grad_(), layer.bias.detach().clone().requires_grad_()
    assert_same(layer, lambda x: x @ weight + bias, torch.randn(5, 16))
    halved = failure(layer, lambda x: x @ weight + (bias + bias.detach()) / 2, torch.randn(5, 16))
    assert "the gradient of a weight of shape [12]" in str(halved)


def test_a_side_may_change_its_input_or_be_in_numpy():
    x = torch.randn(5, 16)
    kept = x.clone()
    assert_same(torch.relu_, lambda x: x.clamp(min=0), x)
    assert_same(torch.tanh, lambda x: np.tanh(x.numpy()), x)
    assert torch.equal(x, kept)
    assert failure(torch.tanh, lambda x: np.sin(x.numpy()), x).answer.verdict == "different"


@pytest.mark.parametrize(
    "other",
    [
        lambda x: x[:, :-1],
        lambda x: (x, x),
        lambda x: None,
        lambda x: x.flip(0),
        lambda x: x + (torch.arange(x.numel()).view_as(x) == 7) * 0.01,
        lambda x: x / (x > -3),
    ],
)
def test_other_shapes_orders_and_single_values_fail(other):
    torch.manual_seed(0)
    assert failure(lambda x: x * 1, other, torch.randn(300, 300)).answer.verdict != "same"


def test_what_shows_nothing_fails_as_inconclusive():
    x = torch.randn(9, 16)
    assert failure(torch.log, torch.log, x).answer.verdict == "inconclusive"
    drawn = failure(lambda x: F.dropout(x), lambda x: F.dropout(x + 0 * torch.rand(3).sum()), x)
    assert drawn.answer.verdict == "inconclusive" and "eval()" in str(drawn)


def test_rounding_in_a_long_sum_passes_by_its_measured_floor():
    torch.manual_seed(0)
    x = torch.randn(64, 64) + 30
    assert_same(lambda x: x.var(1, unbiased=False), lambda x: (x * x).mean(1) - x.mean(1) ** 2, x)
