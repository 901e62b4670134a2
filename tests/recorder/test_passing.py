"""The recorder round commands that need no torch."""

import os
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.environments.formats.descriptions import read_description
from orchestrator.environments.interpreters import find_interpreters, minor
from orchestrator.errors import InputError
from orchestrator.recorder.options import parse
from orchestrator.recorder.plan import merged
from tests.recorder.machines import manifest, members, record, recorder, trace, variables
from tests.support import orch

TALKER = """
import os, sys
sys.stdout.buffer.write(b"caf\\xc3\\xa9 " + sys.stdin.buffer.read() + b"\\rloss 0.5\\n")
print(os.getcwd(), sys.argv[1:], __name__, file=sys.stderr)
sys.exit(7)
"""


def test_the_recorder_is_one_small_file_that_orch_writes(tmp_path):
    orch("record", "--standalone", "r.pyz", cwd=tmp_path)
    assert (tmp_path / "r.pyz").read_bytes() == recorder().read_bytes()
    assert recorder().stat().st_size < 300_000


@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_it_runs_on_the_oldest_and_a_new_python(tmp_path, version):
    python = next((path for found, path in find_interpreters().items() if minor(found) == version), None)
    if python is None:
        pytest.skip(f"needs Python {version}")
    (tmp_path / "t.py").write_text("for n in range(3):\n    print('step', n, 'acc', [n / 2 for _ in 'a'][0])\n")
    record(tmp_path, "--metric", "acc", "--with-log", "--with-source", "--", python, "t.py", python=python)
    assert trace(tmp_path / "recording.orch").curves["acc"].values.tolist() == [0, 0.5, 1]
    assert minor(manifest(tmp_path / "recording.orch")["environments"][0]["python"]) == version


@pytest.mark.parametrize("flags", [(), ("--metric", "loss", "--with-log")])
def test_input_output_and_status_pass_through(tmp_path, flags):
    (tmp_path / "t.py").write_text(TALKER)
    command = [sys.executable, "t.py", "--out", "a b", "--"]
    bare = subprocess.run(command, cwd=tmp_path, input="hi", capture_output=True, text=True)
    done = record(tmp_path, "--out", "x.orch", *flags, "--", *command, input="hi", status=7)
    assert done.stdout == bare.stdout
    assert done.stderr.startswith(bare.stderr)
    assert ("It holds no single values from your data" in done.stderr) == (not flags)
    assert {path.name for path in tmp_path.iterdir()} == {"t.py", "x.orch"}


def test_orch_record_takes_the_same_words(tmp_path):
    done = orch(
        "record",
        "--seeds",
        "3,5",
        "--curves-only",
        "--",
        "sh",
        "-c",
        "echo {seed}; exit {seed}",
        cwd=tmp_path,
        status=3,
    )
    assert done.stdout.split() == ["3", "5"]
    assert "No Python 3.8+ reported" in done.stderr
    assert "--watch STEPS" in orch("record", "--help").stdout


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "import os; os.kill(os.getpid(), 15)"])
def test_a_signal_that_ends_the_command_ends_the_recorder(tmp_path, ending):
    (tmp_path / "t.py").write_text(ending)
    bare = subprocess.run([sys.executable, "t.py"], cwd=tmp_path, capture_output=True)
    assert bare.returncode < 0
    record(tmp_path, "--", sys.executable, "t.py", status=bare.returncode)
    assert manifest(tmp_path / "recording.orch")["runs"][0]["failure"] == "killed"


