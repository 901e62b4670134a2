"""The `compile` axis under the real probe, with a backend that gets one operator wrong."""

import pytest

SCRIPT = """
    import sys
    import torch
    from torch import nn

    @torch._dynamo.register_backend
    def faulty(graph, inputs):
        for node in graph.graph.nodes:
            if node.target is torch.tanh:
                node.target = torch.sigmoid
        graph.recompile()
        return graph

    class Gate(nn.Module):
        def forward(self, x):
            return x * torch.tanh(x)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList([nn.Linear(4, 8), nn.Sequential(nn.Dropout(0.2), Gate())])
            self.head = nn.Linear(8, 1)

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return self.head(x)

    model = Net()
    if "disabled" in sys.argv:
        torch._dynamo.config.disable = True
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(8):
        optimizer.zero_grad()
        model(torch.randn(16, 4)).pow(2).mean().backward()
        optimizer.step()
"""


@pytest.fixture
def compiled(lab):
    script = lab.script(SCRIPT)

    def compiled(backend, *words):
        eager = lab.task(script, *words, axes={"compile": "off"})
        return lab.compare(eager, lab.task(script, *words, axes={"compile": backend}, compile=backend), steps=6)

    return compiled


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_sound_backend_is_the_same_under_dropout(compiled, backend):
    answer = compiled(backend)
    assert (answer.verdict, answer.steps) == ("same", 6), answer


def test_a_fault_is_narrowed_to_its_module(compiled):
    answer = compiled("faulty")
    assert (answer.verdict, answer.first_difference.step) == ("different", 0), answer
    assert answer.compiled_module == "Net.blocks.1.1" and "(Gate)" in answer.notes[0]


def test_a_model_that_torch_left_alone_is_not_cleared(compiled):
    answer = compiled("aot_eager", "disabled")
    assert answer.verdict == "inconclusive" and "made no graph" in answer.summary, answer
