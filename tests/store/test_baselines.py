import json
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.errors import InputError, OrchError
from orchestrator.files import DamagedFile
from orchestrator.records.nights import Cause, Configuration
from orchestrator.report.text.nightly import causes, details, headline
from orchestrator.store.baselines import Baselines, file_stem, read_baseline
from orchestrator.store.nights import Nights, sweeps_to_keep
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly.accept import accept, choose_matrices, extended, undo
from tests.analysis.nightly.made_up import CRASH, HIGH, SKIPPED, STEADY, configuration, night
from tests.support import orch, orch_json

# Written by the first release. Every later one must open it, so it is never regenerated.
FIRST_FORMAT = Path(__file__).with_name("baseline-format-1.json")
A, B = {"size": "a"}, {"size": "b"}


def record(store, day, tonight, matrix="toy", **fields):
    baselines = Baselines(store.folder, matrix)
    baseline = baselines.current()
    tonight = [replace(each, night=f"202601{day:02}-020000") for each in tonight]
    result = night(day, tonight, baseline.configurations if baseline else (), matrix, **fields)
    Nights(store, matrix).save(result)
    if baseline is None:
        baselines.save(extended(None, result))
    return result.status


@pytest.fixture
def store():
    return Store()


def test_a_baseline_of_the_first_format_opens_and_judges():
    (known,) = read_baseline(FIRST_FORMAT).configurations
    assert known.packages["kernel"] == "1.0" and len(known.values("loss")) == 5
    worse = configuration(known.axes, loss=[value + 1 for value in known.values("loss").values()])
    assert judge_night([known], [known], Rules()).status == "ok"
    assert judge_night([known], [worse], Rules()).status == "regressed"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_baseline_that_passed_through_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "b.json").write_bytes(FIRST_FORMAT.read_text().replace("\n", "\r\n").encode(encoding))
    assert read_baseline(tmp_path / "b.json") == read_baseline(FIRST_FORMAT)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ('"format": 1', '"format": 3', InputError, "Upgrade orch"),
        ('"matrix"', "<<<<<<< HEAD\n", DamagedFile, "line 3"),
        ('"samples"', '"Samples"', DamagedFile, "no measurements"),
        ('"environments"', '"envs"', DamagedFile, "environments"),
        ('"seed": 0', '"seed": "x"', DamagedFile, "samples.0.seed"),
    ],
)
def test_a_newer_or_damaged_baseline_is_refused(tmp_path, old, new, error, message):
    (tmp_path / "b.json").write_text(FIRST_FORMAT.read_text().replace(old, new))
    with pytest.raises(error, match=message):
        read_baseline(tmp_path / "b.json")


def test_a_night_of_the_first_format_opens_whole_and_gains_what_codes_it_needs(store):
    nights = Nights(store, "toy")
    nights.folder.mkdir(parents=True)
    stored = json.loads(FIRST_FORMAT.with_name("night-format-1.json").read_text())
    (nights.folder / f"{stored['id']}.json").write_text(json.dumps(stored))
    (old,) = nights.latest(1)
    assert headline(old).startswith("toy regressed: backend=cpu: loss rose from ") and not details(old)
    assert causes(old) == [stored["causes"][0]["summary"]]
    absent = old.configurations[1].absent
    assert (absent, absent.code) == (stored["configurations"][1]["absent"], "configuration-skipped")
    nights.save(old)
    assert nights.latest(1) == [old] and nights.latest(1)[0].configurations[1].absent.code == absent.code


def test_a_baseline_of_the_second_format_says_how_its_costs_were_summarised():
    (known,) = read_baseline(FIRST_FORMAT.with_name("baseline-format-2.json")).configurations
    assert (known.summaries["epoch_time"], set(known.values("epoch_time").values())) == ("median", {3.0})
    assert judge_night([known], [known], Rules()).status == "ok"


def test_slow_drift_adds_up_until_it_is_accepted(store):
    drifted = [[configuration(loss=[value + 0.012 * day for value in STEADY])] for day in range(4)]
    statuses = [record(store, day, tonight) for day, tonight in enumerate(drifted, 1)]
    assert statuses == ["baseline", "ok", "regressed", "regressed"]
    accept(store, "toy")
    assert record(store, 5, drifted[-1]) == "ok"


