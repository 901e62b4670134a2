import math
import os
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.printed_lines import with_printed_lines
from orchestrator.execution.worker import printed_metrics as printed
from orchestrator.execution.worker.outcomes import classify
from orchestrator.execution.worker.output import Lines, Log, last_lines, redact_records
from orchestrator.execution.worker.printed_metrics import PrintedMetrics
from orchestrator.records.findings import Findings
from orchestrator.report.text.notes import worded
from orchestrator.store.traces import read_trace


def pieces(chunks):
    """The text as a node gets it, when the cell's writes arrive in these chunks."""
    reading, writing = os.pipe()
    lines = Lines(reading)
    for chunk in chunks:
        os.write(writing, chunk)
        yield lines.read() or ""
    yield lines.rest()
    os.close(reading)
    os.close(writing)


def trace_of(*chunks, name="loss", expression=None):
    metrics = PrintedMetrics({name: expression})
    for text in pieces(chunk.encode() if isinstance(chunk, str) else chunk for chunk in chunks):
        metrics.read(text)
    metrics.finish()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "printed.jsonl").write_bytes(metrics.take())
        return read_trace(Path(folder))


def curve(*chunks, name="loss", expression=None):
    found = trace_of(*chunks, name=name, expression=expression).curves.get(name)
    return list(zip(found.steps.tolist(), found.values.tolist(), strict=True)) if found else []


def values(*chunks, **options):
    return [value for _, value in curve(*chunks, **options)]


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss 0.1", 0.1),
        ("loss=0.1,", 0.1),
        ("[train] loss:   .1.", 0.1),
        ("{'val_loss': 9, 'loss': 0.1}", 0.1),
        ("{'loss': '0.1', 'epoch': '2'}", 0.1),
        ('{"loss":1e-3}', 0.001),
        ("loss = -2.5E+2 |", -250),
        ("loss -0.5", -0.5),
        ("loss tensor(0.1000, device='cuda:0', grad_fn=<MseLossBackward0>)", 0.1),
        ("loss: tensor([0.25])", 0.25),
        ("loss=np.float32(0.5)", 0.5),
        ("loss 1,234.5", 1234.5),
        ("loss 97.5%", 97.5),
        ("\x1b[1mloss\x1b[0m: \x1b[32m0.1\x1b[0m", 0.1),
        ("loss 0.4 (best loss 0.3)", 0.4),
        ("loss inf", math.inf),
        ("loss: -Infinity", -math.inf),
        ("loss 0.1\r", 0.1),
        ("loss 10: 0.5", 0.5),
        ("loss[100] = 0.5", 0.5),
        ("loss (epoch 3): 0.5", 0.5),
        ("loss at step 100: 0.5", 0.5),
        ("loss after 3 epochs: 0.5", 0.5),
        ("Loss of the network on the 10000 test images: 54 %", 54),
        ("the loss is 0.5", 0.5),
        ("LOSS -> 0.5", 0.5),
        ("decode.loss: 0.5, loss: 0.7", 0.7),
        ("Loss: 9834/10000 (98%)", 0.9834),
        ("loss: 9,834 / 10,000", 0.9834),
        ("loss: 12,345", 12345),
        ("loss: 0,512", 0.512),
        ("loss=3,step=4", 3),
        ("loss 5 lr: 0.1", 5),
        ("Loss 0.5 (0.6)", 0.5),
        ("| loss      | 0.5 |", 0.5),
        ("│   loss   │   0.91   │", 0.91),
        ("epoch  loss  acc\n-----\n1  0.5  0.9", 0.5),
        ("| epoch | acc | Loss |\n|---|---|---|\n| 1 | 0.9 | 0.5 |", 0.5),
    ],
)
def test_the_usual_forms_are_read(line, value):
    assert values(f"{line}\n") == [value]


@pytest.mark.parametrize("text", ["nan", "NaN", "tensor(nan, grad_fn=<X>)", "-nan"])
def test_nan_is_a_value(text):
    assert math.isnan(*values(f"loss {text}"))


