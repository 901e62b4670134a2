"""`orch analyze` on trainers' logs. The real tools wrote `written/`, through write_logs.py.

The files of Ultralytics and W&B are made here, in those tools' layouts.
"""

import contextlib
import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator.errors import InputError
from orchestrator.readers.logs.finding import Wanted, find_runs
from orchestrator.readers.logs.folder_names import from_names
from tests.support import orch

WRITTEN = Path(__file__).parent / "written"
STEPS = np.arange(0, 2000, 10)


def losses(seed, fault=0.0):
    random = np.random.default_rng(seed)
    return 0.5 + np.exp(-STEPS / 200) + random.normal(0, 0.005) + random.normal(0, 0.01, 200) + fault * (STEPS >= 1200)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def text_log(path, values, ending=""):
    lines = (
        f"2024-05-01 10:00:00 INFO step {step} | loss {value:.4f} | lr 3e-4\n"
        for step, value in zip(STEPS, values, strict=False)
    )
    return write(path, "loss_scale: 128\nUsing CrossEntropyLoss 1\n" + "".join(lines) + ending)


@pytest.mark.parametrize(
    ("tool", "metrics"),
    [
        ("lightning_csv", {"train_loss", "val_loss"}),
        ("lightning_events", {"train_loss", "val_loss"}),
        ("summary_writer", {"train/loss", "final_loss"}),
        ("transformers", {"loss"}),
    ],
)
def test_each_tools_folder_gives_its_runs_axes_and_seeds(tool, metrics):
    findings = orchestrator.analyze(WRITTEN / tool)
    assert (findings.cells.done, findings.warnings) == (6, ())
    assert {found.metric for found in findings.metrics} == metrics
    (term,) = findings.ranking
    assert term.term == "lr" and term.levels["0.002"] > 5 * term.levels["0.05"]
    assert "3 seeds" in findings.evidence and findings.verdict != "within-noise"


def test_lightnings_two_loggers_give_the_same_curves():
    tables, events = (find_runs([str(WRITTEN / tool)], Wanted()) for tool in ("lightning_csv", "lightning_events"))
    with (WRITTEN / "lightning_csv/version_0/metrics.csv").open() as file:
        expected = [float(row["val_loss"]) for row in csv.DictReader(file) if row["val_loss"]]
    assert tables[0].curves["val_loss"].values.tolist() == expected
    for one, other in zip(tables, events, strict=True):
        assert one.params == other.params
        for name in ("train_loss", "val_loss"):
            assert one.curves[name].steps.tolist() == other.curves[name].steps.tolist()
            assert one.curves[name].values == pytest.approx(other.curves[name].values)


def test_a_run_is_read_once_from_its_last_checkpoint(tmp_path):
    shutil.copytree(WRITTEN / "transformers/lr=0.05/seed0", tmp_path / "out")
    shutil.copytree(WRITTEN / "summary_writer/run0", tmp_path / "out/runs/May01_10-00-00_box")
    text_log(tmp_path / "out/train.log", losses(0))
    for path in (tmp_path, tmp_path / "**/trainer_state.json"):
        (run,) = find_runs([str(path)], Wanted())
        assert run.curves["loss"].steps.tolist() == [4, 8, 12, 16, 20, 24]


def test_ultralytics_results_with_their_arguments(tmp_path):
    for number in range(8):
        folder, amp = tmp_path / f"detect/train{number + 1 if number else ''}", number >= 4
        names = ["epoch", "time", "train/box_loss", "metrics/precision(B)", "metrics/mAP50(B)", "lr/pg0"]
        scores = zip(losses(number)[:30], losses(number + 9)[-30:], strict=True)
        rows = [[at + 1, 3.1 * at, loss, score, score - 0.2 * amp, 0.01] for at, (loss, score) in enumerate(scores)]
        write(folder / "results.csv", "".join(",".join(f"{cell:>23}" for cell in row) + "\n" for row in [names, *rows]))
        write(folder / "args.yaml", f"name: {folder.name}\nseed: {number % 4}\namp: {amp}\nsave_dir: {folder}\n")
        write(folder / "predictions.csv", "image,score\na.jpg,0.5\n")
    findings = orchestrator.analyze(tmp_path)
    assert (findings.culprits, findings.metric, findings.cells.done) == (("amp",), "metrics/mAP50(B)", 8)


def chart(path, curves, spread=0.0):
    with path.open("w") as file:
        rows = csv.writer(file, quoting=csv.QUOTE_ALL)
        rows.writerow(["Step", *(f"{run} - train/loss{end}" for run in curves for end in ("", "__MIN", "__MAX"))])
        for at, step in enumerate(STEPS):
            rows.writerow([step, *(values[at] + off for values in curves.values() for off in (0, -spread, spread))])
    return path


