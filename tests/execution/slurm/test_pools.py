"""Which jobs a matrix asks for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.execution.slurm.client import SlurmNode
from orchestrator.execution.slurm.options import with_defaults
from orchestrator.execution.slurm.pools import pools_for
from orchestrator.matrix.axes import settings_for
from orchestrator.matrix.cells import expand
from orchestrator.matrix.loading import load_matrix
from orchestrator.matrix.writing import to_yaml
from orchestrator.records.cells import CellSettings, Resources, SlurmSettings
from tests.execution.cells import write_project
from tests.support import orch

NODES = [
    SlurmNode("sliced", "usual*", ("a100_1g.5gb",), ()),
    SlurmNode("new", "usual*", ("nvidia_a100-sxm4-80gb",), ("ib",)),
    SlurmNode("old", "usual*", (), ("ib", "v100-32gb")),
]
ONE_CPU = "--nodes=1 --cpus-per-task=1"


def asked(folder, nodes=NODES, **keys):
    matrix = load_matrix(write_project(folder, **{"seeds": 5, **keys}))
    cells = [settings_for(matrix, cell) for cell in expand(matrix)]
    pools = pools_for(cells, matrix.resources, matrix.slurm, nodes)
    return {pool.name: (size, " ".join(pool.options)) for pool, size in pools.items()}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, {"cpu": (4, ONE_CPU)}),
        ({"seeds": 2}, {"cpu": (2, ONE_CPU)}),
        ({"axes": {"backend": ["cpu", "cuda", "mps"]}}, {"gpu": (4, f"{ONE_CPU} --gres=gpu:1")}),
        ({"axes": {"accelerator": ["apple"]}}, {}),
        (
            {"axes": {"accelerator": ["A100", "V100", "H100", "none"]}},
            {
                "A100": (2, f"{ONE_CPU} --gres=gpu:nvidia_a100-sxm4-80gb:1"),
                "V100": (1, f"{ONE_CPU} --constraint=v100-32gb --gres=gpu:1"),
                "H100": (1, f"{ONE_CPU} --gres=gpu:1"),
            },
        ),
        (
            {"axes": {"world_size": [1, 2], "threads": [3]}, "resources": {"gpus": 1, "memory": "1GiB"}},
            {"gpu": (4, "--nodes=1 --cpus-per-task=6 --mem=2048M --gres=gpu:2")},
        ),
        (
            {"resources": {"gpus": 1, "memory": "1GiB"}, "slurm": {"options": "-c 8 --mem-per-cpu=2G -G 2", "jobs": 1}},
            {"gpu": (1, "--nodes=1 -c 8 --mem-per-cpu=2G -G 2")},
        ),
        (
            {"axes": {"accelerator": ["A100", "none"]}, "slurm": {"accelerators": {"a100": "-C x", "none": "-p y"}}},
            {"A100": (2, f"{ONE_CPU} -C x"), "cpu": (2, f"{ONE_CPU} -p y")},
        ),
    ],
)
def test_a_matrix_gets_the_jobs_that_it_needs(tmp_path, keys, expected):
    assert asked(tmp_path, **keys) == expected


SITE = [
    SlurmNode("small", "usual*", (), (), cpus=32, mebibytes=80_000),
    SlurmNode("large", "usual*", (), (), cpus=64, mebibytes=640_000),
    SlurmNode("new", "fast", ("a100_80",), (), cpus=64, mebibytes=400_000, gpus=4),
    SlurmNode("old", "slow", ("a100",), (), cpus=16, mebibytes=160_000, gpus=8),
    SlurmNode("older", "slow", (), ("v100", "ib"), cpus=16, mebibytes=160_000, gpus=2),
    SlurmNode("far", "gpu*", ("nvidia_a100",), (), cpus=8, mebibytes=10_000, gpus=1, cluster="other"),
]


@pytest.mark.parametrize(
    ("card", "options", "resources", "expected"),
    [
        ("none", [], {}, "--cpus-per-task=4 --mem=9000M"),
        ("none", [], {"cpus": 2}, "--cpus-per-task=2 --mem=4500M"),
        ("none", [], {"memory": "1GiB"}, "--cpus-per-task=4 --mem=2048M"),
        ("none", "-c8", {}, "--mem=18000M -c8"),
        ("none", "--mem-per-cpu=1G", {}, "--cpus-per-task=4 --mem-per-cpu=1G"),
        ("none", "--exclusive", {}, "--cpus-per-task=1 --exclusive"),
        ("gpu", [], {}, "--cpus-per-task=4 --mem=90000M --partition=fast --gres=gpu:1"),
        ("A100", [], {}, "--cpus-per-task=4 --mem=90000M --partition=fast --gres=gpu:a100_80:1"),
        ("A100", "-p slow", {}, "--cpus-per-task=2 --mem=18000M -p slow --gres=gpu:a100:1"),
        ("A100", "--part=slow", {"gpus": 2}, "--cpus-per-task=4 --mem=36000M --part=slow --gres=gpu:a100:2"),
        ("A100", "-M other", {}, "--cpus-per-task=4 --mem=9000M -M other --gres=gpu:nvidia_a100:1"),
        ("V100", "-pfast", {}, "--cpus-per-task=4 --mem=90000M -pfast --gres=gpu:1"),
        ("V100", "-Cib", {}, "--cpus-per-task=4 --mem=72000M -Cib --partition=slow --constraint=ib&v100 --gres=gpu:1"),
    ],
)
def test_a_job_asks_for_its_share_of_the_nodes_that_it_can_reach(tmp_path, card, options, resources, expected):
    found = asked(tmp_path, SITE, axes={"accelerator": [card]}, slurm={"options": options}, resources=resources)
    assert [options for _, options in found.values()] == [f"--nodes=1 {expected}"]


def test_the_users_variables_count_where_the_options_say_nothing():
    variables = {"SBATCH_PARTITION": "slow", "SBATCH_MEM_PER_CPU": "2G", "SLURM_CLUSTERS": ""}
    plain, with_memory = SlurmSettings(options=("-c2",)), SlurmSettings(accelerators={"A100": ("--mem=1G",)})
    assert with_defaults(plain, variables).options == ("--partition=slow", "--mem-per-cpu=2G", "-c2")
    assert with_defaults(with_memory, variables).options == ("--partition=slow",)


def test_a_choice_of_clusters_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"--clusters is 'a,b'.* Name one cluster"):
        asked(tmp_path, slurm={"options": "--clusters=a,b"})


@given(st.lists(st.sampled_from(["A100", "V100", "T4"]), min_size=1), st.integers(1, 12))
def test_every_card_gets_a_job_and_none_more_than_it_has_cells(cards, jobs):
    pools = pools_for([CellSettings(accelerator=card) for card in cards], Resources(), SlurmSettings(jobs=jobs), NODES)
    assert {pool.name for pool in pools} == set(cards)
    assert all(1 <= size <= cards.count(pool.name) for pool, size in pools.items())
    assert sum(pools.values()) == max(len(pools), min(jobs, len(cards)))


def test_the_settings_survive_flags_and_being_written(tmp_path):
    stated = {"options": ["--comment='two words'", "-p gpu"], "accelerators": {"A100": "-C 'a100|a800'"}, "jobs": 2}
    matrix = load_matrix(write_project(tmp_path, slurm=stated), settings=["slurm.accelerators.V100=-C v100"])
    accelerators = {"A100": ("-C", "a100|a800"), "V100": ("-C", "v100")}
    assert matrix.slurm == SlurmSettings(
        options=("--comment=two words", "-p", "gpu"), accelerators=accelerators, jobs=2
    )
    (tmp_path / "again.yaml").write_text(to_yaml(matrix, tmp_path))
    assert load_matrix(tmp_path / "again.yaml").slurm == matrix.slurm


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"option": "-p gpu"}, "Did you mean 'options'"),
        ({"options": "partition=gpu"}, "options of sbatch"),
        ({"options": "--time=10 job.sh"}, "options of sbatch"),
        ({"options": "--comment='open"}, "Check its quotes"),
        ({"accelerators": {"A100": "--export=NONE"}}, "holds --export"),
        ({"jobs": 0}, "at least 1"),
    ],
)
def test_wrong_settings_are_refused_with_their_line(tmp_path, stated, words):
    with pytest.raises(InputError, match=rf"matrix.yaml, line \d+.*{words}"):
        load_matrix(write_project(tmp_path, slurm=stated))


def test_the_flag_is_refused_without_slurm_or_beside_an_address(tmp_path):
    path = write_project(tmp_path)
    assert "login node" in orch("run", path, "--slurm", env={"PATH": str(tmp_path)}, status=2).stderr
    assert "not both" in orch("run", path, "--slurm", "--address=127.0.0.1:1", status=2).stderr
