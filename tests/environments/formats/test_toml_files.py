"""Lock files and pyproject.toml. uv's own are written by uv, from wheels that are made here."""

import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from orchestrator.environments.diffing import diff_descriptions
from orchestrator.environments.formats.descriptions import parse_description, read_description
from orchestrator.errors import InputError

PROJECT = """
[project]
name = "study"
version = "1"
requires-python = ">=3.9"
dependencies = ["trainer", "scaler<2"]
optional-dependencies = {plots = ["plotter"]}
"""
POETRY_1 = """
[[package]]
name = "Colorama"
version = "0.4.6"
optional = false

[[package]]
name = "tqdm"
version = "4.66.1"
optional = false
[package.dependencies]
colorama = {version = "*", markers = "platform_system == \\"Windows\\""}

[metadata]
lock-version = "2.0"
python-versions = "~3.10"
"""
POETRY_2 = POETRY_1.replace("optional = false", 'groups = ["main"]').replace(
    '"0.4.6"', '"0.4.6"\nmarkers = {main = "platform_system == \\"Windows\\""}'
)


def here(description):
    needs = [Requirement(line) for lines in description.requirements.values() for line in lines]
    return sorted(f"{need.name}{need.specifier}" for need in needs if not need.marker or need.marker.evaluate())


@pytest.mark.parametrize("name", ["uv.lock", "pylock.toml", "pyproject.toml"])
def test_what_uv_wrote_gives_the_projects_environment(lab, name):
    lab.publish("scaler", "1.0", "2.0")
    lab.publish("plotter", "1.0")
    lab.publish("deeper", "1.0")
    lab.publish("windows-only", "1.0", requires=["deeper"])
    lab.publish("trainer", "1.0", requires=["windows-only ; sys_platform == 'win32'"])
    project = lab.write("project/pyproject.toml", PROJECT).parent
    export = [
        "uv",
        "export",
        "-q",
        "--offline",
        "--no-index",
        "--find-links",
        lab.wheels.as_uri().replace(",", "%2C"),
        "-o",
        "pylock.toml",
    ]
    subprocess.run([*export, "--no-config", "--no-python-downloads"], cwd=project, check=True)

    assert lab.one(base=project / name).packages == {"scaler": "1.0", "trainer": "1.0"}
    frozen = parse_description("scaler==1.0\ntrainer==1.0", Path("freeze.txt"))
    assert diff_descriptions([read_description(project / name)], [frozen]).suspects == ()


@pytest.mark.parametrize("text", [POETRY_1, POETRY_2])
def test_a_poetry_lock(text):
    found = parse_description(text, Path("poetry.lock"))
    assert (here(found), found.python, found.packages["colorama"]) == (["tqdm==4.66.1"], "3.10", "0.4.6")


def test_poetrys_ranges():
    text = '[tool.poetry.dependencies]\npython = "^3.9"\na = "^1.2"\nb = "^0.2.3"\nc = "~1.2.3"\nd = "*"\ne = "2.0"\n'
    text += (
        'f = [{version = "1", python = "<3"}, {version = "2", python = "^3.8"}]\ng = {version = "1", optional = true}'
    )
    found = parse_description(text, Path("pyproject.toml"))
    assert here(found) == ["a<2,>=1.2", "b<0.3,>=0.2.3", "c<1.3,>=1.2.3", "d", "e==2.0", "f==2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[project]\nname = ", "isn't valid TOML"),
        ('[project]\ndynamic = ["dependencies"]', "lists no dependencies itself. Give what `pip freeze`"),
        ('[packages]\ntorch = "*"', "is a Pipfile"),
        ('version = 1\n[[package]]\nversion = "1"', "isn't laid out"),
        (
            'version = 1\n[[package]]\nname = "own"\nsource = {virtual = "."}\ndependencies = [{name = "six"}]',
            "own needs six, which has no entry",
        ),
    ],
)
def test_a_file_that_cannot_be_used_gets_its_kind_and_a_way_out(text, message):
    with pytest.raises(InputError, match=f"^f.toml:? .*{message}"):
        parse_description(text, Path("f.toml"))