def test_accept_keeps_the_history_and_can_be_undone(store):
    path = Baselines(store.folder, "toy").path
    record(store, 1, [configuration(loss=STEADY)])
    first = path.read_bytes()
    record(store, 2, [configuration(loss=HIGH)])
    assert orch_json("accept")["results"][0]["baseline"] == "20260102-020000"
    assert "already" in accept(store, "toy").summary
    assert accept(store, "toy", "2026-01-01").baseline == "20260101-020000"
    assert undo(store, "toy").baseline == "20260102-020000"
    assert "20260101-020000 again" in orch("accept", "--undo", "toy").stdout
    assert path.read_bytes() == first
    with pytest.raises(InputError, match="nothing to undo"):
        undo(store, "toy")


def test_accept_keeps_the_baseline_of_what_did_not_run(store):
    record(store, 1, [configuration(A, loss=STEADY), configuration(B, loss=STEADY)])
    record(store, 2, [configuration(A, loss=HIGH), Configuration(axes=B, absent=SKIPPED)])
    assert "size=b didn't run" in accept(store, "toy").warnings[0]
    assert record(store, 3, [configuration(A, loss=HIGH), configuration(B, loss=HIGH)]) == "regressed"


def test_a_night_on_which_everything_crashed_cannot_be_accepted(store):
    record(store, 1, [configuration(loss=STEADY)])
    record(store, 2, [configuration(loss=[CRASH] * 5)])
    with pytest.raises(InputError, match="measured nothing"):
        accept(store, "toy")


def test_an_edited_matrix_adds_to_the_baseline_and_moves_nothing():
    first = extended(None, night(1, [configuration(A, loss=STEADY), configuration({"size": "gone"}, loss=STEADY)]))
    edited = night(2, [configuration(A, loss=HIGH, accuracy=HIGH), configuration(B, loss=HIGH)])
    kept, gone, added = extended(first, edited).configurations
    assert (list(kept.values("loss").values()), list(kept.values("accuracy").values())) == (STEADY, HIGH)
    assert (gone, added.axes) == (first.configurations[1], B)


def test_accept_without_a_name_takes_only_what_changed(store):
    with pytest.raises(InputError, match="orch nightly"):
        choose_matrices(store, [])
    for matrix in ("one", "two"):
        record(store, 1, [configuration(loss=STEADY)], matrix)
    with pytest.raises(InputError, match="one, two"):
        choose_matrices(store, [])
    record(store, 2, [configuration(loss=HIGH)], "two", source=str(Path("m.yaml").resolve()))
    assert choose_matrices(store, []) == choose_matrices(store, ["m.yaml"]) == ["two"]
    with pytest.raises(InputError, match="Did you mean 'two'"):
        choose_matrices(store, ["twoo"])


def test_a_matrix_that_was_unreadable_at_first_leaves_no_ghost(store):
    Nights(store, "file-name").save(night(1, [], matrix="file-name", source="m.yaml", error="line 1"))
    record(store, 2, [configuration(loss=STEADY)], source="m.yaml")
    assert choose_matrices(store, []) == ["toy"]


def test_cleaning_keeps_the_last_nights_their_searches_and_the_baselines_night(store):
    searched = (Cause(axes={}, verdict="found", night="20260102-020000", sweep="search"),)
    for day in range(1, 6):
        record(store, day, [configuration(loss=STEADY)], sweep=f"sweep-{day}", causes=searched if day == 5 else ())
    assert sweeps_to_keep(store, 2) == {"sweep-1", "sweep-4", "sweep-5", "search"}
    assert sweeps_to_keep(store, 0) == {"sweep-1"}


def test_a_damaged_record_spoils_no_other_and_ids_survive_a_clock_set_back(store):
    for day in (1, 2):
        record(store, day, [configuration(loss=STEADY)])
    nights = Nights(store, "toy")
    (nights.folder / "20260102-020000.json").write_text(json.dumps({"format": 1}))
    assert [each.id for each in nights.latest(5)] == ["20260101-020000"]
    assert nights.new_id(datetime(2020, 1, 1, tzinfo=UTC)) == "20260102-020001"


def test_names_that_no_file_can_have_stay_apart_and_inside_the_store():
    stems = [file_stem(name) for name in ("a/b", "a b", "a-b", "..", "../a", "x" * 300)]
    assert len(set(stems)) == 6 and not any("/" in stem or stem.startswith(".") for stem in stems)


def test_the_lock_keeps_runs_apart_and_dies_with_its_holder(store):
    code = (
        "from orchestrator.store.nights import Nights, Store\n"
        "with Nights(Store(), 'toy').locked():\n    print(flush=True)\n    input()"
    )
    record(store, 1, [configuration(loss=STEADY)])
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with pytest.raises(OrchError, match="still running"):
            accept(store, "toy")
        holder.kill()
    assert accept(store, "toy").baseline == "20260101-020000"
