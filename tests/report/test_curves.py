import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.readers.logs.text_logs import read_text_log
from orchestrator.records.differences import Comparison
from orchestrator.records.runs import Run
from orchestrator.report import curves
from orchestrator.report.pages import figures
from orchestrator.report.terminal.findings import print_view
from orchestrator.report.terminal.screen import Screen
from orchestrator.workflows.analyze import view_table
from tests.execution.worker.test_printed import trace_of
from tests.report.views import curve, view_of

POINTS = st.dictionaries(st.integers(0, 300) | st.integers(0, 10**9), st.floats(), max_size=30)


def runs_of(recordings):
    return [
        Run(id=str(at), axes={"side": "ab"[at % 2]}, curves={"loss": curve([p[s] for s in sorted(p)], sorted(p))})
        for at, p in enumerate(recordings)
    ]


def horizontal_axis(view):
    chart = figures.curve_tabs(view)[0].charts[0]
    return chart.x_title, chart.lines[0].x


@pytest.mark.parametrize(
    ("printed", "name", "places"),
    [
        ("epoch 10 loss 3\nepoch 20 loss 2\n", "epoch", [10, 20]),
        ("Epoch [1/2], Loss: 3\nEpoch [2/2], Loss: 2\n", "epoch", [1, 2]),
        ("Epoch 1/2\nloss: 3\nEpoch 2/2\nloss: 2\n", "epoch", [1, 2]),
        ("{'loss': 3, 'epoch': 0.5}\n{'loss': 2, 'epoch': 1.0}\n", "epoch", [0.5, 1]),
        ("loss (epoch 3): 3\nloss (epoch 4): 2\n", "epoch", [3, 4]),
        ("epoch  loss\n1  0.3\n2  0.2\n", "epoch", [1, 2]),
        ("epoch 1 loss 3\nepoch 1 loss 2\n", "logged value", [0, 1]),
        ("epoch 1 step 50 loss 3\nepoch 2 step 100 loss 2\n", "step", [50, 100]),
        ("loss 3\nloss 2\n", "step", [0, 1]),
    ],
)
def test_printed_epochs_are_plotted_as_epochs(tmp_path, printed, name, places):
    (tmp_path / "train.log").write_text(printed)
    for found in (trace_of(printed), read_text_log(tmp_path / "train.log", "loss")):
        assert horizontal_axis(view_of([Run(id="a", axes={}, curves=found.curves)])) == (name, places)


@pytest.mark.parametrize(
    ("column", "places", "name"),
    [("epoch", [1, 2, 3], "epoch"), ("train/epoch", [0.5, 1, 1.5], "epoch"), ("global_step", [1, 2, 3], "step")],
)
def test_a_tables_epochs_are_plotted_as_epochs(column, places, name):
    rows = [{"side": side, "seed": 0, column: place, "loss": 1 / place} for side in "ab" for place in places]
    view = view_table(pd.DataFrame(rows), ["side"], metric="loss", seed="auto", step="auto", tolerance={})
    assert horizontal_axis(view) == (name, places)
    print_view(view, Screen(text := io.StringIO(), plain=True))
    assert f"loss by {name}," in text.getvalue()


def test_short_curves_are_shown_as_they_are():
    (band,) = curves.Summary(runs_of([{10: 4, 20: 2, 40: 1}, {10: 2, 20: 2, 40: 5}]), "loss", 100).bands(())
    assert band.steps.tolist() == [10, 20, 40]
    assert band.mean.tolist() == [3, 2, 3]
    assert [edge.tolist() for edge in band.spread] == [[2, 2, 1], [4, 2, 5]]


def test_a_run_that_logs_less_often_does_not_make_the_mean_jump():
    (band,) = curves.Summary(runs_of([dict.fromkeys(range(9), 1), {0: 3, 4: 3, 8: 3}]), "loss", 100).bands(())
    assert band.mean.tolist() == [2] * 9


def test_a_run_is_not_continued_past_its_end():
    short, _ = curves.Summary(runs_of([{0: 1, 1: 1}, {0: 1, 1: 1, 2: 1}]), "loss", 100).bands(("side",))
    assert np.isnan(short.mean).tolist() == [False, False, True]


@given(st.lists(POINTS, min_size=1, max_size=4).filter(any), st.integers(2, 20))
def test_thinning_keeps_the_highest_and_the_lowest_value(recordings, points):
    (band,) = curves.Summary(runs_of(recordings), "loss", points).bands(())
    finite = [value for recording in recordings for value in recording.values() if np.isfinite(value)]
    assert len(band.steps) <= points
    if finite:
        assert (np.nanmin(band.extremes[0]), np.nanmax(band.extremes[1])) == (min(finite), max(finite))


@settings(max_examples=60)
@given(st.lists(POINTS, max_size=4))
def test_any_curves_can_be_drawn_without_a_warning(recordings):
    view = view_of(runs_of(recordings))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        text = io.StringIO()
        print_view(view, Screen(text))
        assert bool(figures.curve_tabs(view)) == ("\nloss" in text.getvalue()) == any(recordings)


def test_culprits_are_grouped_first_and_an_axis_with_one_value_not_at_all():
    runs = [Run(id=a + b + c, axes={"a": a, "b": b, "c": c, "d": "0"}) for a in "01" for b in "01" for c in "01"]
    assert curves.groupings(view_of(runs, culprits=("c", "b"))) == [("c", "b"), ("c",), ("b",), ("a",)]
    assert curves.groupings(view_of(runs, confounded=(("b", "node"),))) == [("b",), ("a",), ("c",)]


def test_of_many_values_the_odd_one_is_plotted():
    runs = [Run(id=str(at), axes={"v": str(at)}, curves={"loss": curve([1, 1 + (at == 17)])}) for at in range(30)]
    (chart,) = figures.curve_tabs(view_of(runs))[0].charts
    assert "v=17" in [line.name for line in chart.lines]
    assert chart.note == "These are the 8 of 30 that stand out most."


def test_with_no_ranking_the_plot_is_split_by_the_axis_of_the_first_difference():
    cells = [("a", "0.1"), ("b", "0.1"), ("a", "0.001")]
    runs = [Run(id=label + lr, axes={"label": label, "lr": lr}, curves={"loss": curve([1, 2])}) for label, lr in cells]
    view = view_of(runs, comparison=Comparison(cells=("a0.1", "a0.001"), labels=("lr=0.1", "lr=0.001")))
    assert curves.groupings(view) == [("lr",), ("label",)]