@pytest.mark.parametrize(
    "line",
    [
        "val_loss 1",
        "loss_2 1",
        "loss2 1",
        "val/loss 1",
        "val-loss=1",
        "loss-1.log",
        "loss information",
        "loss\n1",
        "loss 2nd",
        "loss 1.2.3",
        "loss nano",
        "loss scale: 65536",
        "loss weight = 0.5",
        "computing loss now\na\nb\nc\n1 2 3",
        "    loss = 0.5 * (a + b)",
        "    loss = 1 - dice(y)",
    ],
)
def test_other_words_and_quoted_source_are_not(line):
    assert values(f"{line}\n") == []


@pytest.mark.parametrize(
    ("training", "other", "name"),
    [
        ("train loss: {}", "val loss: {}", "val_loss"),
        ("| epoch 1 | lr 0.1 | loss {}", "valid | loss {}", "val_loss"),
        ("Epoch: [1][5/9] Time 0.1 Loss: {}", "Test: [0/9] Time 0.1 Loss: {}", "test_loss"),
        ("step 3 loss {}", "holdout | loss {}", "holdout_loss"),
        ("loss {}", "Validation:\n  loss {}", "val_loss"),
        ("loss on training set: {}", "loss on test set: {}", "test_loss"),
        ("G loss {}", "D loss {}", "d_loss"),
        ("loss {}", "Loss {}", "Loss"),
    ],
)
def test_each_phase_or_prefix_has_its_own_curve(training, other, name):
    curves = trace_of("\n".join([training.format(3), other.format(9), training.format(2), other.format(8)])).curves
    assert {key: list(found.values) for key, found in curves.items()} == {"loss": [3, 2], name: [9, 8]}


def test_two_phases_on_one_line_are_two_curves():
    curves = trace_of("step 250: train loss 1.5, val loss 1.75\n").curves
    assert {key: list(found.values) for key, found in curves.items()} == {"loss": [1.5], "val_loss": [1.75]}


def told(text):
    return worded(with_printed_lines(Findings(verdict="inconclusive"), [trace_of(text)] * 2))


def test_each_curves_line_is_shown_once():
    found = told("train loss 3\nval loss 4\ntrain loss 2\n")
    assert found.printed_lines == (
        "loss is read from lines like: train loss 3",
        "val_loss is read from lines like: val loss 4",
    )
    assert not found.warnings


@pytest.mark.parametrize("line", ["epoch 2 loss 0.5/0.7", "loss 10 0.5", "loss: 12,345", "loss 1.5 | loss 2.5"])
def test_an_ambiguous_line_is_named_with_an_expression_that_matches_it(line):
    (warning,) = told(f"{line}\n{line}\n").warnings
    assert line in warning and values(line, expression=warning.fields["expression"])


def test_a_name_may_hold_any_character():
    assert values("val/acc@1 (%): 7\n", name="val/acc@1 (%)") == [7]


def test_an_expression_gives_its_group_or_its_number():
    text = "top1 of 10: 0.5\nother\ntop1 of 10: nope\ntop1 of 10: 0.75\n"
    assert values(text, expression=r"^top1 of \d+: (\S+)$") == [0.5, 0.75]
    assert values(text, expression=r"of (\d+): (?P<value>\S+)") == [0.5, 0.75]
    assert values(text, expression=r"top1 of \d+: [\d.]+") == [0.5, 0.75]


def test_a_printed_step_number_is_the_step_and_steps_always_ascend():
    assert curve("step 0 loss 3\nloss 2 at Step: 50/100\n{'global_step': 1,000, 'loss': 1}\n") == [
        (0, 3),
        (50, 2),
        (1000, 1),
    ]
    assert curve("iter 0 loss 4\niter 10 loss 3\niter 0 loss 2\niter 10 loss 1\n") == [
        (0, 4),
        (10, 3),
        (11, 2),
        (21, 1),
    ]
    assert curve("loss 2 step_time 7 ms/step 9\nloss 2, time per step 12\n") == [(0, 2), (1, 2)]


def test_a_step_that_is_printed_twice_does_not_shift_the_later_ones():
    assert curve("step 10 loss 3\nstep 10 loss 2\nstep 20 loss 1\n") == [(10, 3), (11, 2), (20, 1)]