def test_a_schedulers_signals_reach_the_command_and_no_further_seed_starts(tmp_path):
    (tmp_path / "t.py").write_text(
        "import signal, sys, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('saved', flush=True))\n"
        "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n"
        "print('ready', flush=True)\n"
        "while True: time.sleep(0.01)\n"
    )
    command = [sys.executable, recorder(), "--seeds", "2", "--curves-only", "--", sys.executable, "t.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=variables(), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "saved\n"
        process.terminate()
    assert process.returncode == 0
    assert [run["failure"] for run in manifest(tmp_path / "recording.orch")["runs"]] == ["killed"]


PRIVATE = """
import os, sys
print("connecting with", os.environ["HF_TOKEN"], sys.argv[2], "as", os.environ["USER"], "from", os.getcwd())
telltale_variable = os.path.expanduser("~") + "/data" + os.environ["HF_TOKEN"]
print("accuracy 0.5 for", os.environ["USER"], "printed words")
raise ValueError("patient Smith in " + telltale_variable)
"""


@pytest.mark.parametrize("flags", [(), ("--with-log", "--with-source")])
def test_a_recording_names_no_secret_user_or_home(tmp_path, flags):
    home = tmp_path / "people" / "zelda_k"
    (home / "work").mkdir(parents=True)
    (home / "work" / "t.py").write_text(PRIVATE)
    secrets = {"HF_TOKEN": "s3cr3t-t0ken-value", "OTHER": "unlisted-value"}
    command = [
        sys.executable,
        home / "work/t.py",
        "--api-key",
        "k3y-on-the-line",
        f"--data={home}/x",
        "/scratch/zelda_k/y",
    ]
    command.append("https://me:pa55word@example.invalid/z")
    env = {"HOME": str(home), "USER": "zelda_k", **secrets}
    record(home / "work", "--metric", "accuracy", *flags, "--", *command, env=env, status=1)
    found = members(home / "work/recording.orch")
    text = repr(found)
    for private in ("zelda_k", "people", *secrets.values(), "k3y-on-the-line", "pa55word"):
        assert private not in text
    for asked_for in ("telltale_variable", "printed words", "patient Smith"):
        assert (asked_for in text) == bool(flags)
    written = manifest(home / "work/recording.orch")
    assert written["command"][1:6] == ["./t.py", "--api-key", "***", "--data={home}/x", "/scratch/{user}/y"]
    assert (written["format"], written["runs"][0]["error"]) == (2, "ValueError")
    assert written["runs"][0]["traceback"][0]["line"] == 6


def test_a_package_that_came_from_no_index_is_compared_but_never_asked_of_one(tmp_path):
    for name, installer in (("mine-1.0", "pip"), ("theirs-2.0", "conda")):
        (metadata := tmp_path / f"libs/{name}.dist-info").mkdir(parents=True)
        (metadata / "INSTALLER").write_text(f"{installer}\n")
        (metadata / "direct_url.json").write_text("{}")
    record(tmp_path, "--", sys.executable, "-c", "pass", env={"PYTHONPATH": "libs"})
    found = read_description(tmp_path / "recording.orch")
    assert (found.native["mine"], found.requirements["theirs"]) == ("1.0", ("theirs==2.0",))
    assert not {"mine", "orch"} & found.requirements.keys()


def test_masks_in_a_printed_command_are_filled_in_again(tmp_path):
    done = record(tmp_path, "--", "echo", "{home}/x", "{user}", env={"HOME": "/home/zed", "USER": "zed"})
    assert done.stdout == "/home/zed/x zed\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--out", "x.orch"], "no command to record"),
        (["--seeds", "many", "--", "true"], "'many' is no whole number"),
        (["--watch", "9-3", "--", "true"], "'9-3' is no step"),
        (["--metric", "a=(", "--", "true"], "no regular expression"),
        (["--seedz", "3", "--", "true"], "--seedz"),
        (["--", "t.py"], "Put `python` before it"),
        (["--out", "t.py", "--", "true"], "would replace something that is no recording"),
        (["--follow", "a.orch", "--", "true"], "add --with-values"),
        (["--follow", "t.py", "--with-values", "--", "true"], "t.py is damaged, or is no recording"),
        (["--follow", "a.orch", "--steps", "3", "--", "true"], "--follow has its seed and steps"),
    ],
)
def test_bad_flags_are_refused_before_anything_runs(tmp_path, words, said):
    (tmp_path / "t.py").write_text("mine")
    done = record(tmp_path, *words, status=2)
    assert said in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == ["t.py"]
    assert (tmp_path / "t.py").read_text() == "mine"


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9)), min_size=1))
def test_watched_steps_are_those_asked_for_and_the_gaps_of_one(spans):
    windows = [[first, first + more] for first, more in spans]
    assert parse(["--watch", ",".join(f"{a}-{b}" for a, b in windows), "true"], "orch record").watch == windows
    asked, got = (
        {step for first, last in each for step in range(first, last + 1)} for each in (windows, merged(windows))
    )
    assert got == asked | {step + 1 for step in asked if step + 2 in asked}


@given(st.sampled_from(["--seeds", "--steps", "--watch", "--metric", "--orders"]), st.text(max_size=12))
def test_any_value_is_taken_or_refused_in_words(flag, text):
    try:
        assert parse([f"{flag}={text}", "--", "true"], "orch record").command == ["true"]
    except InputError as error:
        assert flag in str(error)


def test_it_says_when_the_projects_code_came_from_outside_its_folder(tmp_path):
    for folder in ("job", "checkout/mylib"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "job/t.py").write_text("import json, numpy, mylib.model")
    for name, rate in (("a", 1), ("b", 20)):
        (tmp_path / "checkout/mylib/model.py").write_text(f"RATE = {rate}")
        words = ["--out", f"{name}.orch", "--", sys.executable, "t.py"]
        done = record(tmp_path / "job", *words, env={"PYTHONPATH": str(tmp_path / "checkout")})
        assert "The code of mylib came from outside this folder" in done.stderr
    said = " ".join(orch("diff", "a.orch", "b.orch", cwd=tmp_path / "job", status=None).stdout.split())
    assert "ran different code, in module mylib.model" in said and "In b, the code of mylib came from outside" in said


@pytest.mark.parametrize("start", [("sh", "run.sh"), ("env", "PYTHONPATH=src", "python", "t.py"), ("python", "go.py")])
def test_a_launcher_that_replaces_pythonpath_keeps_the_probe(tmp_path, start):
    (tmp_path := tmp_path / "it's here").mkdir()
    (tmp_path / "src").mkdir()
    (tmp_path / "src/mine.py").touch()
    (tmp_path / "t.py").write_text("import mine; open('best.pt', 'w'); print('ran')")
    (tmp_path / "run.sh").write_text("export PYTHONPATH=src; python t.py")
    (tmp_path / "go.py").write_text(
        "import subprocess, sys; subprocess.run([sys.executable, 't.py'], env={'PYTHONPATH': 'src'})"
    )
    (tmp_path / "best.pt").write_text("mine")
    done = record(tmp_path, "--steps", "3", "--", *start, env={"TMPDIR": str(tmp_path)})
    assert (done.stdout, (tmp_path / "best.pt").read_text()) == ("ran\n", "mine")
