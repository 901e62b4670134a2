import io
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from rich.cells import cell_len

from orchestrator.analysis.verdict.judging import judge
from orchestrator.records.differences import Difference, Symptom
from orchestrator.records.findings import MetricFindings, Term
from orchestrator.records.runs import Run
from orchestrator.report.terminal.findings import print_comparison, print_view
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.text.notes import worded
from tests.report.views import HOSTILE, LONG_COMMAND, curve, full_view, view_of
from tests.support import ROOT

STYLE = re.compile(r"\x1b\[[\d;]*m")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def ordinary_terminal(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


def printed(view, file=None, printer=print_view):
    file = file or io.StringIO()
    screen = Screen(file)
    screen.unicode = False
    printer(view, screen)
    return file.getvalue()


def pair(one, other):
    return [
        Run(id=f"{name}{seed}", axes={"side": name}, seed=str(seed), curves={"loss": curve(np.add(values, seed / 100))})
        for name, values in (("a", one), ("b", other))
        for seed in range(5)
    ]


def test_in_a_pipe_the_first_two_lines_are_the_whole_answer():
    view = full_view()
    text = printed(view)
    assert text.splitlines()[:2] == ["diverged: pkg.reader changes the loss.", view.findings.evidence]
    assert "\x1b" not in text


@pytest.mark.parametrize(("other", "verdict"), [(5.0, "diverged"), (1.0001, "within-noise"), (1.0, "identical")])
def test_the_verdict_word_comes_first_and_once(other, verdict):
    view = view_of(pair(np.ones(20), np.full(20, other)))
    first = printed(replace(view, findings=worded(judge(view.table)))).splitlines()[0]
    assert first.startswith(f"{verdict}: ")
    assert first.lower().replace(" ", "-").count(verdict) == 1


def test_sections_come_in_order():
    titles = ["First difference", "How sure", "Next", "Ranking", "loss by step", "First difference", "Reproducible"]
    titles += ["Symptoms", "Warnings", "Skipped", "Failed", "Report"]
    assert re.findall(f"^({'|'.join(titles)})", printed(full_view()), re.MULTILINE) == titles


def test_cells_are_grouped_by_reason_with_the_end_of_one_log():
    text = printed(full_view())
    assert "  3 cells: no node has cuda\n  2 cells: tf32 means nothing on a cpu\n" in text
    assert "Failed: 2 cells with torch=2.0.1 pkg.reader=2.0\n  | line 23\n" in text
    assert text.count("TypeError: no such argument") == 1
    assert "/store/cells/cell201/log.txt" in text


@pytest.mark.parametrize("width", [50, 80])
def test_on_a_terminal_only_commands_and_paths_pass_the_edge(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    lines = STYLE.sub("", printed(full_view(), Terminal())).splitlines()
    too_long = [line.strip() for line in lines if cell_len(line) > width and "/store/" not in line]
    assert too_long == [LONG_COMMAND]


def test_a_long_axis_name_keeps_the_table_within_the_width():
    name = "env.PYTORCH_CUDA_ALLOC_CONF:env.TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
    ranking = (Term(term=name, share=0.9, effect=0.123, interval=(0.11, 0.13), p=0.001),)
    text = printed(view_of([], ranking=ranking, noise_share=0.1))
    assert name in text
    assert "90%" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_small_culprit_is_never_folded_into_the_rest():
    ranking = tuple(Term(term=f"axis{place}", share=0.05, culprit=place == 11) for place in range(16))
    text = printed(view_of([], ranking=ranking, noise_share=0.2))
    assert "axis11 (culprit)" in text
    assert re.search(r"10 smaller terms +50%", text)
    assert re.search(r"seed noise +20%", text)


def test_a_cost_is_given_with_its_size():
    term = Term(term="torch", share=0.99, culprit=True, levels={"1.13.1": 2e8, "2.0.1": 2.5e8})
    cost = MetricFindings(metric="host_memory", verdict="diverged", culprits=("torch",), ranking=(term,))
    assert "Costs differ: host_memory 1.25-fold (by torch)." in printed(view_of([], costs=(cost,)))


def test_many_symptoms_of_one_kind_do_not_hide_another():
    alike = [Symptom(kind="no-gradient", where=f"w{at}", description=f"w{at} has none", when="a=1") for at in range(40)]
    text = printed(view_of([], symptoms=(*alike, Symptom(kind="memory-growth", where="host", when="a=2"))))
    assert "- no-gradient: w0 has none (a=1). The same for w1, w2, w3, w4, w5 and 34 more.\n" in text
    assert "- memory-growth: host (a=2).\n" in text


@pytest.mark.parametrize(
    ("description", "expected"), [("The input has mean 1", "The input has mean 1."), ("NaN", "the input: NaN.")]
)
def test_the_tensor_is_named_once(description, expected):
    difference = Difference(step=0, stage="data", where="the input", kind="material", description=description)
    assert f"\n  {expected}\n" in printed(view_of([], first_difference=difference))


def test_no_color_leaves_no_colour(monkeypatch):
    def has_colour(text):
        return any(30 <= int(code) <= 38 for style in STYLE.findall(text) for code in re.findall(r"\d+", style))

    assert has_colour(printed(full_view(), Terminal()))
    monkeypatch.setenv("NO_COLOR", "1")
    assert not has_colour(printed(full_view(), Terminal()))


def test_users_text_is_neither_markup_nor_an_escape():
    text = STYLE.sub("", printed(full_view(HOSTILE), Terminal()))
    assert "[bold]x[/red]" in text
    assert ":smile:" in text
    assert not re.search("[\x00-\x09\x0b-\x1f\x9b\u202e]", text)


def test_a_secret_is_masked(monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2hunter2")
    text = printed(full_view(" hunter2hunter2 https://me:swordfish@tracker.invalid"))
    assert "hunter2" not in text
    assert "swordfish" not in text
    assert "***@tracker.invalid" in text


def test_the_plot_puts_each_line_where_its_values_are():
    rows = [
        line.partition("|")[2] for line in printed(view_of(pair(np.linspace(9, 1, 500), np.full(500, 9)))).split("\n")
    ]
    rows = [row for row in rows if row]
    assert set(rows[0]) == {"=", "o"}
    assert rows[0][-1] == "o"
    assert rows[-1][-1] == "*"
    assert [row.index("*") for row in rows[1:]] == sorted(row.index("*") for row in rows[1:])


def test_the_legend_says_what_the_mean_leaves_out():
    text = printed(view_of(pair([3, 2, 1, 1, 1], [3, 2, np.inf, np.nan, np.nan])))
    assert "* side=a  ends at 1.02" in text
    assert "o side=b  NaN or infinite in 5 of 5 runs" in text


def test_one_number_a_run_is_shown_as_marks_on_a_scale():
    text = printed(view_of(pair([1.0], [9.0])))
    assert re.search(r"side=a  \*\.+  1\.02\n  side=b  \.+\*  9\.02", text)


def test_a_comparison_lists_the_layers():
    text = printed(full_view().findings.comparison, printer=print_comparison)
    assert text.startswith("First difference: step 3, in the data (material")
    assert "The bits differ earlier, at step 0, in the gradients: lstm.bias" in text
    assert re.search(r"head +0\.5 +1\.2 +NaN", text)


def test_a_real_terminal_in_an_ascii_locale_needs_no_heavy_import():
    program = (
        "import sys; from tests.report.views import full_view;"
        "from orchestrator.report.terminal.findings import print_view;"
        "print_view(full_view(' \\xe9 \\xb1'));"
        "assert not {'scipy', 'pandas', 'plotly', 'jinja2'} & set(sys.modules)"
    )
    ours, theirs = pty.openpty()
    variables = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0"}
    with subprocess.Popen([sys.executable, "-c", program], stdout=theirs, cwd=ROOT, env=variables) as process:
        os.close(theirs)
        output = b""
        with os.fdopen(ours, "rb") as reader:
            while b"report.html" not in output:
                output += reader.readline() or b"report.html"
            process.wait()
    assert process.returncode == 0
    assert STYLE.sub("", output.decode("ascii")).startswith("diverged: pkg.reader changes the loss \\xe9 +/-.")
