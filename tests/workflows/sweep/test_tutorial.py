import re
import shlex
import sys

import pytest

from tests.support import ROOT, orch


def steady(line):
    """Less what differs between machines: ids, times and the last digits of measurements. Versions and steps stay."""
    line = re.sub(
        r"\b[0-9a-f]{8,18}\b(?![.\d])|[\d.]+ s\b|\d+(?= seed deviations)", "#", re.sub(r"(\.\d{4})\d+", r"\1", line)
    )
    return re.sub(r"(?<![\d.])\d+\.\d+(?!\.?\d)", lambda number: f"{float(number[0]):.2g}", line).split()


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="the tutorial's NumPy 1.26 has no wheel for this Python")
@pytest.mark.parametrize(
    ("part", "commands"),
    [
        ("It broke after an upgrade", 8),
        pytest.param("Is my resume or accumulation right?", 2, marks=pytest.mark.slow),
        pytest.param("Watch it every night", 2, marks=pytest.mark.slow),
    ],
)
def test_each_command_of_the_tutorial_prints_what_it_shows(tmp_path, part, commands):
    page = (ROOT / "docs/tutorial.md").read_text()
    for name, content in re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(content)
    (section,) = [text for text in page.split("\n## ") if text.startswith(part)]
    transcript = "".join(re.findall(r"```console\n(.*?)```", section, re.DOTALL))
    steps = [step.splitlines() for step in transcript.split("$ orch ")[1:]]
    assert len(steps) == commands
    for command, *shown in steps:
        is_an_alarm = bool(shown) and bool(re.match(r"different:|\S+ regressed:", shown[0]))
        printed = orch(*shlex.split(command), cwd=tmp_path, status=int(is_an_alarm)).stdout
        lines = iter(map(steady, printed.splitlines()))
        for line in shown:
            assert line == "..." or steady(line) in lines, f"orch {command} didn't print {line!r}:\n{printed}"
