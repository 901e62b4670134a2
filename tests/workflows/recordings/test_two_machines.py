"""From two recordings to the verdict and the line."""

import itertools
import re
import shutil
import signal

import mlflow
import pytest

import orchestrator
from orchestrator.errors import InputError
from orchestrator.workflows.recordings.pairs import compare_recordings, explain_recordings, verify_recordings
from tests.recorder.machines import members, repacked
from tests.support import ROOT, orch, orch_json
from tests.workflows.recordings.toy import CHECK, LOAD, SCRIPT, Machine

OLD = ROOT / "tests/store/format-2-recordings"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    inbox = tmp_path_factory.mktemp("inbox")
    for name, quirks in (("good", ""), ("bad", "load@0")):
        Machine(name, inbox, quirks).record("--seeds", "3", "--metric", "error", arguments=["60"])
    Machine("plain", inbox).record(arguments=["60"])
    return inbox


@pytest.fixture
def inbox(recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(recorded, tmp_path / "inbox"))
    return tmp_path / "inbox"


def test_analyze_gives_the_verdict_the_line_and_the_curves_in_mlflow(inbox):
    found = orch_json("analyze", "good.orch", "bad.orch", "--check", status=1)
    assert (found["verdict"], found["culprits"]) == ("diverged", ["recording"])
    assert found["ranking"][0]["levels"].keys() == {"good", "bad"}
    assert [found["explanation"][key] for key in ("file", "line", "call", "code")] == [
        "train.py",
        LOAD,
        "toylib.load",
        "",
    ]
    assert [(each["label"], each["device"], each["runs"]) for each in found["recordings"]] == [
        ("good", "cpu", 3),
        ("bad", "cpu", 3),
    ]
    client = mlflow.MlflowClient(found["tracking_uri"])
    runs = client.search_runs(
        [client.get_experiment_by_name(found["experiment"]).experiment_id], "params.recording = 'bad'"
    )
    assert [len(client.get_metric_history(run.info.run_id, "loss")) for run in runs] == [60] * 3
    printed = orch("report").stdout
    assert f"train.py:{LOAD}" in printed
    assert "good: 3 runs of 60 steps on cpu" in printed
    page = orch("report", "good.orch", "bad.orch", "--format", "html", "-o", "-").stdout
    assert f"train.py:{LOAD}" in page
    assert not re.search(r"src:[0-9a-f]{10}", printed + page)


def test_the_function_judges_recordings_and_writes_nothing(inbox, orch_home):
    assert orchestrator.analyze(["good.orch", "bad.orch"]).explanation.line == LOAD
    assert not list(orch_home.iterdir())
    [step] = orchestrator.analyze(["bad.orch", "good.orch"]).next_steps
    assert step.command == "orch bisect --good good.orch --bad bad.orch --set metrics=error -- python train.py 60"


def test_the_commands_on_a_pair(inbox):
    first = orch_json("compare", "plain.orch", "bad.orch", "--check", status=1)["first_difference"]
    assert (first["step"], first["stage"], first["kind"]) == (0, "data", "material")
    assert orch_json("explain", "plain.orch", "bad.orch")["explanation"]["line"] == LOAD
    different = orch_json("verify", "plain.orch", "bad.orch", status=1)
    assert (different["verdict"], different["explanation"]["line"]) == ("different", LOAD)
    assert (
        "same: recording=plain and recording=good agree over 60 steps"
        in orch("verify", "plain.orch", "good.orch").stdout
    )
    assert "No suspects" in orch("diff", "plain.orch", "good.orch").stdout
    [suspect] = orch_json("diff", "--good", "plain.orch", "--bad", "bad.orch")["suspects"]
    assert (suspect["name"], suspect["good"], suspect["bad"]) == ("toylib", ["1.0"], ["2.0"])


def test_the_lines_text_is_shown_only_from_a_script_that_has_it(inbox):
    (inbox / "train.py").write_text(SCRIPT.replace("batch =", "other ="))
    assert explain_recordings(["good.orch", "bad.orch"])[0].explanation.code == ""
    (inbox / "train.py").write_text(SCRIPT)
    found = explain_recordings(["good.orch", "bad.orch"])[0].explanation
    assert found.code == "batch = toylib.load(rows)"
    assert [value.name for value in found.values] == ["toylib.load(rows)", "rows"]


def test_other_code_is_noticed_and_its_line_shown(inbox):
    edited = SCRIPT.replace("self.last(hidden)", "self.last(hidden * 2)")
    Machine("edited", inbox, script=edited).record("--with-source", arguments=["60"])
    answer, _, about = explain_recordings(["plain.orch", "edited.orch"])
    assert answer.explanation.code == "return self.last(hidden * 2)"
    assert [warning.code for warning in about.warnings] == ["recordings-ran-other-code"]
    assert not explain_recordings(["plain.orch", "good.orch"])[2].warnings


def test_one_run_a_side_asks_for_seeds_where_they_were_made(inbox):
    findings = orchestrator.analyze(["plain.orch", "bad.orch"])
    assert findings.verdict == "inconclusive"
    commands = [step.command for step in findings.next_steps if step.command]
    assert [" --seeds " in command for command in commands] == [True, True, False]
    assert commands[2] == "orch analyze plain-seeds-2.orch bad-seeds-2.orch"


