"""What a resumed run lost, under the real probe."""

from pathlib import Path

import pytest

from orchestrator.records.cells import Interruption

SCRIPT = str(Path(__file__).with_name("resumable.py"))


@pytest.fixture
def resumed(lab):
    def resumed(flags="", at=15, resume="--resume last.pt", steps=30):
        words = flags.split()
        interruption = Interruption(step=at, resume=(SCRIPT, *words, *resume.split()))
        straight = lab.task(SCRIPT, *words, axes={"interrupt": "never"})
        interrupted = lab.task(SCRIPT, *words, axes={"interrupt": str(at)}, interruption=interruption)
        return lab.compare(straight, interrupted, steps)

    return resumed


@pytest.mark.parametrize("writer", ["torch", "renamed", "thread", "late", "pickle", "folder"])
def test_a_whole_checkpoint_is_the_same_however_it_is_written(resumed, writer):
    answer = resumed(
        f"--writer {writer}", resume="--resume " + ("auto" if writer in ("pickle", "folder") else "last.pt")
    )
    assert (answer.verdict, answer.resumed_at, answer.steps, answer.could_miss) == ("same", 20, 40, 0), answer
    assert answer.summary.endswith("for the next 20 steps, bit for bit.") and not answer.lost


def test_a_checkpoint_outside_the_cell_is_resumed_from_and_the_users_own_stays(lab, tmp_path):
    (users := tmp_path / "last.pt").write_text("the user's")
    script = str(lab.script(Path(SCRIPT).read_text().replace('"last.pt"', repr(str(users)))))
    interruption = Interruption(step=15, resume=(script, "--writer", "renamed", "--resume", str(users)))
    straight = lab.task(script, "--writer", "renamed", axes={"interrupt": "never"})
    interrupted = lab.task(script, "--writer", "renamed", axes={"interrupt": "15"}, interruption=interruption)
    answer = lab.compare(straight, interrupted)
    assert (answer.verdict, answer.resumed_at, users.read_text()) == ("same", 20, "the user's"), answer


@pytest.mark.parametrize(
    ("flags", "lost", "place"),
    [
        ("--forget optimizer", ("optimizer",), (20, "update")),
        ("--forget parameters", ("parameters",), (20, "forward")),
        ("--forget average", ("parameters",), (20, "update")),
        ("--forget buffers", ("buffers",), (20, "update")),
        ("--forget schedule", ("schedule",), (21, "update")),
        ("--forget mode", ("mode",), (20, "forward")),
        ("--forget random", ("random",), (20, "forward")),
        ("--forget random --without order", ("random",), (20, "data")),
        ("--forget optimizer --without dropout", ("optimizer",), (20, "update")),
        ("--forget optimizer,random --shift 1", ("optimizer", "random", "data-position"), (20, "data")),
    ],
)
def test_all_that_changes_the_numbers_is_lost_and_nothing_else(resumed, flags, lost, place):
    answer = resumed(flags)
    assert (answer.verdict, answer.lost) == ("different", lost), answer
    assert (answer.first_difference.step, answer.first_difference.stage) == place


def test_a_generator_that_training_never_uses_is_not_lost(resumed):
    assert resumed("--without dropout").verdict == "same"


@pytest.mark.parametrize(("shift", "repeated", "skipped"), [(-1, 1, 0), (3, 0, 3)])
def test_steps_repeated_or_skipped_are_counted(resumed, shift, repeated, skipped):
    answer = resumed(f"--shift {shift}")
    assert (answer.lost, answer.steps_repeated, answer.steps_skipped) == (("data-position",), repeated, skipped)


def test_a_variable_of_the_script_is_different_though_it_has_no_name(resumed):
    answer = resumed("--forget weight")
    assert (answer.verdict, answer.lost) == ("different", ())
    assert "other-state-lost" in [note.code for note in answer.notes]


def test_a_schedule_that_has_yet_to_act_is_not_cleared(resumed):
    answer = resumed("--forget schedule --without decay")
    assert (answer.verdict, answer.summary.code, answer.lost) == ("inconclusive", "schedule-out-of-step", ())


