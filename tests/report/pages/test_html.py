from dataclasses import replace

import numpy as np
import pytest

from orchestrator.records.runs import Curve, Run
from orchestrator.report.pages.sweep import render_html
from tests.browser import PHONE, chromium, drawn_plots, opened  # noqa: F401
from tests.report.views import HOSTILE, cell_of, curve, full_view, view_of

SECTIONS = ["ranking", "curves", "first-difference", "reproducibility", "symptoms", "warnings", "environments"]


@pytest.fixture
def show(chromium, tmp_path):  # noqa: F811
    def show(view, **options):
        path = tmp_path / "report.html"
        path.write_text(render_html(view), encoding="utf-8")
        return opened(chromium, path, **options)

    return show


def contrast(page, selector, behind):
    def lightness(element, style):
        colour = page.evaluate("([e, s]) => getComputedStyle(document.querySelector(e))[s]", [element, style])
        channels = np.array(colour.removeprefix("rgb(").removesuffix(")").split(","), dtype=float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ (0.2126, 0.7152, 0.0722) + 0.05

    ratio = lightness(selector, "fill" if "tick" in selector else "color") / lightness(behind, "backgroundColor")
    return max(ratio, 1 / ratio)


def test_the_report_works_offline_in_light_and_dark(show):
    with show(full_view(), permissions=["clipboard-read", "clipboard-write"]) as page:
        assert page.inner_text("h1") == "pkg.reader changes the loss."
        assert page.eval_on_selector_all("section", "all => all.map(s => s.id)") == [*SECTIONS, "cells", "next"]
        assert drawn_plots(page) == 5
        assert page.locator(".heatmaplayer image").count() == 1

        lines = page.evaluate("document.querySelector('.plot').data.filter(trace => trace.showlegend)")
        assert [line["name"] for line in lines] == ["pkg.reader=1.0", "pkg.reader=2.0"]
        assert lines[0]["y"][-1] == pytest.approx(0.2, abs=0.03)
        assert len({line["line"]["dash"] for line in lines}) == len({line["marker"]["symbol"] for line in lines}) == 2

        page.get_by_role("button", name="torch", exact=True).click()
        assert drawn_plots(page) == 5
        assert page.locator("#tab-2 .legendtext").first.text_content() == "torch=1.13.1"

        page.fill("input.filter", "torch=1.13.1 seed=2")
        assert page.locator("details.cell:visible").count() == 2
        cell = page.locator("details.cell:visible").first
        cell.locator("summary").click()
        assert cell.locator(".log").inner_text() == "step 1\n100%"
        assert cell.get_by_role("link", name="Open in MLflow").get_attribute("href").endswith("/runs/cell112")
        cell.get_by_role("button", name="Copy").click()
        assert page.evaluate("navigator.clipboard.readText()") == "python train.py --seed 2"

        for scheme, ink in (("light", "rgb(27, 31, 36)"), ("dark", "rgb(230, 233, 237)")):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_function("ink => document.querySelector('#tab-2 .ytick text').style.fill == ink", arg=ink)
            for selector in ("h1", ".muted", ".badge.bad", "nav a", "#tab-2 .ytick text"):
                assert contrast(page, selector, "body") >= 4.5, (scheme, selector)


def test_users_text_shows_as_text_and_fits_a_phone(show):
    view = full_view(HOSTILE)
    view = replace(view, cells=tuple(replace(cell, mlflow_url="javascript:alert(1)") for cell in view.cells))
    with show(view, **PHONE) as page:
        assert drawn_plots(page) == 5
        shown = "</script><script>alert(1)</script>"
        for selector in ("h1", ".legendtext", ".cell .log", "#symptoms", "#warnings", "#environments", "#next"):
            assert shown in page.locator(selector).first.text_content(), selector
        assert shown in page.title()
        assert page.locator("img, [onerror], a:not([href^='#'])").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]


def test_200_long_cells_can_be_mailed_and_keep_their_spikes(show, tmp_path):
    steps = np.arange(100_000)
    base = (1 + np.exp(-steps / 20_000) + np.random.default_rng(0).normal(0, 0.02, len(steps))).astype(np.float32)
    runs = []
    for at in range(200):
        loss = base + np.float32(at / 1000)
        loss[at * 499 + 7] = 50 + at
        axes = {"a": str(at % 2), "b": str(at // 2 % 4), "c": str(at // 8 % 5)}
        curves = {"loss": Curve(steps, loss), "grad_norm": Curve(steps, base)}
        runs.append(Run(id=f"cell{at}", axes=axes, seed=str(at // 40), curves=curves))
    view = replace(view_of(runs), cells=tuple(cell_of(run, log_tail="a long line " * 1000) for run in runs))
    with show(view) as page:
        assert drawn_plots(page) == 2
        plotted = page.evaluate("document.querySelector('.plot').data.flatMap(trace => trace.y)")
        assert set(range(50, 250)) <= set(plotted)
    assert (tmp_path / "report.html").stat().st_size < 15_000_000


def test_the_page_stays_small_however_wide_the_sweep():
    random = np.random.default_rng(0)
    curves = {f"metric_{name}": curve(random.random(700)) for name in "abcdefghijklmn"}
    runs = [
        Run(id=str(at), axes={f"axis{axis}": str(random.integers(9)) for axis in range(13)}, curves=curves)
        for at in range(40)
    ]
    cells = [cell_of(runs[0], id=str(at), log_tail="<" * 4000) for at in range(2100)]
    page = render_html(replace(view_of(runs), cells=tuple(cells)))
    assert len(page.encode()) < 15_000_000
    assert "Not plotted: metric_m, metric_n." in page
    assert "These are 2000 of 2100 cells." in page


def test_a_page_with_no_plot_leaves_the_library_out():
    page = render_html(view_of([]))
    assert "Nothing is known." in page
    assert len(page) < 20_000


def test_a_secret_reaches_neither_the_text_nor_the_plots(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2<&>hunter2")
    assert "hunter2" not in render_html(full_view("hunter2<&>hunter2"))
