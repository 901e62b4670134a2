"""pip's settings, indexes and their credentials."""

import os
import subprocess
import sys

import pytest

from orchestrator.environments.index.pip_settings import read_pip_settings
from orchestrator.environments.index.releases import list_releases
from orchestrator.environments.index.uv import run_uv
from orchestrator.errors import OrchError


def test_pips_files_and_variables_are_read_in_pips_order(tmp_path):
    files = {
        "machine/pip/pip.conf": "[global]\ncert = /machine.pem\nindex-url = https://machine.invalid\ntimeout = 5",
        "home/.config/pip/pip.conf": "[global]\nindex_url=https://user.invalid\nno-index = 1\n[install]\nno-index = 0",
        "venv/pip.conf": "[global]\nextra-index-url =\n  https://a.invalid\n  https://b%20.invalid\nfind-links = /x",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    places = {"XDG_CONFIG_DIRS": "machine", "HOME": "home", "VIRTUAL_ENV": "venv"}
    variables = {name: str(tmp_path / place) for name, place in places.items()}
    settings = read_pip_settings(
        variables | {"PIP_FIND_LINKS": "/y /z", "PIP_DEFAULT_TIMEOUT": "9", "PIP_CERT": "/own.pem"}
    )
    assert (settings.index_url, settings.no_index, settings.timeout) == ("https://user.invalid", False, 9)
    assert settings.extra_index_urls == ("https://a.invalid", "https://b%20.invalid")
    assert settings.find_links == ("file:///y", "file:///z")
    assert settings.uv_variables()["SSL_CERT_FILE"] == "/own.pem"
    assert read_pip_settings(variables | {"PIP_CONFIG_FILE": os.devnull}).index_url is None


def test_the_best_version_over_all_indexes_wins_within_pips_constraints(lab, index, monkeypatch):
    for version in "23":
        index.publish("lib", version)
    wheel = lab.private("lib", "1")
    lab.write("partial/lib/index.html", f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{(lab.folder / 'partial').as_uri()} file:///not/there")
    monkeypatch.setenv("PIP_CONSTRAINT", str(lab.write("limits.txt", "lib<3")))
    assert lab.one(packages=("lib",)).packages == {"lib": "2"}
    assert [release.version for release in list_releases("Lib")] == ["1", "2", "3"]


def test_an_index_with_no_file_for_this_node_does_not_hide_a_version(lab, index, monkeypatch):
    for version in "123":
        index.publish("dep", version)
    for version, needs in (("1", "dep<3"), ("2", "dep"), ("3", "dep==2"), ("4", "dep>2")):
        index.publish("lib", version, requires=[needs])
    wheel = lab.private("dep", "2", tag="cp311-cp311-win_amd64")
    lab.write("partial/dep/index.html", f'<a href="{wheel.as_uri()}">{wheel.name}</a>')
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (lab.folder / "partial").as_uri())
    assert [found.packages["dep"] for found in lab.axis("lib", "1", "2", "3", packages=("lib",))] == ["2"] * 3
    assert lab.one(environment=lab.write("freeze.txt", "dep==2")).packages == {"dep": "2"}
    assert [found.packages["dep"] for found in lab.axis("lib", "3", "4", packages=("lib",))] == ["2", "3"]


def test_yanked_releases_are_listed_and_install_when_pinned(lab, index):
    for version in ("1.9", "1.10", "2rc1"):
        index.publish("lib", version, yanked=version == "1.10")
    lab.publish("lib", "1.9+cpu", "0.5")
    listed = [(release.version, release.yanked, release.prerelease) for release in list_releases("lib")]
    assert listed == [("0.5", False, False), ("1.9", False, False), ("1.10", True, False), ("2rc1", False, True)]
    assert list_releases("unknown") == []
    assert lab.run(lab.one(packages=("lib==1.10",)), "import lib; print(lib.__version__)") == "1.10"


def test_an_index_that_refuses_is_not_taken_to_lack_the_package(lab, index, monkeypatch):
    index.publish("lib", "1")
    monkeypatch.setenv("PIP_INDEX_URL", index.url.replace(index.password, "wrong-password"))
    with pytest.raises(OrchError, match="401") as refusal:
        list_releases("lib")
    error = lab.one(environment=lab.write("freeze.txt", "lib==1")).error
    assert "401" in error
    assert "wrong-password" not in f"{error} {refusal.value}"


@pytest.mark.parametrize("place", ["variable", "option", "address", "expanded"])
def test_credentials_reach_the_index_and_nothing_else(lab, index, monkeypatch, tmp_path_factory, place):
    index.publish("lib", "1")
    base = tmp_path_factory.mktemp("files") / "requirements.txt"
    lines = {
        "variable": "lib",
        "option": f"--index-url {index.url}\nlib",
        "address": f"lib @ {index.url}/lib/lib-1-py3-none-any.whl",
        "expanded": f"--index-url {index.url.replace(index.password, '${INDEX_WORD}')}\nlib",
    }
    base.write_text(lines[place])
    monkeypatch.setenv("INDEX_WORD", index.password)
    if place != "variable":
        monkeypatch.setenv("PIP_INDEX_URL", (lab.folder / "empty").as_uri())
    commands, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen, "__init__", lambda self, words, **rest: commands.append(words) or start(self, words, **rest)
    )

    environment = lab.one(base=base)
    assert lab.run(environment, "import lib; print(lib.__version__)") == "1"
    assert index.password not in f"{environment} {commands}"
    files = (path for path in lab.folder.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if index.password.encode() in path.read_bytes()] == []


def test_uv_is_told_to_leave_githubs_api_alone(tmp_path):
    code = "import os; print(os.environ['UV_NO_GITHUB_FAST_PATH'])"
    words = ["run", "--offline", "--no-project", "--python", sys.executable, "python", "-c", code]
    assert run_uv(words, read_pip_settings(), folder=tmp_path) == "1\n"
