"""What makes two cells one."""

from dataclasses import field, make_dataclass, replace
from pathlib import Path

import pytest

from orchestrator.analysis.verdict.confounders import with_confounders
from orchestrator.records.tasks import NOT_IDENTITY, Machine
from orchestrator.store.sweeps import Sweep
from orchestrator.workflows.sweep.identity import identify
from orchestrator.workflows.sweep.reuse import ran_there
from orchestrator.workflows.sweep.views import read_traces, table_of


@pytest.fixture(scope="module")
def stored():
    return next(
        cell for cell in Sweep(Path(__file__).parents[2] / "store/format-1/scale-4024151b").cells() if cell.task
    )


@pytest.mark.parametrize("part", [None, "settings", "placement", "cell"])
def test_a_new_field_counts_unless_it_is_marked_or_at_its_default(stored, part):
    def id_with(value, **options):
        old = getattr(stored.task, part) if part else stored.task
        added = [("added", int, field(default=0, **options))]
        new = make_dataclass(type(old).__name__, added, bases=(type(old),), frozen=True)(**vars(old), added=value)
        return identify(replace(stored.task, **{part: new}) if part else new).id

    assert id_with(0) == id_with(1, metadata=NOT_IDENTITY) == stored.id
    assert len({stored.id, id_with(1), id_with(2)}) == 3


@pytest.mark.parametrize(
    ("ran_on", "same_cpu", "local", "reused"),
    [
        ("a", True, True, True),
        ("b", True, True, False),
        ("a", False, True, False),
        ("", True, True, True),
        ("", False, True, False),
        ("b", True, False, True),
        ("b", False, False, False),
    ],
)
def test_a_result_holds_only_where_it_ran(stored, ran_on, same_cpu, local, reused):
    node = replace(stored.task.placement.nodes[0], machine=Machine(id="a"), local=local)
    labels = node.labels | ({} if same_cpu else {"cpu": "another"})
    result = replace(stored.result, machine=Machine(id=ran_on), node_labels=labels)
    assert ran_there(result, replace(stored.task.placement, nodes=(node,))) == reused


@pytest.mark.parametrize(("machines", "confounded"), [("ab", True), ("aa", False), (["a", ""], False)])
def test_two_machines_of_one_name_are_a_confounder(stored, machines, confounded):
    cells = [
        replace(stored, id=str(number), result=replace(stored.result, node="local", machine=Machine(id=machine)))
        for number, machine in enumerate(machines)
    ]
    traces = read_traces(cells)
    table = with_confounders(table_of(cells, traces), cells, traces, ())
    assert len({run.axes.get("node") for run in table.runs}) == 1 + confounded
