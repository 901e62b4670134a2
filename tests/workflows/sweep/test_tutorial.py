"""The tutorial's commands, typed into a shell. The README shows some of them, and its lines are checked too."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support import ROOT
from tests.transcripts import assert_shows, transcript

TUTORIAL, README = ((ROOT / name).read_text() for name in ("docs/tutorial.md", "README.md"))
GIT_USER = {f"GIT_{role}_{key}": "test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
OLD_NUMPY = pytest.mark.skipif(sys.version_info >= (3, 13), reason="NumPy 1.26 has no wheel for this Python")
PARTS = [
    pytest.param(["Does it matter"], marks=OLD_NUMPY),
    pytest.param(["Are these two the same", "Is this one right"]),
    pytest.param(["A resume"], marks=pytest.mark.slow),
    pytest.param(["Another machine"], marks=[OLD_NUMPY, pytest.mark.slow]),
    pytest.param(["Every night"], marks=[OLD_NUMPY, pytest.mark.slow]),
]


def steps_of(titles):
    return [
        step for section in TUTORIAL.split("\n## ") if section.startswith(tuple(titles)) for step in transcript(section)
    ]


def with_old_numpy(folder):
    install = [find_uv_bin(), "pip", "install", "-q", "--python", sys.executable, "--target", folder, "numpy==1.26.4"]
    subprocess.run(install, check=True)
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("titles", PARTS, ids=lambda titles: titles[0])
def test_each_command_prints_what_the_pages_show(tmp_path, tmp_path_factory, titles):
    for name, content in re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", TUTORIAL, re.DOTALL):
        (tmp_path / name).write_text(content)
    here = os.environ | GIT_USER | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command, shown in steps_of(titles):
        variables = here | with_old_numpy(tmp_path_factory.mktemp("there")) if command.endswith("# there") else here
        done = subprocess.run(["bash", "-c", command], cwd=tmp_path, env=variables, capture_output=True, text=True)
        is_an_alarm = bool(shown) and bool(re.match(r"different:|failed:|\S+ regressed:", shown[0]))
        assert done.returncode == int(is_an_alarm), f"{command}\n{done.stdout}\n{done.stderr}"
        assert_shows(shown, done.stdout)
        assert_shows(dict(transcript(README)).get(command, []), done.stdout)


def test_no_command_of_the_pages_is_left_out():
    steps = [step for part in PARTS for step in steps_of(part.values[0])]
    assert steps == transcript(TUTORIAL)
    assert dict(transcript(README)).keys() <= dict(steps).keys()
