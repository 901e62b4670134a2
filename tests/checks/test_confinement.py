"""A change that stays in its own row is never taken for a leak, however the rows are laid out."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.probe.inside.checks.origins import is_confined

LAYOUTS = [
    lambda x: x,
    lambda x: x.transpose(0, 1),
    lambda x: x.flatten(0, 1),
    lambda x: x.transpose(0, 1).flatten(0, 1),
]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(2, 9), st.integers(1, 9), st.integers(1, 4), st.sampled_from(LAYOUTS), st.data())
def test_one_row_is_confined_and_two_are_not(rows, length, width, layout, data):
    own, other = data.draw(st.permutations(range(rows)))[:2]
    changed, allowed = torch.zeros(rows, length, width, dtype=torch.bool), torch.arange(rows) == own
    changed[own] = True
    assert is_confined(layout(changed), rows, allowed)
    changed[other] = True
    assert not is_confined(layout(changed), rows, allowed)
