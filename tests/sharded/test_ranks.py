"""`verify` between numbers of ranks, on real gloo. `pytest -m slow` has the further layouts, and DeepSpeed."""

from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("train.py").read_text().splitlines()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def told(answer):
    first = answer.first_difference
    return " ".join([answer.summary, *((first.description, *first.notes) if first else ()), *answer.notes])


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        ((1, 3), "fsdp2 clips reseeded"),
        slow((2, 1), "fsdp2 tied called-first"),
        ((1, 2), "fsdp1 clips"),
        slow((3, 2), "fsdp1-flat tied reseeded"),
        ((1, 2), "tp sequence clips"),
        slow((1, 4), "2d"),
        ((1, 2), "pipeline renumbered clips"),
        slow((2, 1), "pipeline"),
        slow((1, 2), "fsdp2 bf16"),
        slow((1, 2), "fsdp2 drawn-in-shards"),
        slow((1, 4), "hsdp"),
        slow((4, 2), "2d clips"),
        slow((1, 2), "by-hand"),
        slow((1, 2), "zero1"),
        slow((1, 2), "zero2 reseeded"),
        slow((1, 2), "zero2 bf16"),
        slow((1, 2), "zero3"),
        slow((2, 3), "zero3 reseeded"),
    ],
)
def test_a_correct_script_is_the_same_on_any_number_of_ranks(gloo, ranks, words):
    answer = gloo.compare(*(gloo.on(count, words) for count in ranks), steps=None)
    assert (answer.verdict, answer.steps) == ("same", 4), told(answer)
    assert answer.could_miss < 1e-4 and {"evaluation", "end"} <= set(answer.phases)


@pytest.mark.parametrize(
    ("ranks", "words", "stage", "said", "line"),
    [
        (2, "fsdp1 clip-by-shard", "gradients", "has norm", "local(gradient).mul_"),
        slow(2, "pipeline clip-by-shard", "gradients", "has norm", None),
        slow(2, "fsdp2 left-out", "gradients", "leaves out: 3.bias", None),
        slow(2, "by-hand left-out", "gradients", "leaves out: 0.weight", "dist.all_reduce(parameter.grad"),
        slow(2, "tp wrong-group", "gradients", "is 0.5 times", "loss * replicas / ranks"),
        (2, "fsdp2 drawn-in-shards equal-seeds", "init", "the same values as their shards", None),
        (2, "fsdp1-flat same-rows", "data", "seen more than once", "inputs[step].split"),
        (2, "fsdp1 uneven", "gradients", "differ in size (7, 5)", None),
        slow(2, "tp own-batch", "data", "12 samples with ranks=1 and 24", None),
        (2, "pipeline unscaled", "gradients", "is 2 times", None),
        slow(2, "fsdp1 own-rate", "update", "on rank 1", "torch.optim.AdamW(model.parameters()"),
        (3, "fsdp2 one-shard", "gradients", "on rank 1 alone, of 3", None),
        (2, "fsdp2 saves-own-shard", "reported", "only 20 of its 35 values", None),
        slow(2, "fsdp2 clip-by-shard", "gradients", "has norm", "local(gradient).mul_"),
        slow(2, "fsdp2 summed", "gradients", "is 2 times", "loss = loss * replicas"),
        slow(4, "2d wrong-group", "gradients", "is 0.5 times", "loss * replicas / ranks"),
        slow(3, "fsdp2 one-shard clips", "gradients", "has norm", "weight.grad).mul_(1.01)"),
        slow(2, "zero2 same-rows", "data", "seen more than once", "inputs[step].split"),
        slow(2, "zero3 uneven", "gradients", "differ in size (7, 5)", "mse_loss(model(x)"),
    ],
)
def test_a_fault_that_needs_several_ranks_is_found(gloo, ranks, words, stage, said, line):
    answer = gloo.compare(gloo.on(1, words), gloo.on(ranks, words), steps=None, explain=bool(line))
    first = answer.first_difference
    assert (answer.verdict, first.step, first.stage) == ("different", 3 if stage == "reported" else 0, stage)
    assert said in told(answer)
    if line:
        assert line in SOURCE[answer.explanation.line - 1] and not answer.explanation.confirmed


@pytest.mark.slow
def test_no_line_is_blamed_for_a_parameter_that_the_wrapper_was_told_to_leave_out(gloo):
    assert gloo.compare(gloo.on(1, "fsdp2 left-out"), gloo.on(2, "fsdp2 left-out"), steps=1).explanation is None


def test_a_pipeline_that_is_stopped_early_ends_on_all_its_stages(gloo):
    answer = gloo.compare(gloo.on(1, "pipeline"), gloo.on(2, "pipeline"), steps=2)
    assert (answer.verdict, answer.steps) == ("same", 2), told(answer)


@pytest.mark.parametrize(("words", "verdict"), [slow("", "same"), ("late", "different")])
def test_shards_add_up_in_the_steps_that_are_watched_briefly_too(gloo, words, verdict):
    answer = gloo.compare(*(gloo.on(count, f"tp long {words}") for count in (1, 2)), steps=None, explain=False)
    assert (answer.verdict, answer.steps) == (verdict, 56 if verdict == "same" else 54), told(answer)


def test_a_rank_that_hangs_ends_the_replay_and_is_named(gloo):
    answer = gloo.compare(gloo.on(1, "fsdp1 hangs"), gloo.on(2, "fsdp1 hangs"))
    stuck = next(number for number, text in enumerate(SOURCE, 1) if "time.sleep" in text)
    assert answer.verdict == "inconclusive"
    assert f"rank 1 is stuck at train.py:{stuck}, rank 0 waits at train.py:" in answer.summary


@pytest.mark.parametrize(
    ("words", "then", "resume", "verdict", "lost"),
    [
        slow("fsdp2", 2, "", "same", ()),
        ("fsdp2", 3, "", "same", ()),
        ("fsdp2", 1, "forgets", "different", ("optimizer",)),
        ("fsdp2", 2, "drops-one", "different", ("optimizer",)),
        slow("fsdp2", 3, "drops-one", "different", ("optimizer",)),
        slow("fsdp1", 3, "", "same", ()),
        slow("fsdp2", 2, "forgets", "different", ("optimizer",)),
        slow("fsdp2", 3, "forgets", "different", ("optimizer",)),
        slow("fsdp2", 3, "same-rows", "different", ()),
        slow("fsdp2", 1, "", "same", ()),
        slow("tp", 3, "", "same", ()),
        slow("fsdp1", 2, "", "same", ()),
        slow("fsdp1-flat", 3, "", "same", ()),
    ],
)
def test_a_sharded_checkpoint_is_resumed_on_any_number_of_ranks(gloo, words, then, resume, verdict, lost):
    answer = gloo.resumed(words, 2, then, resume)
    assert (answer.verdict, answer.resumed_at, answer.lost) == (verdict, 3, lost), told(answer)
