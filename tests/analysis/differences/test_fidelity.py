"""What was stored is the evidence, whatever a replay on this machine shows."""

from dataclasses import replace

import pytest

from orchestrator.analysis.differences.fidelity import departure
from orchestrator.report.terminal.findings import print_comparison
from orchestrator.workflows.compare import is_unfinished
from orchestrator.workflows.sweep.locate import locate
from orchestrator.workflows.sweep.replays import Replays
from tests.probe.bench import HERE


def elsewhere(bench, *words, axes):
    """A run whose conditions its task doesn't record: replays here have neither its fault nor its rounding."""
    task = bench.task(HERE / "planted.py", "--model", "tanh", "--steps", "20", axes=axes)
    return replace(bench.start(replace(task, command=(*task.command, *words))), task=task)


@pytest.fixture(scope="module")
def here(bench):
    return elsewhere(bench, axes={"box": "here"})


@pytest.mark.parametrize(
    ("fault", "at", "stage", "more"),
    [
        ("data", 1, "data", ()),
        ("data", 12, "data", ("--rounding", "1")),
        ("forward", 12, "forward", ()),
        ("lr", 12, "update", ()),
        ("update", 12, "update", ()),
        ("update", 19, "update", ()),
        ("evaluation", 9, "evaluation", ()),
    ],
)
def test_a_run_that_cannot_be_repeated_here_is_answered_from_its_numbers(bench, here, fault, at, stage, more):
    there = elsewhere(bench, "--fault", fault, "--at", str(at), *more, axes={"box": "there"})
    comparison = locate(bench, None, here, there)
    first = comparison.first_difference
    assert (first.step, first.stage, first.kind) == (at, stage, "material")
    assert comparison.notes[0].code == "not-repeated-here" and "box=there" in comparison.notes[0]
    assert not is_unfinished(comparison)


def test_two_runs_of_one_cell_are_compared_by_their_numbers_too(bench, here):
    there = elsewhere(bench, "--fault", "update", "--at", "12", axes={"box": "here"})
    assert locate(bench, None, here, there).first_difference.step == 12


def test_a_fault_that_only_the_replay_has_is_not_reported(bench, here):
    there = elsewhere(bench, "--fault", "data", "--at", "15", axes={"box": "there"})
    there = replace(there, task=replace(there.task, command=(*there.task.command, "--fault", "lr", "--at", "5")))
    first = locate(bench, None, here, there).first_difference
    assert (first.step, first.stage) == (15, "data")


def test_runs_that_differ_are_never_said_to_have_no_difference(bench, here, capsys):
    unseeded = bench.run(HERE / "planted.py", "--model", "tanh", "--fault", "unseeded", axes={"box": "unseeded"})
    comparison = locate(bench, None, here, unseeded)
    print_comparison(comparison)
    assert comparison.differ and is_unfinished(comparison)
    assert "none found" not in capsys.readouterr().out


def test_a_replay_counts_up_to_where_it_departs(bench, here):
    replays = Replays(bench, None)
    there = elsewhere(bench, "--fault", "data", "--at", "12", axes={})
    assert departure(replays, there, here, (11, "evaluation")) is None
    found = departure(replays, there, here)
    assert (found.step, found.stage, found.is_material) == (12, "data", True)
