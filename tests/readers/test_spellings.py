"""Runs that write one name or one value in several ways."""

import json
import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import orchestrator
from orchestrator.readers.spellings import name_spellings, value_spellings
from tests.readers.logs.test_logs import WRITTEN


@pytest.mark.parametrize(
    "texts", [("2500", "2500.0", "2.5e3"), ("1e-5", "1e-05", "0.00001", "1.0E-5"), (".5", "0.5"), ("true", "True")]
)
def test_values_that_mean_the_same(texts):
    assert set(value_spellings(texts).values()) == {texts[0]}


@given(st.lists(st.text("0123456789.,-+eE", max_size=6)))
def test_no_value_becomes_another_number(texts):
    for text, chosen in value_spellings(texts).items():
        assert text == chosen or float(text.replace(",", ".")) == float(chosen.replace(",", "."))


def test_versions_codes_and_thousands_stay_apart():
    texts = ["3.1", "3.10", "10", "010", "1", "1.000", "1,000", "adam", "Adam", "9007199254740993", "9007199254740992"]
    assert value_spellings(texts) == {text: text for text in texts}


def test_names_are_one_unless_a_run_has_both():
    runs = [["TRAIN_LOSS", "T", "t"], ["train_loss", "t"], ["train/loss"], ["train_loss"]]
    assert set(name_spellings(runs).values()) == {"train_loss", "T", "t"}
    assert name_spellings(runs, ["Train Loss"])["train/loss"] == "Train Loss"


def summary(findings):
    metrics = sorted(found.metric.lower() for found in findings.metrics)
    return findings.verdict, metrics, [term.levels for term in findings.ranking], findings.warnings


@pytest.mark.parametrize(
    ("tool", "files", "old", "new"),
    [
        ("transformers", "*/seed1/*/trainer_state.json", '"max_steps": 24', '"max_steps": 24.0'),
        ("transformers", "*/seed1/*/trainer_state.json", '"loss"', '"TRAIN_LOSS": 1, "LOSS"'),
        ("transformers", "*/seed1/*/trainer_state.json", '"step"', '"Step"'),
        ("lightning_csv", "version_[01]/metrics.csv", "train_loss", "TRAIN_LOSS"),
        ("lightning_csv", "version_1/hparams.yaml", "lr: 0.05", "LR: 5e-2"),
    ],
)
def test_logs_give_the_result_of_the_clean_ones(tmp_path, tool, files, old, new):
    shutil.copytree(WRITTEN / tool, tmp_path / tool)
    (*paths,) = (tmp_path / tool).glob(files)
    for path in paths:
        path.write_text(path.read_text().replace(old, new))
    assert new in paths[0].read_text()
    changed, clean = (summary(orchestrator.analyze(folder / tool)) for folder in (tmp_path, WRITTEN))
    assert changed[:2] == clean[:2] and changed[3] == clean[3]
    assert [sorted(levels.values()) for levels in changed[2]] == [sorted(levels.values()) for levels in clean[2]]


@pytest.mark.parametrize("form", ["jsonl", "csv", "frame"])
def test_a_table_that_was_joined_from_two_tools(tmp_path, form):
    rows = [
        {"batch": batch, "seed": seed, "loss": batch + seed / 10}
        if seed % 2
        else {"batch": float(batch), "SEED": seed, "LOSS": batch + seed / 10}
        for batch in (32, 64)
        for seed in range(6)
    ]
    (tmp_path / "jsonl").write_text("\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows, dtype=object).to_csv(tmp_path / "csv", index=False)
    findings = orchestrator.analyze(pd.DataFrame(rows) if form == "frame" else tmp_path / form, axes="batch")
    assert summary(findings)[:2] == ("diverged", ["loss"])
    assert len(findings.ranking[0].levels) == 2 and "6 seeds" in findings.evidence
