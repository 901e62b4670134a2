import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError, OrchError
from orchestrator.records.events import EVENT_TYPES, Imported
from orchestrator.store.traces import read_trace


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def steps(first, **values):
    return {"type": "steps", "first": first, "values": values}


def test_a_trace_cut_at_any_byte_gives_its_complete_steps(tmp_path):
    whole = lines({"type": "header", "format": 1}, *(steps(2 * n, loss=[n, n + 0.5]) for n in range(3)))
    for cut in range(len(whole) + 1):
        (tmp_path / "trace.jsonl").write_text(whole[:cut])
        trace = read_trace(tmp_path)
        assert trace.steps == 2 * max(0, whole[:cut].count("\n") - 1)
        if trace.steps:
            assert trace.curves["loss"].values.tolist() == [step / 2 for step in range(trace.steps)]


def test_null_is_missing_and_nan_is_an_outcome(tmp_path):
    (tmp_path / "trace.jsonl").write_text(lines(steps(0, loss=[1.0, None, math.nan], lr=[None] * 3)))
    curves = read_trace(tmp_path).curves
    assert list(curves) == ["loss"]
    assert curves["loss"].steps.tolist() == [0, 2] and math.isnan(curves["loss"].values[1])


def test_a_printed_loss_gives_way_only_to_the_probes(tmp_path):
    (tmp_path / "printed.jsonl").write_text(lines({"type": "printed", "name": "loss", "steps": [0], "values": [7]}))
    assert read_trace(tmp_path).curves["loss"].values.tolist() == [7]
    (tmp_path / "trace.jsonl").write_text(lines(steps(0, loss=[1])))
    assert {name: curve.values[0] for name, curve in read_trace(tmp_path).curves.items()} == {
        "loss": 1,
        "printed_loss": 7,
    }


def test_events_are_typed_and_unknown_ones_are_skipped(tmp_path):
    (tmp_path / "trace.jsonl").write_text(lines({"type": "later"}, {"type": "imported", "name": "a", "more": 1}))
    assert read_trace(tmp_path).events == (Imported("a"),)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "trace.jsonl").write_text(lines({"type": "header", "format": 3}))
    with pytest.raises(InputError, match="Upgrade orch"):
        read_trace(tmp_path)


anything = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)
records = st.fixed_dictionaries(
    {"type": st.sampled_from(["steps", "printed", "observed", "header", "other", *EVENT_TYPES])},
    optional=dict.fromkeys(["first", "values", "steps", "name", "format"], anything),
)


@given(content=st.binary() | st.lists(records | anything, max_size=4).map(lambda found: lines(*found).encode()))
def test_any_content_gives_a_trace_or_an_error_that_names_the_file(tmp_path, content):
    (tmp_path / "trace.jsonl").write_bytes(content)
    try:
        trace = read_trace(tmp_path)
    except OrchError as error:
        assert "trace.jsonl" in str(error)
    else:
        assert all(len(curve.steps) == len(curve.values) > 0 for curve in trace.curves.values())