def test_an_earlier_checkpoint_is_compared_from_its_own_step(resumed):
    answer = resumed("--writer best --forget optimizer", at=21)
    assert (answer.resumed_at, answer.lost) == (20, ("optimizer",))
    assert "killed at step 22" in answer.notes[0]


BARE_AVERAGE = """
    import os, sys, torch
    from torch import nn

    torch.manual_seed(0)
    model, start = nn.Sequential(nn.Linear(3, 8), nn.Linear(8, 1)), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    copy = lambda: [each.detach().clone() for each in model.parameters()]
    average, previous = copy(), copy()
    if os.path.exists("last.pt"):
        start, weights, saved = torch.load("last.pt")
        model.load_state_dict(weights)
        if sys.argv[1] == "copied":
            torch._foreach_copy_(average, saved)
        else:
            average = {"rebound": saved, "forgotten": average, "from the weights": copy()}[sys.argv[1]]
    for step in range(start, 50):
        optimizer.zero_grad()
        (model(torch.full((4, 3), step / 50)) - 1).square().mean().backward()
        torch._foreach_copy_(previous, copy())  # no state, though it isn't saved
        optimizer.step()
        if step % 3 == 0:
            torch._foreach_lerp_(average, copy(), 0.1)
        if step % 10 == 9:
            torch.save([step + 1, model.state_dict(), average], "last.pt")
"""


@pytest.mark.parametrize(
    ("how", "lost"),
    [("copied", ()), ("rebound", ()), ("forgotten", ("parameters",)), ("from the weights", ("parameters",))],
)
def test_an_average_of_bare_tensors_must_be_restored_though_nothing_reads_it(lab, how, lost):
    script = lab.script(BARE_AVERAGE)
    interruption = Interruption(step=15, resume=(str(script), how))
    straight = lab.task(script, how, axes={"interrupt": "never"})
    answer = lab.compare(straight, lab.task(script, how, axes={"interrupt": "15"}, interruption=interruption), 30)
    assert (answer.verdict, answer.lost) == ("different" if lost else "same", lost), answer


ADVERSARIAL = """
    import os, torch
    from torch import nn

    torch.manual_seed(0)
    parts = [nn.Linear(3, 4), nn.Linear(4, 1)]
    parts += [torch.optim.Adam(part.parameters()) for part in parts]
    maker, critic, maker_steps, critic_steps = parts
    start = 0
    if os.path.exists("last.pt"):
        start, random, *states = torch.load("last.pt")
        for part, state in zip(parts, states):
            part.load_state_dict(state)
        torch.set_rng_state(random)
    for step in range(start, 50):
        critic_steps.zero_grad()
        with torch.no_grad():
            made = maker(torch.randn(8, 3))
        (critic(made) - critic(torch.randn(8, 4))).tanh().mean().backward()
        critic_steps.step()
        maker_steps.zero_grad()
        (-critic(maker(torch.randn(8, 3)))).tanh().mean().backward()
        maker_steps.step()
        if step % 10 == 9:
            torch.save([step + 1, torch.get_rng_state(), *(part.state_dict() for part in parts)], "last.pt")
"""


def test_two_optimizers_and_the_same_command_again(lab):
    script = lab.script(ADVERSARIAL)
    interruption = Interruption(step=10, resume=(str(script),))
    answer = lab.compare(lab.task(script), lab.task(script, axes={"interrupt": "10"}, interruption=interruption))
    assert (answer.verdict, answer.resumed_at, answer.could_miss) == ("same", 10, 0), answer


def test_a_resume_from_scratch_says_so(resumed):
    answer = resumed(resume="")
    assert (answer.verdict, answer.summary.code) == ("different", "resume-from-scratch")


def test_a_script_that_never_saves_is_inconclusive(resumed):
    answer = resumed("--writer nothing")
    assert (answer.verdict, answer.summary.code) == ("inconclusive", "not-interrupted")


def test_a_resume_that_crashes_is_different_unless_its_flags_are_wrong(resumed):
    assert [resumed(resume=flags).verdict for flags in ("--resume elsewhere", "--rsume")] == [
        "different",
        "inconclusive",
    ]
