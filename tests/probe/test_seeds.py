"""Whatever two ways of seeding give the same numbers without the probe give the same numbers with it."""

import pytest

from orchestrator.environments.build.building import prepare
from orchestrator.environments.platforms import local_platform
from orchestrator.environments.resolve.resolving import resolve
from orchestrator.records.environments import EnvironmentRequest
from tests.probe.bench import log_of, warnings_of

START = "import os, random, subprocess, sys, numpy, torch\n"
AGAIN = """
{first}
drawn = {draw}
{second}
print("same", drawn == {draw})
"""
TORCH, NUMPY = "torch.rand(1).item()", "numpy.random.rand()"
WAYS = {
    "initial_seed": ("torch.manual_seed(42)", "torch.manual_seed(torch.initial_seed())", TORCH),
    "unseeded": ("", "torch.manual_seed(torch.random.initial_seed())", TORCH),
    "offset": ("torch.manual_seed(43)", "torch.manual_seed(42); torch.manual_seed(torch.initial_seed() + 1)", TORCH),
    "fresh": ("seed = torch.seed()", "torch.manual_seed(seed)", TORCH),
    "generator": ("seed = torch.manual_seed(42).initial_seed()", "torch.manual_seed(seed)", TORCH),
    "text": ("torch.manual_seed(42)", "torch.manual_seed('42')", TORCH),
    "to numpy": ("torch.manual_seed(7); numpy.random.seed(7)", "numpy.random.seed(torch.initial_seed())", NUMPY),
    "numpy's state": (
        "numpy.random.seed(42); seed = numpy.random.get_state()[1][0]",
        "numpy.random.seed(seed)",
        NUMPY,
    ),
    "array": ("numpy.random.seed([1, 2])", "numpy.random.seed(numpy.array([1, 2]))", NUMPY),
    "entropy": (
        "rng = numpy.random.default_rng(42)",
        "rng = numpy.random.default_rng(rng.bit_generator._seed_seq.entropy)",
        "rng.random()",
    ),
}
WORKERS = """
class Seeds(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return torch.initial_seed() == torch.utils.data.get_worker_info().seed
print("same", all(torch.utils.data.DataLoader(Seeds(), num_workers=2)))
"""


def test_a_seed_that_is_read_back_gives_the_same_numbers(bench):
    steps = [AGAIN.format(first=first, second=second, draw=draw) for first, second, draw in WAYS.values()]
    steps.insert(0, steps.pop(list(WAYS).index("unseeded")))
    assert log_of(bench.run(bench.script(START + "".join(steps) + WORKERS), seed=3)).count("same True") == len(WAYS) + 1


def test_a_seed_that_is_handed_to_another_python_is_shifted_once(bench):
    child = "import sys, numpy; numpy.random.seed(int(sys.argv[1])); print(numpy.random.rand())"
    parent = (
        "import subprocess, sys, numpy; numpy.random.seed(42); seed = numpy.random.get_state()[1][0]; "
        f"print(numpy.random.rand(), flush=True); subprocess.run([sys.executable, '-c', {child!r}, str(seed)])"
    )
    one, other = log_of(bench.run("python", "-c", parent, seed=3)).split()
    assert one == other


@pytest.mark.parametrize("seed", [0, 3])
def test_unseeded_scripts_that_run_in_turn_draw_different_numbers_and_the_same_ones_each_time(bench, seed):
    draw = "python -c 'import random; print(random.random())'"
    first, again = (log_of(bench.run("sh", "-c", f"{draw}; {draw}", seed=seed)).split() for _ in range(2))
    assert first == again and len(set(first)) == 2


def test_numpy_1_is_seeded_and_shifted_like_numpy_2(bench, tmp_path):
    request = EnvironmentRequest(platform=local_platform(), workdir=tmp_path, packages=("numpy==1.23.5",))
    python = prepare(resolve([request], memory=tmp_path).environments[request]) / "bin/python"
    draws = "from numpy import random; print(random.rand()); random.seed(1); print(random.rand())"
    old, new = (bench.run(program, "-c", draws, seed=3) for program in (str(python), "python"))
    assert (log_of(old), warnings_of(old)) == (log_of(new), []) and len(log_of(old).split()) == 2
