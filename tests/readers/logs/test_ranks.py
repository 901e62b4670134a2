"""Which of a folder's files are one run. The events are the real SummaryWriter's, with other times and values."""

import numpy as np
import pytest

import orchestrator
from orchestrator.readers.logs.event_files import _message, _records
from orchestrator.readers.logs.finding import Wanted, find_runs
from tests.readers.logs.test_logs import WRITTEN, losses, text_log

HOUR = 3600


def events(path, start, values, first_step=0):
    """One step a minute. orch reads no checksum, so those are left blank."""
    real = map(_message("Event").FromString, _records(next((WRITTEN / "summary_writer/run0").glob("events*"))))
    event = next(event for event in real if event.summary.values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for at, value in enumerate(values):
            event.time, event.step, event.summary.values[0].simple = start + 60 * at, first_step + at, value
            record = event.SerializeToString()
            file.write(len(record).to_bytes(8, "little") + bytes(4) + record + bytes(4))
    return path


def curves_in(folder):
    return [run.curves["train/loss"].values.tolist() for run in find_runs([str(folder)], Wanted())]


@pytest.mark.parametrize("name", ["events.out.tfevents.{}", "rank{}/events.out.tfevents.0", "log_rank_{}.txt"])
def test_one_distributed_run_a_side_is_no_proof(tmp_path, name):
    for side, luck in (("good", 0.0), ("bad", 0.2)):
        for rank in range(8):
            path, values = tmp_path / side / name.format(rank), losses(rank) + luck
            text_log(path, values) if name.endswith(".txt") else events(path, 30 * rank, values)
    findings = orchestrator.analyze(good=tmp_path / "good", bad=tmp_path / "bad")
    assert (findings.verdict, findings.cells.done) == ("inconclusive", 2)
    assert any("read as one run and averaged" in str(warning) for warning in findings.warnings)


def test_ranks_are_averaged_and_go_on_after_a_resume(tmp_path):
    for rank in range(2):
        events(tmp_path / f"events.out.tfevents.1.{rank}", rank, np.array([8, 6, 5]) + rank)
        events(tmp_path / f"events.out.tfevents.2.{rank}", HOUR + rank, np.array([4, 2]) + rank, first_step=2)
    assert curves_in(tmp_path) == [[8.5, 6.5, 4.5, 2.5]]


def test_events_of_a_killed_job_and_of_one_that_started_over(tmp_path):
    cut = events(tmp_path / "events.out.tfevents.1", 0, [4, 3, 2])
    cut.write_bytes(cut.read_bytes()[:-5])
    events(tmp_path / "events.out.tfevents.2", HOUR, [5, 4, 3])
    assert curves_in(tmp_path) == [[4, 3], [5, 4, 3]]
    assert [note.code for note in find_runs([str(tmp_path)], Wanted())[0].warnings] == ["log-cut-short"]


@pytest.mark.parametrize("names", [("rank4", "rank8"), ("lora_rank0", "lora_rank1"), ("a/rank0", "b/rank1")])
def test_other_ranks_than_a_runs_own_stay_apart(tmp_path, names):
    for at, name in enumerate(names):
        events(tmp_path / name / "events.out.tfevents.0", 0, [at, at])
    assert curves_in(tmp_path) == [[0, 0], [1, 1]]
