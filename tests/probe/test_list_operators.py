from dataclasses import replace

from tests.probe.bench import printed

SCRIPT = """
import torch
model = torch.nn.Linear(2, 1)
model(torch.ones(2)).sum().backward()
before = model.weight.grad._version
torch._foreach_mul_([model.weight.grad], 2)
print("changes", model.weight.grad._version - before)
torch.optim.SGD(model.parameters(), 0.1).step()
"""


def test_an_operator_on_a_list_counts_as_a_change_while_operators_are_watched(bench):
    task = bench.task(bench.script(SCRIPT))
    watched = replace(task, watch={"steps": [[0, 0]], "operators": {"steps": [0]}})
    assert printed(bench.start(watched), "changes") == printed(bench.start(task, probed=False), "changes") == [1]
