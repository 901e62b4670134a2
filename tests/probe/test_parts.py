"""The summaries of a tensor's parts add up to the whole's, however it is cut."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.analysis.differences.tensors.pairs import read_fingerprint, unpacked
from orchestrator.probe.inside.inspection import shards
from orchestrator.probe.inside.inspection.fingerprints import fingerprint, folded
from orchestrator.probe.inside.inspection.parts import Layout, Part

SHAPES = st.sampled_from([(5,), (7, 3), (2, 9, 4), (130, 77), (3, 200_001), (1031, 601)])


def cut(whole, dim, count, cuts):
    """Along a dimension, as DTensor does, or with `dim` None as stretches of the flattened tensor."""
    for rank in range(count):
        frame = (whole.numel(),) if dim is None else whole.shape
        runs, along = [[(0, size)] for size in frame], dim or 0
        own = runs[along]
        runs[along] = [run for at in range(cuts) for run in shards._chunk(shards._chunk(own, at, cuts), rank, count)]
        indices = torch.tensor([at for start, stop in runs[along] for at in range(start, stop)], dtype=torch.long)
        yield Part(whole.reshape(frame).index_select(along, indices), Layout(whole.shape, runs, str(rank)))


@settings(max_examples=25)
@given(SHAPES, st.sampled_from([None, 0, -1]), st.integers(1, 6), st.integers(1, 2))
def test_parts_add_up_to_the_whole(shape, dim, count, cuts):
    whole = torch.randn(shape, generator=torch.Generator().manual_seed(count))
    parts, wanted = list(cut(whole, dim, count, cuts)), fingerprint(whole)
    found = [fingerprint(part) for part in parts]
    sketch = [sum(values) for values in zip(*(unpacked(each["sketch"]) for each in found), strict=True)]
    assert sketch == pytest.approx(unpacked(wanted["sketch"]), abs=1e-12 * wanted["norm"])
    assert math.hypot(*(each["norm"] for each in found)) == pytest.approx(wanted["norm"])
    assert sum(each.get("mean", 0) for each in found) == pytest.approx(wanted["mean"])
    assert torch.allclose(folded(parts), folded([whole]), atol=1e-4)
    again = torch.zeros(shape)
    for part in parts:
        assert part.taken_from(whole).equal(part.values)
        part.put_into(again)
    assert again.equal(whole)


@given(st.integers(0, 40), st.integers(1, 7))
def test_a_dimension_is_cut_as_torch_cuts_it(size, count):
    chunks = [each.tolist() for each in torch.arange(size).chunk(count)]
    for number, wanted in enumerate(chunks + [[]] * (count - len(chunks))):
        assert [at for run in shards._chunk([(0, size)], number, count) for at in range(*run)] == wanted


def test_a_checksum_of_sums_tells_one_bit_and_matches_a_checksum_of_bytes():
    one = torch.randn(2**18, generator=torch.Generator().manual_seed(0))
    other = one.clone()
    other[5] = other[5].nextafter(torch.tensor(9.0))
    by_bytes, by_sums = read_fingerprint(fingerprint(one)), read_fingerprint(fingerprint(one, may_leave=False))
    assert by_sums.crc < 0 <= by_bytes.crc and by_sums.equals(by_bytes)
    assert not any(each.equals(read_fingerprint(fingerprint(other, may_leave=False))) for each in (by_bytes, by_sums))
