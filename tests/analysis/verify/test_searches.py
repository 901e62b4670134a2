from hypothesis import given
from hypothesis import strategies as st

from orchestrator.analysis.verify.compilation import smallest_module
from orchestrator.analysis.verify.job_steps import as_the_job_counts
from orchestrator.analysis.verify.resume import batch_shift
from orchestrator.records.differences import Difference
from orchestrator.records.notes import Note
from orchestrator.records.verification import Equivalence

paths = st.lists(st.lists(st.sampled_from("abcd"), max_size=3), min_size=1, max_size=10)


def holds(chosen, module):
    return any(module == name or module.startswith(f"{name}.") for name in chosen)


@given(paths, st.data())
def test_the_module_at_fault_is_found_in_any_tree(drawn, data):
    modules = list(dict.fromkeys(["Net", *(".".join(["Net", *path]) for path in drawn)]))
    faulty = data.draw(st.sampled_from(modules))
    assert smallest_module(modules, lambda chosen: holds(chosen, faulty)) == (faulty, True)


def test_a_fault_of_two_parts_together_is_their_parents():
    modules = ["Net", "Net.block", "Net.block.a", "Net.block.b", "Net.head"]
    found = smallest_module(modules, lambda chosen: holds(chosen, "Net.block.a") and holds(chosen, "Net.block.b"))
    assert found == ("Net.block", True)


def test_a_trial_that_cannot_tell_leaves_the_answer_open():
    assert smallest_module(["Net", "Net.a", "Net.b"], lambda chosen: None) == ("Net", False)


@given(st.integers(-20, 15))
def test_a_shift_of_the_batches_is_measured(shift):
    straight = {step: step * 0.37 for step in range(40)}
    resumed = {step: (step + shift) * 0.37 for step in range(20, 40)}
    assert batch_shift(straight, resumed, 20) == shift


def test_batches_that_come_round_each_epoch_are_no_shift():
    both = {step: float(step % 4) for step in range(40)}
    assert batch_shift(both, both, 20) == 0


def test_a_jobs_numbers_move_steps_and_leave_counts():
    first = Difference(step=3, stage="data", where=Note("place", step=3, steps=5), kind="material")
    moved = as_the_job_counts(Equivalence(verdict="different", steps=50, first_difference=first), 400)
    assert (moved.steps, moved.first_difference.step) == (50, 403)
    assert moved.first_difference.where == Note("place", step=403, steps=5)