def test_a_shorter_recording_is_no_divergence_and_no_agreement(inbox):
    Machine("short", inbox).record(
        "--seeds", "3", "--steps", "25", "--metric", "error", "--curves-only", arguments=["60"]
    )
    findings = orchestrator.analyze(["good.orch", "short.orch"])
    assert findings.verdict == "inconclusive"
    assert findings.summary.startswith("the runs agree, but only the first 25 steps")
    assert not compare_recordings(["good.orch", "short.orch"])[0].differ


def test_two_recordings_that_were_each_interrupted_are_not_the_same(inbox):
    for name in ("one", "other"):
        script = SCRIPT + "    if step == 12:\n        raise KeyboardInterrupt\n"
        Machine(name, inbox, script=script).record(arguments=["60"], status=-signal.SIGINT)
    found = orch_json("verify", "one.orch", "other.orch", status=3)
    assert (found["verdict"], "interrupted" in found["summary"]) == ("inconclusive", True)
    verdicts = [verify_recordings(["one.orch", "plain.orch"], steps, explain=False)[0].verdict for steps in (13, 14)]
    assert verdicts == ["same", "inconclusive"]


@pytest.mark.parametrize(
    ("harm", "old"), [("lines lost", False), *itertools.product(["missing", "cut", "empty"], [False, True])]
)
def test_a_cut_or_missing_trace_is_damage_and_no_fault_of_the_run(inbox, harm, old):
    def spoil(found):
        whole = found.pop(name := "runs/1/trace.jsonl")
        kept = {"cut": whole[:-9], "empty": b"", "lines lost": b"".join(whole.splitlines(keepends=True)[:5])}
        found.update({name: kept[harm]} if harm in kept else {})

    repacked(OLD / "bad.orch" if old else "bad.orch", "x.orch", spoil)
    with pytest.raises(InputError, match=r"x\.orch is damaged.*runs/1/trace\.jsonl"):
        verify_recordings(["good.orch", "x.orch"], None, explain=False)


def test_an_older_recording_meets_a_new_one_and_is_said_to_hold_values(inbox):
    answer, _, about = explain_recordings([str(OLD / "good.orch"), "bad.orch"])
    assert (answer.explanation.line, answer.explanation.call) == (LOAD, "toylib.load")
    assert [each.holds for each in about.recordings] == [("values",), ()]
    assert not compare_recordings([str(OLD / "good.orch"), "good.orch"])[0].differ


def test_a_crash_has_its_line_without_a_log(inbox):
    Machine("crash", inbox, "raises@7").record(arguments=["60"], status=1)
    found = explain_recordings(["plain.orch", "crash.orch"])[0].explanation
    assert (found.line, found.step) == (CHECK, 7)
    assert "raises TypeError" in found.summary
    assert verify_recordings(["plain.orch", "crash.orch"], None, explain=False)[0].verdict == "different"


CACHING = """
import json, os
if not os.path.exists(cache := os.environ["SHARED"] + "/vocabulary.json"):
    with open(cache, "w") as file:
        json.dump([1], file)
with open(cache) as file:
    json.load(file)
open(os.environ["SHARED"] + "/patient-smith.txt").read()
print("error", os.environ["ORCH_PROBE_SEED"])
"""


def test_a_cache_counts_against_a_recording_only_if_it_was_there_before(inbox, monkeypatch):
    monkeypatch.setenv("SHARED", str(inbox))
    (inbox / "patient-smith.txt").touch()
    for name in ("first", "second", "third"):
        Machine(name, inbox, script=CACHING).record("--seeds", "3", "--metric", "error")
        assert not re.search("smith|vocabulary", repr(members(f"{name}.orch")))
        if name == "first":
            (inbox / "vocabulary.json").write_text("[1]")
        if name == "second":
            (inbox / "vocabulary.json").unlink()
    assert orchestrator.analyze(["first.orch", "third.orch"]).verdict == "identical"
    findings = orchestrator.analyze(["first.orch", "second.orch"])
    assert (findings.verdict, "line 6 of train.py read the cache <path 1>" in findings.summary) == (
        "inconclusive",
        True,
    )


def test_files_that_are_no_pair_are_refused(inbox):
    shutil.copy("good.orch", "copy.zip")
    (inbox / "runs.csv").write_text("a,b\n")
    assert "same recording" in orch("compare", "good.orch", "copy.zip", status=2).stderr
    assert "runs.csv isn't" in orch("analyze", "good.orch", "runs.csv", status=2).stderr
    with pytest.raises(InputError, match=r"Can't read absent\.orch"):
        compare_recordings(["good.orch", "absent.orch"])
    with pytest.raises(InputError, match="Give two recordings"):
        explain_recordings(["good.orch"])


def test_namesakes_are_told_apart_by_their_folders(inbox):
    for name in ("good", "bad"):
        (inbox / name).mkdir()
        shutil.copy(f"{name}.orch", f"{name}/run.orch")
    assert compare_recordings(["good/run.orch", "bad/run.orch"])[0].labels == (
        "recording=good/run",
        "recording=bad/run",
    )
