"""The commands that a page of the docs shows, and a comparison of their output with the page's."""

import re


def transcript(text):
    """Each command of the `console` blocks, with the lines that are shown beneath it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    steps = (step.splitlines() for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:])
    return [(command, shown) for command, *shown in steps]


def assert_shows(shown, printed):
    lines = iter(map(_steady, printed.splitlines()))
    for line in shown:
        assert line == "..." or _steady(line) in lines, f"{line!r} is not in:\n{printed}"


def _steady(line):
    """Less what differs between machines: ids, times and the last digits of measurements. Versions and steps stay."""
    line = re.sub(
        r"\b[0-9a-f]{8,18}\b(?![.\d])|[\d.]+ s\b|\d+(?= seed deviations)", "#", re.sub(r"(\.\d{4})\d+", r"\1", line)
    )
    return re.sub(r"(?<![\d.])\d+\.\d+(?!\.?\d)", lambda number: f"{float(number[0]):.2g}", line).split()
