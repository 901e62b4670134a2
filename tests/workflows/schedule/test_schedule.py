"""Every test has a home folder of its own, and stand-ins for the schedulers' programs come first on its PATH."""

import json
import os
import plistlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from orchestrator.errors import InputError, OrchError
from orchestrator.workflows.schedule.jobs import ScheduledJob, make_job
from orchestrator.workflows.schedule.run import schedule
from tests.support import ROOT, orch, require

CRONTAB = """#!/bin/sh
if [ "$1" = - ]; then cat > "$HOME/crontab"
elif [ -f "$HOME/refusal" ]; then cat "$HOME/refusal" >&2; exit 1
elif [ -f "$HOME/crontab" ]; then cat "$HOME/crontab"
else echo "no crontab for you" >&2; exit 1; fi
"""
RECORDER = """#!/bin/sh
echo "$@" >> "$HOME/calls"
if [ -f "$HOME/refusal" ]; then cat "$HOME/refusal" >&2; exit 1; fi
"""
MATRIX = [Path("toy.yaml")]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home, project = tmp_path / "home", tmp_path / "it's 100% $x é"
    (home / "bin").mkdir(parents=True)
    for name, text in {"crontab": CRONTAB, "systemctl": RECORDER, "launchctl": RECORDER}.items():
        (home / "bin" / name).write_text(text)
        (home / "bin" / name).chmod(0o755)
    project.mkdir()
    (project / "train.py").write_text("import sys\nprint('loss', 1 + int(sys.argv[1]) / 100)\n")
    for name in ("toy", "other"):
        (project / f"{name}.yaml").write_text("command: python train.py {seed}\nseeds: 2\nmetrics: [loss]\n")
    monkeypatch.chdir(project)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name in ("XDG_CONFIG_HOME", "ORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


def scheduled(scheduler, action="print", at="02:00", matrices=MATRIX):
    return schedule(make_job(matrices, at, []), scheduler, action)


def run_as_cron(line, home):
    """cron ends the command at a bare percent sign, drops the backslash before any other, and sets few variables."""
    command = re.split(r"(?<!\\)%", line.split(" ", 5)[5])[0].replace(r"\%", "%")
    bare = {"HOME": str(home), "LOGNAME": "user", "PATH": "/usr/bin:/bin", "SHELL": "/bin/sh"}
    return subprocess.run(["/bin/sh", "-c", command], env=bare, cwd=home, capture_output=True, text=True)


def test_the_cron_line_runs_a_night_in_crons_bare_environment(home):
    line = orch("schedule", "toy.yaml", "--at", "3:05", "--with", "cron").stdout
    assert line.startswith("5 3 * * * ") and line.count("\n") == 1
    assert not (home / "crontab").exists()
    done = run_as_cron(line, home)
    (log,) = Path(".orch/logs").iterdir()
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), log.read_text()
    assert "toy baseline" in log.read_text()
    assert Path(".orch/baselines/toy.json").is_file()


def test_variables_too_long_for_a_cron_line_still_arrive(home, monkeypatch):
    value = "back\\slash % " * 200
    monkeypatch.setenv("PIP_FIND_LINKS", value)
    monkeypatch.setattr(ScheduledJob, "command", ["printenv", "PIP_FIND_LINKS"])
    line = scheduled("cron").files["crontab"]
    assert len(line.encode()) < 1000
    assert run_as_cron(line, home).returncode == 0
    assert next(Path(".orch/logs").iterdir()).read_text() == f"{value}\n"


def test_cron_install_and_remove_repeat_safely_and_leave_other_entries_alone(home):
    theirs = b"MAILTO=me\n\n# caf\xe9\n0 1 * * * backup # orch-like\n"
    (home / "crontab").write_bytes(theirs)
    scheduled("cron", "install", matrices=[Path("other.yaml")])
    with_other = (home / "crontab").read_bytes()
    for at in ("02:00", "02:00", "04:30"):
        scheduled("cron", "install", at)
    assert with_other.startswith(theirs)
    assert re.fullmatch(rb"30 4 .*toy\.yaml.*\n", (home / "crontab").read_bytes().removeprefix(with_other))
    Path("toy.yaml").unlink()
    assert [scheduled("cron", "remove").notes[0].startswith("Removed") for _ in range(2)] == [True, False]
    assert (home / "crontab").read_bytes() == with_other


def test_a_first_crontab_is_made_but_one_that_cannot_be_read_is_never_overwritten(home):
    scheduled("cron", "install")
    before = (home / "crontab").read_text()
    (home / "refusal").write_text("crontabs/you: Permission denied")
    with pytest.raises(OrchError, match="Permission denied"):
        scheduled("cron", "install", "05:00")
    assert (home / "crontab").read_text() == before


