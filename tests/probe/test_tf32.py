"""TF32 is emulated on the CPU. NumPy's float16 has the same 10 mantissa bits, and is the reference here."""

from tests.probe.bench import printed, warnings_of

SCRIPT = """
    import torch
    from torch import nn

    def rounded(tensor):
        return tensor.detach().half().double()

    def gap(got, wanted):
        return ((got.double() - wanted).norm() / wanted.norm()).item()

    x, upstream = torch.randn(64, 32) + 3, torch.randn(64, 16) + 3
    print("data", gap(x @ x.t(), x.double() @ x.double().t()))
    linear, conv = nn.Linear(32, 16, bias=False), nn.Conv1d(64, 4, 3, bias=False)
    y = linear(x)
    y.backward(upstream)
    print("emulated", gap(y, rounded(x) @ rounded(linear.weight).t()))
    print("emulated", gap(linear.weight.grad, rounded(upstream).t() @ rounded(x)))
    print("emulated", gap(conv(x), nn.functional.conv1d(rounded(x), rounded(conv.weight))))
    with torch.inference_mode():
        print("emulated", gap(linear(x), rounded(x) @ rounded(linear.weight).t()))
    print("exact", gap(y, x.double() @ linear.weight.double().t()))
"""


def test_products_round_their_operands_forward_and_backward(bench):
    stored = bench.run(bench.script(SCRIPT), precision="tf32-emulated")
    assert max(printed(stored, "emulated")) < 2e-5
    assert 1e-4 < printed(stored, "exact")[0] < 1e-3
    assert printed(stored, "data")[0] < 1e-6
    assert warnings_of(stored) == []


def test_float32_is_told_from_it(bench):
    stored = bench.run(bench.script(SCRIPT), precision="fp32")
    assert min(printed(stored, "emulated")) > 2e-5
