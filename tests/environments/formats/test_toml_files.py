"""Lock files and pyproject.toml. uv's own are written by uv, from wheels that are made here."""

import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from pypi_simple import PYPI_SIMPLE_ENDPOINT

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


def test_a_group_without_a_marker_needs_its_package_everywhere():
    found = parse_description(POETRY_2.replace('["main"]', '["main", "dev"]'), Path("poetry.lock"))
    assert here(found) == ["colorama==0.4.6", "tqdm==4.66.1"]


UV_HEAD = 'version = 1\n[[package]]\nname = "own"\nsource = {virtual = "."}\n'
UV_PART = UV_HEAD + 'dependencies = [{name = "part"}]\n[[package]]\nname = "part"\nversion = "1"\n'
POETRY_PART = '[metadata]\n[[package]]\nname = "part"\nversion = "1"\ngroups = ["main"]\n'
PYLOCK_PART = 'lock-version = "1.0"\n[[packages]]\nname = "part"\nversion = "1"\n'
POETRY_NEEDS = "[tool.poetry.dependencies]\n"
REPOSITORY, ARCHIVE = "ssh://git@host.invalid/all.git", "https://host.invalid/all.zip"


@pytest.mark.parametrize(
    "text",
    [
        UV_PART + f'source = {{git = "{REPOSITORY}?subdirectory=libs%2Fpart&branch=main#abc"}}',
        UV_PART + f'source = {{url = "{ARCHIVE}", subdirectory = "libs/part"}}',
        POETRY_PART
        + 'source = {type = "git", url = "git@host.invalid:all.git", resolved_reference = "abc", '
        + 'subdirectory = "libs/part"}',
        POETRY_PART + f'source = {{type = "url", url = "{ARCHIVE}", subdirectory = "libs/part"}}',
        PYLOCK_PART + f'vcs = {{type = "git", url = "{REPOSITORY}", commit-id = "abc", subdirectory = "libs/part"}}',
        PYLOCK_PART + f'archive = {{url = "{ARCHIVE}", subdirectory = "libs/part"}}',
        POETRY_NEEDS + f'part = {{git = "{REPOSITORY}", rev = "abc", subdirectory = "libs/part"}}',
    ],
)
def test_a_package_keeps_its_subdirectory(text):
    (line,) = parse_description(text, Path("f.toml")).requirements["part"]
    assert Requirement(line).url == f"{ARCHIVE if ARCHIVE in text else f'git+{REPOSITORY}@abc'}#subdirectory=libs/part"


@pytest.mark.parametrize("text", [PYLOCK_PART + 'index = "URL"', UV_PART + 'source = {registry = "URL"}'])
def test_a_package_comes_from_the_index_that_it_was_locked_on(lab, index, monkeypatch, text):
    index.publish("part", "1")
    monkeypatch.setenv("PIP_INDEX_URL", lab.wheels.as_uri())
    assert lab.one(base=lab.write("f.toml", text.replace("URL", index.url))).packages == {"part": "1"}
    assert parse_description(text.replace("URL", PYPI_SIMPLE_ENDPOINT.rstrip("/")), Path("f.toml")).sources == ()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.lock", UV_PART.replace('"part"}', '"part", marker = "MARKER"}') + 'source = {editable = "part"}'),
        ("poetry.lock", POETRY_PART + 'markers = "MARKER"\nsource = {type = "directory", url = "part"}'),
        ("pylock.toml", PYLOCK_PART + 'marker = "MARKER"\ndirectory = {path = ".", subdirectory = "part"}'),
        ("pyproject.toml", POETRY_NEEDS + 'part = {path = "part", markers = "MARKER"}'),
        ("requirements.txt", "./part ; MARKER"),
    ],
)
def test_a_folder_is_taken_only_where_its_marker_holds(lab, name, text):
    lab.publish("deeper", "1.0")
    lab.write("work/part/pyproject.toml", '[project]\nname = "part"\nversion = "1"\ndependencies = ["deeper"]')
    for marker, expected in [
        ("sys_platform != 'win32'", {"deeper": "1.0"}),
        ("sys_platform == 'win32'", {}),
        ("python_version < '3.5'", {}),
    ]:
        environment = lab.one(base=lab.write(f"work/{name}", text.replace("MARKER", marker)))
        assert (environment.packages, environment.error) == (expected, None)
        assert "python" in marker or ("part" in environment.editable) == bool(expected)


def test_a_wheels_path_keeps_its_marker():
    text = PYLOCK_PART + 'marker = "sys_platform == \'win32\'"\narchive = {path = "part-1-py3-none-any.whl"}'
    found = parse_description(text, Path("pylock.toml"))
    assert "part" in found.requirements and here(found) == []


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
