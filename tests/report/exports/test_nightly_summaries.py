from xml.etree import ElementTree

import pytest

from orchestrator.records.bisection import Culprit
from orchestrator.records.differences import Difference
from orchestrator.records.nights import Cause, Configuration, NightChange
from orchestrator.records.notes import Note, quotation
from orchestrator.report.exports.nightly_junit import render_junit
from orchestrator.report.exports.nightly_markdown import render_markdown
from orchestrator.report.text.nightly import headline
from orchestrator.report.text.notes import words
from orchestrator.store.nights import Nights
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly.summaries import write_dashboard
from tests.analysis.nightly.made_up import HIGH, RESHUFFLED, SKIPPED, STEADY, configuration, night
from tests.browser import PHONE, chromium, drawn_plots, opened  # noqa: F401

MARKUP = "<img src=x onerror=alert(1)>|*x*"
BASELINE = [configuration({"backend": name}, loss=STEADY, step_time=STEADY) for name in ("cpu", "cuda", MARKUP)]
UPGRADE = (NightChange("pkg.imageio", "2.27.0", "2.31.1"),)
CAUSE = Cause(
    axes={"backend": "cpu"},
    verdict="found",
    night="20260103-020000",
    summary=quotation("imageio 2.27.0 is good, 2.28.0 is bad"),
    culprits=(Culprit(name="pkg.imageio", last_good="2.27.0", first_bad="2.28.0", pin="imageio<2.28.0"),),
    first_difference=Difference(step=0, stage="data", where="input 0", kind="material"),
)
TONIGHT = [
    configuration({"backend": "cpu"}, loss=HIGH, step_time=STEADY),
    Configuration(axes={"backend": "cuda"}, absent=SKIPPED),
    configuration({"backend": MARKUP}, loss=RESHUFFLED, step_time=HIGH),
    Configuration(axes={"backend": "mps"}, absent=words(Note("configuration-skipped", reason="no Mac"))),
]
REGRESSED = night(
    3, TONIGHT, BASELINE, "mann", changes=UPGRADE, fresh_changes=UPGRADE, causes=(CAUSE,), report="sweeps/é 1%/r.html"
)


def test_the_headline_names_the_release_and_the_place():
    assert headline(REGRESSED) == "mann regressed: imageio 2.27.0 to 2.28.0, first in the data at step 0"


def test_junit_has_a_case_for_each_configuration():
    root = ElementTree.fromstring(render_junit([REGRESSED, night(3, [], matrix="unread", error="no such file")]))
    results = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}
    assert results == {
        "backend=cpu": ["failure"],
        "backend=cuda": ["error"],
        f"backend={MARKUP}": ["system-out"],
        "backend=mps": ["skipped"],
        "the matrix": ["error"],
    }
    assert "2.28.0" in root.find(".//failure").text


def test_markdown_gives_the_cause_and_keeps_text_as_text():
    text = render_markdown([REGRESSED])
    assert text.startswith("## mann regressed\n\n**imageio 2.27.0 to 2.28.0")
    assert "- imageio 2.27.0 to 2.31.1" in text and "backend=cuda: has a baseline, but it was skipped" in text
    assert MARKUP not in text and r"\<img" in text


@pytest.fixture
def dashboard():
    store = Store()
    report = store.folder / REGRESSED.report
    report.parent.mkdir(parents=True)
    report.write_text("<title>that night</title>")
    broken = night(2, [], matrix="mann", error="the index was down", report="sweeps/cleaned/r.html")
    for each in (night(1, BASELINE, matrix="mann"), broken, REGRESSED, night(1, BASELINE[:1], matrix=MARKUP)):
        Nights(store, each.matrix).save(each)
    return write_dashboard(store)


def test_the_dashboard_in_a_browser(chromium, dashboard):  # noqa: F811
    with opened(chromium, dashboard) as page:
        assert drawn_plots(page) == 2
        assert [text.split("\n")[0] for text in page.locator("h2").all_inner_texts()] == [
            "mann regressed",
            f"{MARKUP} baseline",
        ]
        plot = page.locator(".plot").first
        assert plot.locator(".xtick").all_text_contents() == ["01-01", "01-02", "01-03"]
        assert "imageio 2.31.1" in plot.text_content()
        traces = plot.evaluate("plot => plot.data.filter(trace => trace.name == 'backend=cpu')")
        assert [trace["y"] for trace in traces if trace["mode"] == "lines+markers"] == [[0.5, None, 0.702]]
        assert next(trace["y"] for trace in traces if trace.get("fill")) == pytest.approx([0.5474] * 3, abs=1e-4)
        page.get_by_text("Time and memory").first.click()
        assert drawn_plots(page) == 3
        page.set_viewport_size(PHONE["viewport"])
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        page.get_by_role("link", name="sweep").click()  # the only one: the other night's report was cleaned away
        page.wait_for_function("() => document.title == 'that night'")
