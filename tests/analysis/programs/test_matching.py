import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.programs.flows import Flow
from orchestrator.analysis.programs.matching import Pool
from orchestrator.analysis.programs.tokens import aligned, tokens_of
from orchestrator.probe.inside.flow.sessions import _field, _fields

LAYOUTS = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "flat": np.ravel,
    "one of three": lambda x: x[..., 16:32],
    "the last position": lambda x: x[:, -1],
    "fused": lambda x: np.concatenate([x, x[::-1]], -1),
    "in a cache": lambda x: np.pad(x, [(0, 0), (0, 0), (0, 5)]),
}


def value_of(array):
    record = {"type": "value", "op": "leaf", "inputs": [], "site": None, "call": None, "at": 0}
    return Flow([([{**record, "shape": array.shape, "dtype": "float32"}], array.astype("f4").tobytes())]).values[0]


@given(st.integers(0, 999), st.sampled_from(sorted(LAYOUTS)))
def test_a_value_is_found_in_any_layout_and_one_a_thousandth_off_is_not(seed, layout):
    random = np.random.default_rng(seed)
    x = random.normal(size=(3, 5, 48))
    pool = Pool([value_of(x), value_of(random.normal(size=x.shape))])
    for error, expected in ((1e-6, True), (1e-3, False)):
        value = value_of(LAYOUTS[layout](x * (1 + error * random.normal(size=x.shape))))
        assert bool(pool.wholes(value, 3e-5) or pool.rows(value, 3e-5, any_layout=True).share(3e-5) == 1) == expected


def printed(*lines):
    return tokens_of(Flow([([{"type": "text", "source": "", "lines": lines}], b"")]))


@given(st.lists(st.floats(-99, 99).filter(lambda x: abs(x) > 0.1), min_size=1, max_size=9), st.integers(3, 5))
def test_numbers_align_however_they_are_printed(numbers, digits):
    one = printed(f"scores: tensor([{', '.join(f'{each:.{digits}f}' for each in numbers)}], dtype=torch.float16)")
    other = printed("Scores", *(f" {each:.9e}" for each in numbers))
    assert [one[at].value for at, _ in aligned(one, other)] == [each.value for each in one if each.is_number]
    shifted = printed(*(f"{each + 1000:.9e}" for each in numbers))
    assert aligned(one, shifted) == []


def test_a_short_number_is_not_taken_for_a_rounded_one():
    assert not aligned(printed("0.5"), printed("0.53"))
    assert aligned(printed("87.5%"), printed("0.875")) and aligned(printed("0.531"), printed("0.53125"))


@given(st.lists(st.tuples(st.integers(1, 15), st.binary(max_size=300))))
def test_the_fields_of_a_message_are_read_as_they_were_written(fields):
    message = b"\x08\x96\x01" + b"".join(_field(*each) for each in fields) + b"\x15abcd"
    assert [(number, bytes(content)) for number, content in _fields(memoryview(message))] == fields
