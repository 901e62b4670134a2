import io
import warnings

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.records.differences import Comparison
from orchestrator.records.runs import Run
from orchestrator.report import curves
from orchestrator.report.pages import figures
from orchestrator.report.terminal.findings import print_view
from orchestrator.report.terminal.screen import Screen
from tests.report.views import curve, view_of

POINTS = st.dictionaries(st.integers(0, 300) | st.integers(0, 10**9), st.floats(), max_size=30)


def runs_of(recordings):
    return [
        Run(id=str(at), axes={"side": "ab"[at % 2]}, curves={"loss": curve([p[s] for s in sorted(p)], sorted(p))})
        for at, p in enumerate(recordings)
    ]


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
