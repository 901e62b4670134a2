"""Every note that the source can make has words, and a note survives the store and a caller's copies."""

import ast
import copy
import inspect
import json
import pickle
import re
from string import Formatter

import pytest

from orchestrator.records.findings import Findings
from orchestrator.records.notes import Note, Sentence
from orchestrator.records.plain import encode
from orchestrator.report.text import notes
from orchestrator.store.encoding import decode
from tests.support import ROOT


def made_in_source():
    for path in (ROOT / "orchestrator").rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "Note":
                code, names = call.args[0], {keyword.arg for keyword in call.keywords}
                if isinstance(code, ast.Constant) and code.value != "text":
                    yield f"{path.name}:{call.lineno}", code.value, names


def test_every_note_has_words_for_its_fields():
    for place, code, names in made_in_source():
        assert code in notes.catalogue(), place
        entry = notes.catalogue()[code]
        if None in names:
            continue
        if callable(entry):
            # A tensor's notes get their subject after they are made.
            subject = {"tensor"} if place.startswith("describing.py") else set()
            signature = inspect.signature(entry)
            signature.bind(**dict.fromkeys(names | (subject & signature.parameters.keys())))
        else:
            used = {name.split(".")[0].split("[")[0] for _, name, _, _ in Formatter().parse(entry) if name}
            assert used <= names, place


@pytest.fixture
def findings(monkeypatch):
    table = {"outer": "{axes:or} in {runs:#run}: {why}", "inner": lambda value: f"{value:.1f} {{braces}}"}
    monkeypatch.setattr(notes, "catalogue", lambda: table)
    note = Note("outer", axes=("a", "{b}"), runs=2, why=Note("inner", value=0.25))
    return notes.worded(Findings(verdict="inconclusive", summary=note, warnings=(note,)))


def test_a_result_has_words_and_codes(findings):
    result = findings.to_dict()
    assert findings.summary == result["summary"] == "a or {b} in 2 runs: 0.2 {braces}"
    assert type(result["summary"]) is str
    assert (result["summary_code"], result["evidence_code"], result["warning_codes"]) == ("outer", None, ["outer"])


def test_a_sentence_survives_copies_and_the_store(findings):
    stored = decode(Findings, json.loads(json.dumps(encode(findings))), ROOT)
    for again in (stored, copy.deepcopy(findings), pickle.loads(pickle.dumps(findings))):
        assert again == findings and isinstance(again.summary, Sentence)
        assert (again.summary.code, again.summary.fields) == ("outer", findings.summary.fields)


UNFAMILIAR = re.compile(
    r"\b(held|hold\w* .* against|dr[ae]w[sn]?|streams?|trails?|tip(s|ped)?|laws?|looks?|faint|kinks?|clean bill"
    r"|mend(s|ed)?|parted|parts? (at|from)|stepped over)\b",
    re.IGNORECASE,
)
ORDINARY = re.compile(r"held-out|look (for|at)", re.IGNORECASE)


def phrases_in(path):
    """Its strings of several words, less the docstrings. A single word is a note's code or a field's name."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    strings = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [re.sub(r"\{[^{}]*\}", "_", text) for text in strings if isinstance(text, str) and " " in text]


def test_sentences_use_the_fields_words():
    phrases = [text for path in (ROOT / "orchestrator/report/text").glob("*.py") for text in phrases_in(path)]
    assert len(phrases) > 500
    assert [text for text in phrases if UNFAMILIAR.search(ORDINARY.sub("", text))] == []
