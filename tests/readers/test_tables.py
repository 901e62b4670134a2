"""Tables as people really save them, and `orch analyze` on them."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator.errors import InputError
from orchestrator.readers import table_files
from orchestrator.report.exports.sweep import csv_pieces
from orchestrator.workflows.analyze import view_table
from tests.support import ORCH, orch

HEADER = ["python", "site", "seed", "step", "loss"]
ROWS = [
    [python, site, str(seed), str(step), str(round(0.5 + 0.01 * seed + 0.25 * (python == "3.10") + (not step), 2))]
    for python in ("3.1", "3.10")
    for site in ("Zürich", "010")
    for seed in range(3)
    for step in (0, 1000)
]


def joined(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


CLEAN = joined([HEADER, *ROWS])
FRAME = pd.DataFrame(ROWS, columns=HEADER).astype({"seed": int, "step": int, "loss": float})


def read(given, axes=("python", "site"), metric="loss", seed="auto"):
    return view_table(given, axes, metric=metric, seed=seed, step="auto", tolerance={})


def runs_of(view):
    return [
        (run.axes, run.seed, run.curves["loss"].steps.tolist(), run.curves["loss"].values.tolist())
        for run in view.table.runs
    ]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="mes données.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def test_a_clean_table(saved):
    view = read(saved(CLEAN))
    assert runs_of(view)[-1] == ({"python": "3.10", "site": "010"}, "2", [0, 1000], [1.77, 0.77])
    assert (len(view.table.runs), view.findings.culprits) == (12, ("python",))
    assert view.findings.ranking[0].levels == pytest.approx({"3.1": 0.51, "3.10": 0.76})


EUROPEAN = [[*row[:3], row[3].replace("1000", "1.000"), row[4].replace(".", ",")] for row in ROWS]
VARIANTS = {
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "upper-case header": joined([[name.upper() for name in HEADER], *ROWS]),
    "spaces": joined([HEADER, *ROWS], " , ").replace("\n", "  \n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,\n"),
    "title": f"Loss by python, site,,,\nExported on Monday\n\n{CLEAN}Total,,,,24\n",
    "tabs": joined([HEADER, *ROWS], "\t"),
    "decimal commas": joined([HEADER, *EUROPEAN], ";"),
    "fence": f"The runs:\n```csv\n{CLEAN}```\n",
    "Markdown table": joined([["", *row, ""] for row in [HEADER, ["---"] * 5, *ROWS]], "|"),
    "files joined by cat": joined([HEADER, *ROWS[:12], HEADER, *ROWS[12:]]),
    "a row written twice": CLEAN + joined(ROWS[-1:]),
    "JSON Lines": "".join(
        f'{{"python": {a}, "site": "{b}", "seed": {c}, "step": {d}, "loss": {e}}}\n' for a, b, c, d, e in ROWS
    ),
    "JSON array": FRAME.to_json(orient="records", indent=2),
    "Parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_files_runs(saved, variant):
    assert runs_of(read(saved(VARIANTS[variant]))) == runs_of(read(FRAME))


@pytest.mark.parametrize(
    ("cell", "verdict"), [("nan", "diverged"), ("NaN", "diverged"), ("-inf", "diverged"), ("", "inconclusive")]
)
def test_nan_is_an_outcome_and_an_empty_cell_is_missing(saved, cell, verdict):
    rows = [[*row[:4], cell if row[0] == "3.10" else row[4]] for row in ROWS]
    findings = read(saved(joined([HEADER, *rows]))).findings
    assert (findings.verdict, findings.aspect == "non-finite") == (verdict, bool(cell))


def test_a_frames_nan_is_an_outcome_only_where_a_value_was_due(saved):
    frame = pd.DataFrame([(a, s, t) for a in "xy" for s in range(3) for t in range(25)], columns=["a", "seed", "step"])
    frame["loss"] = 1 + 0.01 * frame.seed
    frame["val_loss"] = frame.loss.where(frame.step % 10 == 9)
    assert orchestrator.analyze(frame, ["a"]).verdict == "identical"
    frame.loc[(frame.a == "y") & (frame.step >= 12), "loss"] = np.nan
    for given_as in (frame, saved(frame.to_parquet())):
        findings = orchestrator.analyze(given_as, ["a"])
        assert (findings.culprits, findings.aspect, findings.separation_step) == (("a",), "non-finite", 12)


def test_a_settings_column_is_not_taken_for_an_outcome():
    frame = FRAME.assign(loss=1 + 0.01 * FRAME.seed, batch=np.where(FRAME.python == "3.1", 32, 64))
    findings = orchestrator.analyze(frame, ["python", "site"])
    assert (findings.verdict, len(findings.warnings)) == ("identical", 1)
    assert findings.warnings[0].startswith("Taken for settings, and not judged: batch.")


def test_runs_that_differ_in_a_column_that_is_no_axis_stay_apart():
    view = read(FRAME, ["python"])
    assert (len(view.table.runs), view.findings.culprits, view.findings.reproducible) == (12, ("python",), None)
    assert "also differ in site" in view.findings.warnings[0]


def test_curves_with_no_seed_column_are_independent_runs():
    assert [run[2:] for run in runs_of(read(FRAME.drop(columns="seed")))] == [run[2:] for run in runs_of(read(FRAME))]


def test_an_exported_sweep_reads_back_with_no_flags(saved):
    view = read(FRAME.replace({"010": "=1+1"}))
    exported = saved("".join(csv_pieces(view.table)))
    assert runs_of(read(exported, axes=(), metric=None)) == runs_of(view)
    assert read(exported, axes=["python"], metric=None).findings.culprits == ("python",)


def test_findings_show_in_a_notebook():
    findings = orchestrator.analyze(FRAME.replace({"3.10": "<b>"}), axes=["python", "site"], metric="loss", seed="seed")
    assert "python changes loss" in repr(findings)
    assert "&lt;b&gt;" in findings._repr_html_()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        (joined([HEADER]), "no rows below it"),
        (CLEAN.replace("loss", "los"), "no column 'loss'. Did you mean 'los'"),
        (CLEAN.replace("step", "loss"), "'loss' appears twice"),
        (CLEAN.replace("1.51", "oops", 1), "line 4: 'oops' in column 'loss' isn't a number"),
        (CLEAN.replace("1.51", "1,51", 1), "line 4: 6 cells, where the header has 5"),
        (joined([HEADER, ["3.1", "x", "0", "0", '"1,234"']]), "line 2: '1,234' .* decimal comma or a thousands"),
        (CLEAN + joined([[*ROWS[0][:4], "9"]]), "line 26: a second value for step 0"),
        ('{"python": 1, "python": 2}', "line 1: the key 'python' appears twice"),
        ('{"python": 1}\n{"python": ', "line 2: this isn't JSON"),
        ('{"a":' * 5000, "limit of 20 levels"),
        ("a," * 20_000, "limit of 10,000 columns"),
        (FRAME.to_parquet()[:-20], "damaged Parquet"),
        (b"PK\x03\x04", "a workbook"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_table_is_named_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=rf"mes données\.csv.*{message}"):
        read(saved(content))


def test_an_axis_that_is_new_in_every_row_is_refused():
    frame = pd.DataFrame({"path": range(1500), "loss": 1.0})
    with pytest.raises(InputError, match=r"limit of 1,000.*'path' alone has 1,500"):
        read(frame, ["path"])


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with ulimit")
def test_a_huge_file_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(20 * table_files.TEXT_LIMIT)
    capped = ["sh", "-c", 'ulimit -d 2000000 && ulimit -t 30 && exec "$@"', "sh", *ORCH]
    done = subprocess.run([*capped, "analyze", tmp_path / "huge.csv", "--axes", "a"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "huge.csv is over the limit of 512 MiB" in done.stderr


PIECES = [*',;\t|"\n\n{}[]:', "python", "site", "seed", "step", "loss", "1", "0,5", "nan", "é", " ", "\x00", "1e999"]


@settings(max_examples=100)
@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.lists(st.sampled_from(PIECES), max_size=6), st.booleans())
def test_any_damage_gives_a_result_or_a_clear_error(tmp_path_factory, start, length, pieces, as_json):
    text = VARIANTS["JSON Lines"] if as_json else CLEAN
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text[:start] + "".join(pieces) + text[start + length :])
    with contextlib.suppress(InputError):
        assert read(path, metric=None).findings.summary


def test_the_command_gives_json_a_status_and_a_report(saved, orch_home):
    done = orch("analyze", saved(CLEAN), "--axes", "python,site", "--metric", "loss", "--json", "--check", status=1)
    result = json.loads(done.stdout)
    assert (result["verdict"], result["culprits"], result["cells"]["done"]) == ("diverged", ["python"], 12)
    (report,) = orch_home.glob("analyses/*.html")
    assert result["report"] == str(report)
    assert result["summary"] in report.read_text()


@pytest.mark.parametrize(("ids", "falls"), [([], 1), (["run"], 0), (["seed"], 1)])
@pytest.mark.parametrize("order", [["v", "seed", "t"], ["t", "v", "seed"]])
def test_steps_under_an_unusual_name_are_not_taken_for_runs(ids, falls, order):
    random = np.random.default_rng(0)
    rows = [
        {"v": v, "seed": seed, "run": f"{v}{seed}", "t": t, "loss": level + falls / (t + 1) + random.normal(0, 0.01)}
        for v in "ab"
        for seed, level in enumerate(random.normal(1, 0.02, 3))
        for t in range(40)
    ]
    frame = pd.DataFrame(rows).sort_values(order)[["v", *ids, "t", "loss"]]
    with pytest.raises(InputError, match="--step 't'"):
        orchestrator.analyze(frame, axes=["v"], metric="loss")
    assert orchestrator.analyze(frame, axes=["v"], metric="loss", step="t").cells.done == 6
    assert orchestrator.analyze(frame, axes=["v"], metric="loss", step=None).cells.done == 240


@pytest.mark.parametrize("by", ["trial", "loss"])
def test_numbered_replicates_are_runs_even_when_sorted_by_their_result(by):
    for seed in range(20):
        losses = np.random.default_rng(seed).normal(size=40)
        frame = pd.DataFrame({"v": np.repeat(["a", "b"], 20), "trial": [*range(20)] * 2, "loss": losses})
        assert orchestrator.analyze(frame.sort_values(["v", by]), axes=["v"], metric="loss").cells.done == 40
