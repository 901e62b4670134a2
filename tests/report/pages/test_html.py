from dataclasses import replace

import numpy as np
import pytest

from orchestrator.records.findings import MetricFindings, Term
from orchestrator.records.runs import Curve, Run
from orchestrator.records.views import Origin
from orchestrator.report.pages.sweep import render_html
from orchestrator.report.text.formatting import told_apart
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
        assert page.eval_on_selector_all("section", "all => all.map(s => s.id)") == [
            *SECTIONS,
            "mlflow",
            "cells",
            "again",
        ]
        assert drawn_plots(page) == 5
        assert page.locator(".heatmaplayer image").count() == 1

        lines = page.evaluate("document.querySelector('.plot').data.filter(trace => trace.marker)")
        assert [line["name"] for line in lines] == ["pkg.reader=1.0", "pkg.reader=2.0"]
        assert lines[0]["y"][-1] == pytest.approx(0.2, abs=0.03)
        assert len({line["line"]["dash"] for line in lines}) == len({line["marker"]["symbol"] for line in lines}) == 2

        page.get_by_role("button", name="torch", exact=True).click()
        assert drawn_plots(page) == 5
        assert page.locator("#tab-2 .key button > span").first.text_content() == "torch=1.13.1"

        page.fill("input.filter", "torch=1.13.1 seed=2")
        assert page.locator("details.cell:visible").count() == 2
        cell = page.locator("details.cell:visible").first
        cell.locator("summary").click()
        assert cell.locator(".log").inner_text() == "step 1\n100%"
        link = cell.get_by_role("link", name="Open in MLflow (needs orch ui)")
        assert link.get_attribute("href") == "#mlflow"
        page.get_by_label("Port of orch ui").fill("5001")
        assert link.get_attribute("href") == "http://127.0.0.1:5001/#/experiments/1/runs/cell112"
        cell.get_by_role("button", name="Copy").click()
        assert page.evaluate("navigator.clipboard.readText()") == "python train.py --seed 2"

        for scheme, ink in (("light", "rgb(27, 31, 36)"), ("dark", "rgb(230, 233, 237)")):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_function("ink => document.querySelector('#tab-2 .ytick text').style.fill == ink", arg=ink)
            for selector in ("h1", ".muted", ".badge.bad", "nav a", "#tab-2 .ytick text"):
                assert contrast(page, selector, "body") >= 4.5, (scheme, selector)


def test_failed_cells_and_symptoms_are_a_click_from_the_top(show):
    with show(full_view()) as page:
        page.get_by_role("link", name="2 failed cells").click()
        failed = page.locator("details.cell").first
        assert failed.locator("summary .bad").inner_text() == "failed"
        assert "TypeError: no such argument" in failed.locator(".log").inner_text()
        assert failed.locator(".log").is_visible()
        assert page.locator("#cells").bounding_box()["y"] < page.viewport_size["height"] / 2
        page.get_by_role("link", name="1 symptom").click()
        assert "head.weight" in page.inner_text("#symptoms") and "pkg.reader=2.0" in page.inner_text("#symptoms")
        assert page.locator("#symptoms").bounding_box()["y"] < page.viewport_size["height"] / 2


def test_users_text_shows_as_text_and_fits_a_phone(show):
    view = full_view(HOSTILE)
    view = replace(view, cells=tuple(replace(cell, mlflow_url="javascript:alert(1)") for cell in view.cells))
    with show(view, **PHONE) as page:
        assert drawn_plots(page) == 5
        shown = "</script><script>alert(1)</script>"
        for selector in ("h1", ".key", ".sides", ".cell .log", "#symptoms", "#warnings", "#environments", "#next"):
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
    curves = {f"metric_{number:02}": curve(random.random(700)) for number in range(50)}
    runs = [
        Run(id=str(at), axes={f"axis{axis}": str(random.integers(9)) for axis in range(13)}, curves=curves)
        for at in range(40)
    ]
    cells = [cell_of(runs[0], id=str(at), log_tail="<" * 4000) for at in range(2100)]
    page = render_html(replace(view_of(runs), cells=tuple(cells)))
    assert len(page.encode()) < 15_000_000
    assert "Not plotted: metric_48, metric_49." in page
    assert "These are 2000 of 2100 cells." in page


def test_a_page_with_no_plot_leaves_the_library_out():
    page = render_html(view_of([]))
    assert "Nothing is known." in page
    assert len(page) < 20_000