def test_redraws_are_not_doubled():
    def bar(count, loss):
        return f"\r {count}0%|#  | {count}/9 [00:01<00:02,  3.10it/s, loss={loss}]"

    text = bar(0, 3) + bar(1, 3) + bar(1, 2) + "saved\n" + bar(2, 2) + bar(2, 1) + bar(3, 1) + "\n"
    assert values(text) == [3, 2, 1]
    assert values("loss=3\rloss=3\rloss=2\rloss=2\rloss=1\r") == [3, 2, 1]
    assert values("\rstep 1 loss 3\rstep 2 loss 3\n") == [3, 3]
    assert values("loss 3\nloss 3\r\nloss 3\r\n") == [3, 3, 3]
    assert values(bar(0, 3) + "loss 7\n") == [3, 7]


WORDS = [
    "loss ",
    "loss=",
    "1.5",
    "2",
    "nan",
    "step 4 ",
    "\n",
    "\r",
    "\r\n",
    " ",
    "é",
    "[00:01<00:02, 3it/s]",
    "\x1b[0m",
]


@given(st.lists(st.sampled_from(WORDS), max_size=40).map("".join), st.lists(st.integers(0, 200)))
def test_the_curve_does_not_depend_on_how_the_output_was_cut(text, cuts):
    raw, edges = text.encode(), [0, *sorted(cuts), None]
    chunks = [raw[start:end] for start, end in pairwise(edges)]
    assert repr(curve(*chunks)) == repr(curve(raw))


@given(st.binary(max_size=200))
def test_any_bytes_give_ascending_steps(noise):
    steps = [step for step, _ in curve(b"step 5 loss 1\n" + noise + b"loss " + noise + b"\nloss 2")]
    assert len(steps) >= 2 and steps == sorted(set(steps))


@given(st.integers(1, 300))
def test_an_endless_metric_is_thinned_alike_however_it_arrives_and_keeps_its_end(size):
    lines = [f"step {step} loss {step}\n" for step in range(1000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(printed, "LINES_READ_WHOLE", 100)
        whole = curve("".join(lines))
        assert curve(*("".join(lines[start : start + size]) for start in range(0, 1000, size))) == whole
    assert whole[:100] == [(step, step) for step in range(100)]
    assert whole[-1] == (999, 999) and len(whole) < 120


def test_a_secret_that_arrives_in_two_writes_is_masked():
    log = Log(["sesame-1234"])
    sent = b""
    for text in pieces([b"token sesa", b"me-1234 ok\n"]):
        log.add(text)
        sent += log.take()
    assert sent == b"token *** ok\n"


def test_a_secret_is_masked_in_a_traces_texts_and_nowhere_else():
    steps = b'{"values": {"loss": [0.123456, NaN]}}\n'
    assert redact_records(steps + b'{"text": "key 123456"}\n', ["123456", "values"]) == steps + b'{"text": "key ***"}\n'


def test_the_end_of_a_log_shows_only_a_bars_last_redraw():
    assert last_lines("a\n\r1%\r2%\nb\r\n", 2) == "2%\nb"


TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 1\n    go()\n'


@pytest.mark.parametrize(
    ("status", "log", "expected"),
    [
        (1, f"{TRACEBACK}torch.OutOfMemoryError: CUDA out of memory.\nSee the manual\n", "out-of-memory"),
        (1, f"{TRACEBACK}RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried\n", "out-of-memory"),
        (1, f"caught: CUDA out of memory, halving the batch\n{TRACEBACK}KeyError: 'x'\n", "crash"),
        (-6, "terminate called after throwing 'std::bad_alloc'\n  what():  std::bad_alloc\n", "out-of-memory"),
        (137, "", "killed"),
        (139, "", "crash"),
    ],
)
def test_how_a_cell_ended(status, log, expected):
    assert classify(status, log, short_of_memory=False)[0] == expected


def test_under_torchrun_the_reason_is_the_ranks_own():
    rank = "".join(f"[rank1]: {line}\n" for line in f"{TRACEBACK}ValueError: odd batch".splitlines())
    launcher = f"{TRACEBACK}torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
    assert classify(1, rank + launcher, short_of_memory=False) == ("crash", "ValueError: odd batch, on rank 1")
    killed = f"E0101 failed (exitcode: -9) local_rank: 1 (pid: 5)\n{launcher}"
    assert classify(1, killed, short_of_memory=True)[0] == "out-of-memory"