def test_wandbs_chart(tmp_path):
    curves = {f"{kind}-{n}": losses(n, 0.2 * (kind == "bf16")) for kind in ("fp32", "bf16") for n in range(4)}
    findings = orchestrator.analyze(chart(tmp_path / "wandb_export.csv", curves))
    assert (findings.culprits, findings.ranking[0].odd_level, findings.separation_step) == (("folder",), "bf16", 1200)
    assert findings.metric == "train/loss"
    with pytest.raises(InputError, match="chart of grouped runs"):
        orchestrator.analyze(chart(tmp_path / "groups.csv", {"Group: a": losses(0), "Group: b": losses(1)}, 0.1))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["torch=2.1/seed0", "torch=2.2/seed1"], {"torch": "2.1", "seed": "0"}),
        (
            ["lr=0.1,batch_size=32,seed=7", "lr=0.2,batch_size=32,seed=7"],
            {"lr": "0.1", "batch_size": "32", "seed": "7"},
        ),
        (["lr=1e-3_batch_size=32", "lr=1e-4_batch_size=32"], {"lr": "1e-3", "batch_size": "32"}),
        (["bf16_s3", "fp32_s3"], {"folder": "bf16", "seed": "3"}),
        (["a100/lightning_logs/version_0", "v100/lightning_logs/version_1"], {"folder": "a100"}),
        (["bf16_0", "bf16_1", "fp32_0", "fp32_1"], {"folder": "bf16"}),
        (["batch_32", "batch_64"], {"folder": "batch_32"}),
        (["old/2024-05-01_10-00-00", "new/2024-05-02_11-00-00"], {"folder": "old"}),
    ],
)
def test_what_folder_names_say(names, expected):
    first = from_names([("/", "runs", *name.split("/"), "metrics") for name in names])[0]
    assert {name: value for name, value in first.items() if value} == expected


@pytest.mark.parametrize(("fault", "step"), [(0.2, 1200), (0.0, None)])
def test_one_run_a_side_gives_the_step_the_gap_and_what_to_run(tmp_path, fault, step):
    good, bad = text_log(tmp_path / "a.log", losses(0)), text_log(tmp_path / "b.log", losses(1, fault))
    findings = orchestrator.analyze(good=good, bad=bad)
    assert (findings.verdict, findings.separation_step, findings.metric) == ("inconclusive", step, "loss")
    assert findings.evidence.fields["noise"] == pytest.approx(0.01, rel=0.4)
    assert findings.evidence.fields["gap"] == pytest.approx(fault, abs=0.02)
    assert findings.next_steps[0].seeds == 5 and "orch run" in findings.next_steps[0].command
    assert orchestrator.analyze([good, bad]).separation_step == step


def test_text_logs_that_end_in_a_traceback_are_crashes(tmp_path):
    crash = 'Traceback (most recent call last):\n  File "a.py", line 3\nRuntimeError: CUDA out of memory.\n'
    for seed in range(3):
        text_log(tmp_path / f"old/seed{seed}.out", losses(seed))
        text_log(tmp_path / f"new/seed{seed}.out", losses(seed)[:50], crash)
    assert orchestrator.analyze(tmp_path).summary == "folder decides whether runs run out of memory."


@pytest.mark.parametrize("header", ["seed,loss", "Name,loss", "trial,loss"])
def test_a_table_of_several_runs_on_each_side(tmp_path, header):
    for side, fault in (("good", 0), ("bad", 0.2)):
        write(tmp_path / f"{side}.csv", header + "".join(f"\n{n},{losses(n, fault)[-1]}" for n in range(5)))
    findings = orchestrator.analyze(good=tmp_path / "good.csv", bad=tmp_path / "bad.csv")
    assert (findings.culprits, findings.cells.done) == (("side",), 10)


def test_the_command_with_good_and_bad():
    logs = WRITTEN / "lightning_csv"
    bad = [word for number in (3, 4, 5) for word in ("--bad", logs / f"version_{number}")]
    result = json.loads(orch("analyze", "--good", logs / "version_[012]", *bad, "--json", "--check", status=1).stdout)
    assert result["culprits"] == ["side"]
    assert result["warnings"] == ["The sides also differ in lr (0.05 against 0.002)."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run-1a.wandb", "x", "W&B's own log.*Export"),
        ("last.ckpt", "x", "a checkpoint.*logs beside it"),
        ("mlflow.db", "x", "--experiment"),
        ("hparams.yaml", "lr: 1", "hyperparameters, without its curves"),
        ("events.out.tfevents.1", "some words, and no events", "named like TensorBoard's events"),
        ("events.out.tfevents.1", "", "TensorBoard's events, with no scalar"),
        ("trainer_state.json", '{"log_history": []}', "no `log_history`"),
        ("trainer_state.json", '{"log_history": [', "damaged trainer_state.json"),
        ("train.log", "hello", "found no metric.*--metric"),
        ("train.log", "loss 0.5", "holds one run"),
    ],
)
def test_what_cannot_be_used_is_named_with_the_way_out(tmp_path, name, content, message):
    for path in (write(tmp_path / name, content), tmp_path):
        with pytest.raises(InputError, match=message):
            orchestrator.analyze(path)


SAMPLES = [next(WRITTEN.rglob(name)) for name in ("events*", "trainer_state.json", "metrics.csv", "hparams.yaml")]


@settings(max_examples=60)
@given(st.sampled_from(SAMPLES), st.integers(0, 900), st.integers(0, 20), st.binary(max_size=6))
def test_any_damage_gives_runs_or_a_clear_error(tmp_path_factory, sample, start, length, junk):
    folder, whole = tmp_path_factory.mktemp("damaged"), sample.read_bytes()
    if sample.name == "hparams.yaml":
        shutil.copy(SAMPLES[2], folder)
    (folder / sample.name).write_bytes(whole[:start] + junk + whole[start + length :])
    with contextlib.suppress(InputError):
        assert any(run.curves for run in find_runs([str(folder)], Wanted()))