def test_a_secret_reaches_neither_the_text_nor_the_plots(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2<&>hunter2")
    assert "hunter2" not in render_html(full_view("hunter2<&>hunter2"))


def two_images(**curves):
    images = [f"registry.example/team/project/training:{tag}-cudnn8-runtime" for tag in ("1.13.1", "2.0.1")]
    runs = [
        Run(
            id=f"{at}-{seed}",
            axes={"image": image},
            seed=str(seed),
            curves={n: curve(v + at) for n, v in curves.items()},
        )
        for at, image in enumerate(images)
        for seed in range(4)
    ]
    return view_of(runs)


def test_a_tooltip_names_the_group_by_what_differs_and_every_metric_can_be_chosen(show):
    ones = np.ones(100)
    with show(two_images(loss=ones, lr=ones, step_time=ones, host_memory=ones * 2**23)) as page:
        assert drawn_plots(page) == 1
        page.locator(".plot .nsewdrag").first.hover(force=True)
        assert "2  image=…2.0.1…" in page.locator(".hoverlayer .legendtext").all_text_contents()
        for name in ("lr", "step_time", "host_memory"):
            page.get_by_role("button", name=name, exact=True).click()
        assert drawn_plots(page) == 4
        memory = page.locator("figure", has_text="host_memory (MiB)").locator(".plot")
        assert memory.evaluate("plot => plot.data.find(trace => trace.marker).y[0]") == 8
        assert "1 s" in page.locator("figure", has_text="step_time (s)").locator(".ytick").all_text_contents()


def test_zoom_works_by_touch_and_survives_the_log_scale_as_a_hidden_group_does(show):
    state = "([p] = document.querySelectorAll('.plot'), [p.layout.xaxis.range, p.data.map(t => t.visible ?? true)])"
    with show(two_images(loss=np.ones(101)), **PHONE) as page:
        drawn_plots(page)
        whole, _ = page.evaluate(state)
        page.get_by_role("button", name="Zoom in").tap()
        page.locator(".key button").first.tap()
        zoomed = page.evaluate(state)
        assert set(zoomed[1]) == {True, False}
        assert np.diff(zoomed[0]) == pytest.approx(np.diff(whole) / 2)
        page.get_by_role("button", name="log scale").tap()
        assert page.evaluate("document.querySelector('.plot').layout.yaxis.type") == "log"
        assert page.evaluate(state) == zoomed
        page.get_by_role("button", name="Reset zoom").tap()
        assert page.evaluate(state)[0] == pytest.approx(whole, abs=1)


def ranges(plot):
    return plot.evaluate("({layout}) => [...layout.xaxis.range, ...layout.yaxis.range]")


def drag(page, plot, start, end):
    """Between two points, each given as shares of the plot's width and height."""
    plot.scroll_into_view_if_needed()
    box = plot.locator(".nsewdrag").bounding_box()
    for (x, y), then in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=3)
        then()


def test_no_zoom_or_pan_leaves_the_data_and_a_layer_map_names_its_runs(show):
    with show(full_view()) as page:
        drawn_plots(page)
        assert page.inner_text(".sides") == (
            "Between torch=1.13.1 pkg.reader=1.0 seed=0 and torch=1.13.1 pkg.reader=2.0 seed=0"
        )
        for figure in (page.locator("figure.lines").first, page.locator("figure.heat")):
            plot = figure.locator(".plot")
            whole = ranges(plot)
            figure.get_by_role("button", name="Zoom out").click()
            assert ranges(plot) == whole
            drag(page, plot, (0.2, 0.2), (0.7, 0.7))
            spans = np.diff(ranges(plot))[::2]
            assert spans == pytest.approx(np.diff(whole)[::2] / 2, rel=0.05)
            page.keyboard.down("Shift")  # pans
            drag(page, plot, (0.05, 0.05), (0.95, 0.95))
            page.keyboard.up("Shift")
            assert ranges(plot) == pytest.approx([whole[0], whole[0] + spans[0], whole[3] - spans[1], whole[3]])
            figure.get_by_role("button", name="Reset zoom").click()
            assert ranges(plot) == whole


def test_the_keyboard_hides_a_curve_and_a_constant_gets_an_axis_of_its_own_size(show):
    with show(two_images(loss=np.full(50, 0.001))) as page:
        drawn_plots(page)
        assert "Press a name to hide or show it." in page.inner_text(".key")
        page.get_by_role("button", name="log scale").press("Enter")
        for key in ("Tab", "Tab", "Space"):
            page.keyboard.press(key)
        assert page.get_by_role("button", name="2.0.1", pressed=False).count() == 1
        assert ranges(page.locator(".plot"))[2:] == pytest.approx([0.0005, 0.0015])
        page.keyboard.press("Enter")
        assert ranges(page.locator(".plot"))[3] > 1


