import csv
import io
import math
import pickle
from dataclasses import replace
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from orchestrator.records.findings import Findings
from orchestrator.records.runs import Run
from orchestrator.report.escaping import markdown_block, markdown_text, printable
from orchestrator.report.exports.markdown import render_markdown
from orchestrator.report.exports.sweep import csv_pieces, render_junit
from orchestrator.report.pages.notebook import shown
from tests.report.views import HOSTILE, LONG_COMMAND, curve, full_view, view_of

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = st.text("ab1. \n\\`*_[]()<>|~&#$!-+=@:")


def csv_rows(runs):
    return list(csv.reader(io.StringIO("".join(csv_pieces(view_of(runs).table)))))


def test_markdown_has_the_verdict_the_evidence_and_no_local_file():
    text = render_markdown(full_view())
    assert text.startswith("**diverged**: pkg.reader changes the loss.\n")
    assert "| pkg.reader (culprit) | 96% | 0.49 (0.47 to 0.51) | 2e-7 |" in text
    assert "| reader | 1.0 | 2.0 |" in text
    assert f"```sh\n{LONG_COMMAND}\n```" in text
    assert "/store/" not in text


def test_users_text_changes_nothing_in_the_shape_of_the_markdown():
    def shape(text):
        tokens = MARKDOWN.parse(render_markdown(full_view(text)))
        return [part.type for token in tokens for part in token.children or [token]]

    assert shape(HOSTILE) == shape("plain")


@given(AWKWARD.filter(str.strip))
def test_escaped_markdown_reads_as_the_text_it_was(text):
    opening, inline, _ = MARKDOWN.parse(markdown_text(text))
    assert opening.type == "paragraph_open"
    assert [(part.type, part.content.replace("\u200d", "")) for part in inline.children] == [
        ("text", " ".join(text.split()))
    ]
    assert [(token.type, token.content) for token in MARKDOWN.parse(markdown_block(text))] == [("fence", f"{text}\n")]


@given(st.text(st.characters(exclude_categories=())))
def test_printable_text_can_be_stored_as_xml(text):
    element = ElementTree.Element("a")
    element.text = printable(text, [])
    assert (ElementTree.fromstring(ElementTree.tostring(element, encoding="utf-8")).text or "") == element.text


def test_csv_tells_nan_from_no_value_and_keeps_a_run_that_crashed():
    curves = {"loss": curve([0.1 + 0.2, math.nan, -math.inf]), "lr": curve([-1e-3], [1])}
    runs = [Run(id="a", axes={"lr": "1e-3"}, seed="0", curves=curves), Run(id="b", axes={}, seed="1", failure="crash")]
    assert csv_rows(runs) == [
        ["run", "lr", "seed", "repeat", "failure", "bits", "step", "loss", "metric.lr"],
        ["a", "1e-3", "0", "0", "", "", "0", "0.30000000000000004", ""],
        ["a", "1e-3", "0", "0", "", "", "1", "nan", "-0.001"],
        ["a", "1e-3", "0", "0", "", "", "2", "-1e999", ""],
        ["b", "", "1", "0", "crash", "", "", "", ""],
    ]


def test_csv_holds_no_formula():
    values = ["=1+1", "+SUM(A1)", "-2+3", "@A1", " =1", "\t=1", "-0.5", "a,b\nc"]
    header, *rows = csv_rows([Run(id="r", axes={"=axis": value}) for value in values])
    assert header[1] == "'=axis"
    assert [row[1] for row in rows] == [*(f"'{value}" for value in values[:6]), *values[6:]]


def test_junit_has_the_verdict_and_every_cell():
    suites = ElementTree.fromstring(render_junit(full_view(HOSTILE)))
    assert [suites.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["18", "3", "0", "5"]
    verdict, crash, _ = suites.iter("failure")
    assert verdict.get("message").startswith("diverged: pkg.reader changes the loss</script>")
    assert "TypeError: no such argument" in crash.text


def test_in_junit_an_open_verdict_is_an_error():
    def results(verdict):
        return [child.tag for child in ElementTree.fromstring(render_junit(view_of([], verdict=verdict)))[0][0]]

    assert results("inconclusive") == ["error"]
    assert results("within-noise") == ["system-out"]


def test_findings_show_in_a_notebook_and_stay_findings(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    view = full_view(HOSTILE)
    findings = shown(view)
    assert isinstance(findings, Findings)
    assert pickle.loads(pickle.dumps(findings)).to_dict() == view.findings.to_dict()
    assert repr(findings).startswith("diverged: pkg.reader")
    assert repr(replace(findings, verdict="inconclusive")).startswith("inconclusive: ")
    fragment = findings._repr_html_()
    assert "pkg.reader (culprit)" in fragment
    assert "loss by step" in fragment
    assert "<script" not in fragment
    assert "\x1b" not in fragment
