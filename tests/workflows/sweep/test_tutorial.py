import re
import shlex
import sys

import pytest

from tests.support import ROOT, orch


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the tutorial's NumPy 1.26 has no wheel for this Python")
def test_each_command_of_the_tutorial_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    for name, content in re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    transcript = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    steps = [step.splitlines() for step in transcript.split("$ orch ")[1:]]
    assert len(steps) == 8
    for command, *shown in steps:
        printed = orch(*shlex.split(command), cwd=tmp_path).stdout
        for piece in (piece.strip() for line in shown for piece in line.split("...")):
            assert piece in printed, f"orch {command} printed:\n{printed}"