def test_the_filter_takes_whole_axis_values_and_searches_reasons(show):
    runs = [
        Run(id=f"{b}-{seed}", axes={"pkg.a": "1.0", "b": b}, seed=seed) for b in ("x", "x,y") for seed in ("1", "10")
    ]
    cells = [cell_of(run) for run in runs] + [cell_of(runs[0], label="b=z seed=2", reason="No GPU, as dim=3 b=x")] * 3
    with show(replace(view_of(runs), cells=tuple(cells))) as page:
        expected = {"seed=1": 2, "b=x,seed=10": 1, "b=x, seed=1,": 1, "b=x,y,seed=1": 1, "a=1.0": 4, "pkg.a=1": 0}
        for text, count in (expected | {"b=x": 2, "seed=": 7, "no gpu": 3, "dim=3": 3, "gpu,seed=2": 3}).items():
            page.fill("input.filter", text)
            assert page.locator("details.cell:visible").count() == count, text


def test_a_cell_has_40_long_lines_of_log_and_says_what_its_number_is():
    run = Run(id="a", axes={}, curves={"loss": curve([9] * 8 + [1, 2])})
    log = "".join(f"line {number}: {'x' * 200}\n" for number in range(50))
    page = render_html(replace(view_of([run]), cells=(cell_of(run, log_tail=log),)))
    assert "<code>line 10: " in page and "line 49: " in page
    assert "loss<br>mean of the last fifth" in page and '<span class="number">1.5</span>' in page


def test_no_version_breaks_across_lines_on_a_phone(show):
    view = full_view("-rc1")
    words = " ".join(f"{'i' * length} pkg.reader=1.0-rc1," for length in range(1, 25))
    summary = f"{words} image={'registry/' * 9}torch:2.0.1 {'W' * 27}1.0 {'1.' * 99}"
    lines_of = """text => {
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), letters = [];
        for (let node; (node = walker.nextNode()); ) {
            if (node.parentElement.closest('script, svg')) continue;
            letters.push(...node.data.split('').map((_, at) => [node, at]));
        }
        const top = ([node, at], range = new Range()) =>
            (range.setStart(node, at), range.setEnd(node, at + 1), range.getBoundingClientRect().top);
        const found = [...letters.map(([node, at]) => node.data[at]).join('').matchAll(text)];
        return found.map(({index}) => new Set(letters.slice(index, index + text.length).map(each => top(each))).size);
    }"""
    view = replace(view, findings=replace(view.findings, summary=summary))
    with show(view, viewport={"width": 390, "height": 844}) as page:
        assert page.inner_text("h1") == summary
        for version in ("pkg.reader=1.0-rc1", "2.0.1"):
            assert max(page.evaluate(lines_of, version)) == 1, version
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_phone_shows_the_origin_and_finds_skipped_cells(show):
    view = full_view()
    skipped = replace(view.cells[0], id="x", label="backend=mps seed=0", status="skipped", reason="no node has it")
    environments = {f"pkg.reader={number}.0": {"reader": f"{number}.0.0.post1"} for number in range(6)}
    origin = Origin(command="python train.py", project="study", started=86_400, machines=("box",))
    with show(replace(view, cells=(*view.cells, skipped), environments=environments, origin=origin), **PHONE) as page:
        assert page.inner_text("#origin") == "python train.py in study, 1970-01-02 00:00 UTC, on box"
        assert page.locator("#next .command").first.bounding_box()["y"] < PHONE["viewport"]["height"]
        page.locator("#environments .scroll.overflows").wait_for()
        page.fill("input.filter", "mps")
        assert page.locator("details.cell:visible").all_inner_texts()[0].split() == ["backend=mps", "seed=0", "skipped"]
        assert page.locator("#no-match").is_hidden()
        page.fill("input.filter", "no such cell")
        assert page.locator("#no-match").is_visible()


def test_memory_is_ranked_in_mebibytes_and_a_dot_plot_has_its_own_caption():
    term = Term(term="image", share=0.9, effect=2**22, culprit=True, levels={"a": 2**23, "b": 3 * 2**22})
    term = replace(term, interval=(2**21, 2**23))
    memory = MetricFindings(metric="host_memory", verdict="diverged", culprits=("image",), ranking=(term,))
    view = two_images(loss=np.ones(1))
    costs = (memory, replace(memory, metric="step_time"))
    page = render_html(replace(view, findings=replace(view.findings, costs=costs)))
    assert "step_time, in seconds" in page and "(2 to 8)</span> MiB" in page
    assert "8 MiB with a; 12 MiB with b" in page
    assert "each mark is one run" in page and "A line is the mean" not in page


def test_short_labels_stay_whole_and_long_ones_stay_distinct():
    assert list(told_apart(["torch=1.13.1", "torch=1.13.0"]).values()) == ["torch=1.13.1", "torch=1.13.0"]
    long = "image=" + "x" * 40
    assert len(set(told_apart([long, f"{long}:a", f"{long}:a-a"]).values())) == 3
