import pytest

from orchestrator.errors import InputError
from orchestrator.files import DamagedFile, read_json, write_json


def test_a_file_carries_its_format_and_leaves_no_scratch_file(tmp_path):
    write_json(tmp_path / "a.json", {"x": 1})
    assert read_json(tmp_path / "a.json") == {"format": 2, "x": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ('{"format": 3}', InputError, "has format 3.*Upgrade orch"),
        ('{"format": 1, "x', DamagedFile, "a.json is damaged"),
        ("[]", DamagedFile, "no format version"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(tmp_path, content, kind, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(kind, match=message):
        read_json(tmp_path / "a.json")