def test_systemd_units_pass_verify_and_install_repeats_safely(home):
    require(shutil.which("systemd-analyze"), "systemd-analyze")
    folder = home / ".config/systemd/user"
    folder.mkdir(parents=True)
    (folder / "theirs.timer").write_text("[Timer]\n")
    for at in ("02:00", "23:59"):
        scheduled("systemd", "install", at)
    service, timer = sorted(folder.glob("orch-*"))
    assert "OnCalendar=*-*-* 23:59:00" in timer.read_text()
    assert '100%% $$x é/toy.yaml"' in service.read_text()
    verified = subprocess.run(["systemd-analyze", "verify", service, timer], capture_output=True, text=True)
    assert verified.returncode == 0 and "orch-" not in verified.stderr, verified.stderr
    for _ in range(2):
        scheduled("systemd", "remove")
    assert [path.name for path in folder.iterdir()] == ["theirs.timer"]
    calls = (home / "calls").read_text().splitlines()
    assert f"--user enable {timer.name}" in calls and f"--user disable --now {timer.name}" in calls


@pytest.mark.parametrize("scheduler", ["systemd", "launchd"])
def test_an_install_that_the_scheduler_refuses_is_an_error(home, scheduler):
    (home / "refusal").write_text("Failed to connect")
    with pytest.raises(OrchError, match="Failed to connect"):
        scheduled(scheduler, "install")


def test_the_launch_agent_loads_with_plistlib(home):
    for _ in range(2):
        scheduled("launchd", "install", "02:15")
    (path,) = (home / "Library/LaunchAgents").iterdir()
    agent = plistlib.loads(path.read_bytes())
    assert agent["StartCalendarInterval"] == {"Hour": 2, "Minute": 15}
    assert agent["ProgramArguments"][-2:] == ["nightly", str(Path("toy.yaml").resolve())]
    assert os.path.isabs(agent["ProgramArguments"][0]) and Path(agent["StandardOutPath"]).parent.is_dir()
    scheduled("launchd", "remove")
    assert not path.exists()


def test_the_generated_and_the_shipped_workflow_pass_actionlint():
    require(shutil.which("actionlint"), "actionlint")
    for _ in range(2):
        scheduled("github", "install", "02:15")
    (path,) = Path(".github/workflows").iterdir()
    workflow = yaml.safe_load(path.read_text())
    assert workflow[True]["schedule"] == [{"cron": "15 2 * * *"}]  # YAML reads the key `on` as true
    assert "orch nightly toy.yaml" in path.read_text() and str(Path.cwd()) not in path.read_text()
    shipped = ROOT / ".github/workflows/orch-nightly.yml"
    assert "orch nightly matrices/nightly.yaml" in shipped.read_text()
    linted = subprocess.run(["actionlint", path, shipped], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
    scheduled("github", "remove")
    assert not path.exists()


@pytest.mark.parametrize("scheduler", ["cron", "systemd", "launchd", "github"])
def test_no_secret_reaches_a_schedulers_file(scheduler, monkeypatch):
    monkeypatch.setenv("ORCH_WEBHOOK_URL", "http://127.0.0.1:9/hook/s3cr3t-path")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://user:s3cr3t-word@127.0.0.1:9/simple")
    done = scheduled(scheduler)
    stored = [path.read_text() for path in Path(".orch").rglob("*.sh")]
    assert "s3cr3t" not in json.dumps([done.files, done.notes, stored])
    assert "ORCH_WEBHOOK_URL" in " ".join(done.notes)


@pytest.mark.parametrize(
    ("matrix", "at", "flags", "message"),
    [
        ("toy.yaml", "24:00", [], "HH:MM"),
        ("toy.yaml", "2am", [], "HH:MM"),
        ("missing.yaml", "02:00", [], "missing.yaml"),
        ("two\nlines.yaml", "02:00", [], "control character"),
        ("toy.yaml", "02:00", ["--set", "env.HF_TOKEN=abcdefgh"], "--env-file"),
    ],
)
def test_bad_input_installs_nothing(home, matrix, at, flags, message):
    with pytest.raises(InputError, match=message):
        schedule(make_job([Path(matrix)], at, flags), "cron", "install")
    assert not (home / "crontab").exists()


def test_workflows_have_plain_names_and_each_job_replaces_only_its_own():
    def names():
        return sorted(path.name for path in folder.iterdir())

    folder = Path(".github/workflows")
    Path("other").mkdir()
    for name in ("toy.yaml", "train.py"):
        shutil.copy(name, "other")
    first, second = (make_job([Path(path)], "02:00", []) for path in ("toy.yaml", "other/toy.yaml"))
    schedule(first, "github", "install")
    text = (folder / "orch-toy.yml").read_text()
    released_name = f"{yaml.safe_load(text)['concurrency']['group']}.yml"
    (folder / "orch-toy.yml").rename(folder / released_name)
    for job in (first, second, first, second):
        schedule(job, "github", "install")
    assert names() == ["orch-toy-2.yml", "orch-toy.yml"] and (folder / "orch-toy.yml").read_text() == text
    (folder / released_name).write_text(text)
    schedule(first, "github", "remove")
    assert names() == ["orch-toy-2.yml"] and "nightly other/toy.yaml" in (folder / "orch-toy-2.yml").read_text()
    schedule(second, "github", "install")
    assert len(names()) == 1
