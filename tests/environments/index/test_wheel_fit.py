import json

import pytest

from orchestrator.environments.index.pip_settings import PipSettings
from orchestrator.environments.index.releases import list_releases
from orchestrator.environments.index.wheel_fit import has_wheel, newest_known_python
from orchestrator.records.environments import Platform, ReleaseFile

LINUX = Platform(system="linux", machine="x86_64", libc="2.27")
MAC = Platform(system="darwin", machine="arm64")


@pytest.mark.parametrize(
    ("tag", "suits"),
    [
        ("py2.py3-none-any", [LINUX, MAC]),
        ("cp310-cp310-manylinux_2_17_x86_64.manylinux2014_x86_64", [LINUX]),
        ("1-cp38-abi3-manylinux1_x86_64", [LINUX]),
        ("cp310-cp310-linux_x86_64", [LINUX]),
        ("cp310-none-macosx_11_0_arm64", [MAC]),
        ("cp310-cp310-macosx_10_9_universal2", [MAC]),
        ("cp310-cp310-macosx_10_9_x86_64", []),
        ("cp310-cp310-manylinux_2_28_x86_64", []),
        ("cp310-cp310-musllinux_1_1_x86_64", []),
        ("cp310-cp310-manylinux2014_aarch64", []),
        ("cp311-abi3-linux_x86_64", []),
        ("cp39-cp39-linux_x86_64", []),
    ],
)
def test_a_wheel_suits_the_nodes_that_its_tags_name(tag, suits):
    files = [ReleaseFile(filename=f"lib-1-{tag}.whl")]
    assert [node for node in (LINUX, MAC) if has_wheel(files, node, "3.10.9")] == suits


def test_a_json_page_gives_dates_limits_and_yanks(tmp_path):
    file = {"filename": "lib-1-py3-none-any.whl", "url": "lib.whl", "hashes": {}, "requires-python": ">=3.8"}
    file |= {"upload-time": "2022-03-01T10:00:00.000000Z", "yanked": "broken"}
    (tmp_path / "page").write_text(json.dumps({"meta": {"api-version": "1.1"}, "name": "lib", "files": [file]}))
    (release,) = list_releases("lib", settings=PipSettings(no_index=True, find_links=((tmp_path / "page").as_uri(),)))
    assert (release.yanked, release.files[0].requires_python, newest_known_python(release.files)) == (True, ">=3.8", 10)
