"""Runs orch as a user does."""

import html
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
ORCH = [sys.executable, "-m", "orchestrator"]


def orch(*words, cwd=None, env=None, status=0):
    """Runs the command and checks its exit status, unless `status` is None."""
    done = subprocess.run(
        [*ORCH, *map(str, words)], cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    assert status is None or done.returncode == status, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    assert "Note('" not in done.stdout + done.stderr, "a note was shown without its words"
    return done


def orch_json(command, *words, **options):
    return json.loads(orch(command, "--json", *words, **options).stdout)


def offered_commands(page):
    """What a page offers to copy, each as the words after `orch`."""
    texts = re.findall(r'class="command"><pre><code>orch (.*?)</code>', Path(page).read_text())
    return [shlex.split(html.unescape(text)) for text in texts]


def require(present, what):
    """Skips on a machine that lacks a program. CI installs them all, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
