"""A repository with a pull request, and as much of GitHub's runner as action.yml needs."""

import json
import os
import re
import subprocess
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


def git(folder, *words):
    command = ["git", "-C", folder, "-c", "user.name=orch", "-c", "user.email=orch@localhost", *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, subject, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-qm", subject)
    return git(folder, "rev-parse", "HEAD")


class Origin:
    """`main` has start and moved. `topic` leaves it at start, with change and tip. `merge` joins the two."""

    def __init__(self, folder, start, change, moved):
        self.folder = folder
        git(folder.parent, "init", "-q", "-b", "main", folder)
        self.commits = {"start": commit(folder, "Start", start)}
        git(folder, "checkout", "-qb", "topic")
        self.commits |= {"change": commit(folder, "Tidy <b>up</b>", change), "tip": commit(folder, "Go on", {})}
        git(folder, "checkout", "-q", "main")
        self.commits["moved"] = commit(folder, "Move on", moved)
        git(folder, "checkout", "-q", "--detach")
        git(folder, "merge", "-q", "--no-ff", "-m", "Merge", "topic")
        git(folder, "update-ref", "refs/pull/1/merge", "HEAD")
        self.commits["merge"] = git(folder, "rev-parse", "HEAD")

    def pull_request(self, base="start"):
        return {"pull_request": {"base": {"sha": self.commits[base]}, "head": {"sha": self.commits["tip"]}}}

    def check_out(self, folder, name="merge"):
        """As actions/checkout does by default."""
        git(folder.parent, "init", "-q", folder)
        git(folder, "remote", "add", "origin", self.folder.as_uri())
        git(folder, "fetch", "-q", "--no-tags", "--depth=1", "origin", self.commits[name])
        git(folder, "checkout", "-q", "--detach", "FETCH_HEAD")
        return folder


def lend_packages(folder, *further):
    """An environment that has the tests' own packages without installing them. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "lent.pth").write_text("\n".join(map(str, [*further, sysconfig.get_path("purelib")])))
    return site


@dataclass
class Outcome:
    status: int
    log: str
    summary: str
    outputs: dict[str, str]

    @property
    def commands(self):
        """The lines that the runner would obey."""
        obeyed, resume = [], None
        for line in self.log.splitlines():
            if resume:
                resume = None if line == resume else resume
            elif line.startswith("::stop-commands::"):
                resume = f"::{line.rpartition(':')[2]}::"
            elif line.lstrip().startswith("::") or "##[" in line:
                obeyed.append(line)
        assert resume is None, "later steps couldn't issue commands"
        return obeyed


def run_action(workspace, event, inputs, *, installs=False, variables=None):
    temporary = workspace.parent / "runner temp"
    temporary.mkdir(exist_ok=True)
    files = {name: temporary / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_EVENT_PATH")}
    files["GITHUB_EVENT_PATH"].write_text(json.dumps(event))
    files["GITHUB_STEP_SUMMARY"].write_text("")
    if not installs:
        lend_packages(temporary / "orch-environment", ROOT)
    places = {"GITHUB_ACTION_PATH": ROOT, "RUNNER_TEMP": temporary, "RUNNER_TOOL_CACHE": temporary / "tools", **files}
    job = {name: value for name, value in os.environ.items() if name not in ("ORCH_HOME", "PYTHONPATH")}
    job |= {name: str(path) for name, path in places.items()} | (variables or {})
    context = {f"inputs.{name}": inputs.get(name, about.get("default")) for name, about in ACTION["inputs"].items()}

    def evaluated(expression):
        return next(filter(None, map(context.get, re.findall(r"[\w.-]+", expression))), "")

    log = ""
    for step in ACTION["runs"]["steps"][0 if installs else 1 :]:
        files["GITHUB_OUTPUT"].write_text("")
        (script := temporary / "step.sh").write_text(step["run"])
        done = subprocess.run(
            [Path("/bin", step["shell"]), "--noprofile", "--norc", "-eo", "pipefail", script],
            cwd=workspace,
            env=job | {name: evaluated(value) for name, value in step.get("env", {}).items()},
            capture_output=True,
            text=True,
        )
        log += done.stdout + done.stderr
        written = re.findall(
            r"^(\w+)(?:=([^\n]*)|<<(\w+)\n(.*?)\n\3)$", files["GITHUB_OUTPUT"].read_text(), re.M | re.S
        )
        context |= {f"steps.{step['id']}.outputs.{name}": short or long for name, short, _, long in written}
        if done.returncode:
            break
    outputs = {name: evaluated(about["value"]) for name, about in ACTION["outputs"].items()}
    return Outcome(done.returncode, log, files["GITHUB_STEP_SUMMARY"].read_text(), outputs)
