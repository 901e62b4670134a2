import io
from dataclasses import replace

import pytest

from orchestrator.records.explanations import Explanation, ShownValue, SourceLine
from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note
from orchestrator.records.plain import encode
from orchestrator.report.exports.markdown import render_markdown
from orchestrator.report.pages.sweep import render_html
from orchestrator.report.terminal.findings import print_view
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.notes import worded
from orchestrator.store.encoding import decode
from tests.report.views import full_view

FOUND = Explanation(
    file="data.py",
    line=30,
    code="ink = read(file) <b and 1",
    step=0,
    stage="data",
    cause="result-differs",
    summary=Note("equal-arguments", call="pictures.read", changes=None),
    stack=(SourceLine(file="train.py", line=72),),
    values=(ShownValue(name="read(file)", sides=("uint8", "bool")),),
    labels=("old", "new"),
)


def view():
    whole = full_view()
    return replace(whole, findings=replace(whole.findings, explanation=worded(FOUND)))


def in_the_terminal(shown):
    print_view(shown, Screen(out := io.StringIO(), plain=True))
    return out.getvalue()


@pytest.mark.parametrize("render", [in_the_terminal, render_markdown, render_html])
def test_every_format_leads_with_the_line(render):
    text = render(view())
    places = [text.index(part) for part in ("data.py:30", "ink = read(file)", "uint8", "train.py:72", "Ranking")]
    assert places == sorted(places)
    assert render is not render_html or "<b and" not in text


def test_an_explanation_is_stored_whole(tmp_path):
    findings = view().findings
    assert decode(Findings, encode(findings), tmp_path).to_dict()["explanation"] == findings.to_dict()["explanation"]
