import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.text import decode, read_text, unfence

CLEAN = "name: café\nseeds: 3\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_clean_text(encoding, line_end):
    assert decode(CLEAN.replace("\n", line_end).encode(encoding), "file") == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["", "\n"])  # an even number of bytes might be UTF-16
@pytest.mark.parametrize(
    "text", ["numpy==1.26.4 # José", "run,seed,loss\nMüller,0,0.5", '{"name": "año", "loss": 0.5}', "seeds: 3"]
)
def test_a_short_file_with_one_accent_reads_right(text, ending, encoding):
    assert decode((text + ending).encode(encoding), "file") == text + ending


@pytest.mark.parametrize("ending", ["", "\n"])
@pytest.mark.parametrize(
    "text", ["", "*.pt\n*.log\n.env", "# ──────────\nnumpy", "\x1b[32mnumpy==1.20\x1b[0m", "# 日本語"]
)
def test_utf_8_that_is_mostly_symbols_is_still_utf_8(text, ending):
    assert decode((text + ending).encode(), "file") == text + ending


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a\ufeff")))
@example("name: 枫敢撮劲枫\ncommand: python stage.py {f}\n")
@example("# coding: cp1252\nname: é")
@example("<?xml encoding='utf-16'?>\nname: é")
def test_valid_utf_8_is_never_anything_else(text):
    assert decode(text.encode(), "file") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_its_byte_order_mark(encoding):
    assert decode(f"\ufeff{CLEAN}".encode(encoding), "file") == CLEAN
    with pytest.raises(InputError, match="Save it as UTF-8"):
        decode(CLEAN.encode(encoding), "file")


def test_an_empty_file_is_read_in_silence(caplog):
    assert (decode(b"", "file"), caplog.text) == ("", "")


@given(st.binary())
def test_any_bytes_give_text_or_an_error_that_names_the_file(raw):
    try:
        text = decode(raw, "runs.csv")
    except InputError as error:
        assert "runs.csv" in str(error)
    else:
        assert "\r" not in text and "\0" not in text


def test_a_file_past_the_limit_is_refused_with_the_limit(tmp_path):
    (tmp_path / "big").write_bytes(b"x" * (2**20 + 1))
    with pytest.raises(InputError, match="big is over the limit of 1 MiB for a matrix"):
        read_text(tmp_path / "big", limit=2**20, what="a matrix")


def test_a_fence_is_removed_and_lines_keep_their_numbers():
    assert unfence("Here is mine:\n```text\ntorch==2.0.1\n```\nThanks").split("\n") == ["", "", "torch==2.0.1", "", ""]
