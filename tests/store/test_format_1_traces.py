from pathlib import Path

from orchestrator.records.notes import Note
from orchestrator.report.text.notes import words
from orchestrator.store.traces import read_close_lines


def test_each_phrase_becomes_a_location_that_is_worded_as_it_was():
    paths = Path(__file__).parent.glob("format-1/*/cells/*/close.jsonl")
    records = [record for path in paths for line in read_close_lines(path) for record in line["records"]]
    assert {record["location"].role for record in records} >= {"input", "output", "parameter", "loss"}
    assert all(words(Note("location", location=record["location"])) == record["where"] for record in records)
