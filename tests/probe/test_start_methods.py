"""A loader's workers act like forked ones when spawned, as on a Mac, or made by a fork server, as on Python 3.14."""

import pytest

from tests.analysis.explain.scripts import explained, marked
from tests.probe.bench import curve, log_of, warnings_of

SCRIPT = """
import os, random, sys, numpy as np, torch
from torch import nn

bug = sys.argv[1] == "on"
squash = nn.Tanh()
squash(torch.ones(1))  # each worker that imports this file calls a module before it knows that it is one
scale = 2
{top}

class Rows(torch.utils.data.Dataset):
    def __init__(self, rows):
        self.items, self.offset = [dict(row=row) for row in rows], 1
        {init}

    def __len__(self):
        return 16

    def __getitem__(self, index):
        row = self.items[index]["row"] * scale + self.offset - random.random() - np.random.rand()
        {item}
        return squash(torch.tensor(row).float() - torch.rand(1)), torch.ones(2)

if __name__ == "__main__":
    rows = np.random.rand(16, 6)
    {main}
    data = Rows(rows)
    {dataset}
    loader = torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=1, multiprocessing_context=sys.argv[2])
    model = nn.Linear(6, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for inputs, targets in loader:
        loss = (model(inputs) - targets).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
CLIPPED = "rows = np.clip(rows, 0, 0.5 if bug else 2)  # here"
FAULTS = {
    "before the dataset": {"main": CLIPPED},
    "in an attribute": {"init": "self.offset = np.clip(5, 0, 0 if bug else 1)  # here"},
    "in the worker": {"item": "row = row[::-1].copy() if bug else row  # here"},
    "at the top level": {"top": "scale = np.clip(5, 0, 1 if bug else 2)  # here"},
    "in a library's dataset": {
        "main": CLIPPED,
        "dataset": "data = torch.utils.data.TensorDataset(torch.tensor(rows).float(), torch.ones(16, 2))",
    },
}
DRAWING = """
import multiprocessing, random, sys, numpy.random

def draw():
    print(random.random(), numpy.random.rand(), flush=True)

if __name__ == "__main__":
    draw()
    multiprocessing.set_forkserver_preload(["numpy.random"])  # as Python 3.14 does with the whole script
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=draw)
    worker.start()
    worker.join()
"""


def source_with(**lines):
    return SCRIPT.format(**dict.fromkeys(("top", "init", "item", "main", "dataset"), "") | lines)


@pytest.mark.quick  # and so on the newest Python too, whose fork server imports the script
def test_a_seed_gives_the_same_curve_however_workers_start(bench):
    script = bench.script(source_with())
    runs = [bench.run(script, "off", "fork", seed=3)]
    # A Python of their own, since the bench's forks skip multiprocessing's clean-up and so leak its semaphores.
    runs += [bench.run("python", str(script), "off", method, seed=3) for method in ("spawn", "forkserver")]
    assert [(curve(run), warnings_of(run), log_of(run)) for run in runs] == [(curve(runs[0]), [], "")] * 3
    assert len(curve(runs[0])) == 4 and curve(bench.run(script, "off", "fork", seed=4)) != curve(runs[0])


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_an_unseeded_worker_does_not_repeat_its_parents_numbers(bench, method):
    numbers = log_of(bench.run("python", str(bench.script(DRAWING)), method, seed=3)).split()
    assert len(set(map(float, numbers))) == 4


@pytest.mark.parametrize(
    ("method", "fault"),
    [
        pytest.param(
            method, fault, marks=[] if (method, fault) == ("spawn", "before the dataset") else pytest.mark.slow
        )
        for method in ("spawn", "forkserver")
        for fault in FAULTS
    ],
)
def test_a_fault_in_the_data_is_found_at_its_line(bench, method, fault):
    source = source_with(**FAULTS[fault])
    script = bench.script(source)
    cells = tuple(bench.run(script, value, method, axes={"bug": value}, seed=3) for value in ("off", "on"))
    answer = explained(bench, cells)
    assert answer.explanation and [answer.explanation.line] == marked(source), answer
