import sys

from orchestrator.environments.interpreters import FETCHED_MARKER, find_interpreters


def test_pythons_are_found_where_their_managers_keep_them_and_conda_only_fills_gaps(tmp_path):
    places = {
        "3.31.1": ".pyenv/versions/a",
        "3.32.1": ".local/share/uv/python/b",
        "3.33.1": "listed",
        "3.34.1": "cache/environments/pythons/whole",
        "3.35.1": "cache/environments/pythons/half-fetched",
        "3.31.9": "micromamba/envs/passing",
        "3.7.9": ".pyenv/versions/old",
    }
    for version, place in places.items():
        program = tmp_path / place / "bin/python3"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho {version}\n")
        program.chmod(0o755)
    (tmp_path / places["3.34.1"] / FETCHED_MARKER).touch()
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path / 'listed'}\n{tmp_path / 'removed'}\n")
    own = ".".join(map(str, sys.version_info[:3]))
    found = find_interpreters({"HOME": str(tmp_path), "PATH": "", "ORCH_CACHE": str(tmp_path / "cache")})
    assert set(found) == {own, "3.31.1", "3.32.1", "3.33.1", "3.34.1"}
