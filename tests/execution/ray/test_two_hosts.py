"""`orch node start` on two hosts that share no temporary folder, cache or store. The accelerators are only labels."""

import shutil
from contextlib import ExitStack
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from tests.execution.cells import eventually
from tests.execution.containers.base_image import BASE
from tests.execution.containers.docker import docker, docker_engine
from tests.execution.gated import Gated, whole_cells
from tests.execution.hosts import ADDRESSES, PATIENCE, Host, connect
from tests.support import ORCH

NAMES = ("first", "second")
HEAD = "first:6379"
QUICK_TO_NOTICE_A_DEATH = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "4000"}


def join(host):
    options = [f"--address={HEAD}", "--cpus=1", "--label=accelerator=V100"]
    node = host.start_orch("node", "start", *options, traced=True)
    node.until_said(f"This node is up at {ADDRESSES[1]}")
    return node


def deaths_seen_by(head):
    (log,) = head.folder.glob("tmp/orch-*/session_2*/logs/gcs_server.out")
    return log.read_text().count("is dead because")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    with ExitStack() as stack:
        first, second = (stack.enter_context(Host(name, folder, NAMES)) for name in NAMES)
        connect(first, second)
        options = ["--head", "--cpus=1", "--label=accelerator=A100"]
        head = first.start_orch("node", "start", *options, env=QUICK_TO_NOTICE_A_DEATH, traced=True)
        second.variables |= stack.enter_context(docker_engine(second))
        head.until_said(f"orch node start --address {ADDRESSES[0]}:6379")
        shutil.copytree(first.folder / "home/.ray", second.folder / "home/.ray")
        yield SimpleNamespace(first=first, second=second)


def test_a_sweep_outlasts_a_killed_node_and_a_cut_link_and_nothing_looks_outside(hosts, tmp_path):
    first, second = hosts.first, hosts.second
    places = [{"accelerator": "A100"}, {"accelerator": "V100"}, {"accelerator": "V100", "image": BASE}]
    sweep = Gated(tmp_path, include=[place | {"backend": "cpu"} for place in places], runtime="auto", seeds=2)
    node = join(second)
    sweep.shut(second)
    driver = first.start_orch("run", sweep.matrix, f"--address={HEAD}", f"--wait={PATIENCE}", "--json", traced=True)

    driver.until(lambda: sweep.held() == 1)
    node.command.kill()
    assert eventually(lambda: not second.running("/ray/") + second.running("train.py"), PATIENCE)
    node = join(second)

    driver.until(lambda: sweep.held() == 2)
    second.run("ip", "link", "set", "eth0", "down")
    driver.until(lambda: deaths_seen_by(first) >= 2)
    sweep.open(second)  # the cell that was cut off now runs to its end, unseen
    second.run("ip", "link", "set", "eth0", "up")
    node.until_said("This node is up", times=2)

    cells = whole_cells(driver.finish(), 6)
    found = {(cell.cell.axes["accelerator"], cell.result.node.partition("-")[0], cell.result.runtime) for cell in cells}
    assert found == {("A100", "first", "process"), ("V100", "second", "process"), ("V100", "second", "container")}
    for cell in cells:
        in_the_image = "under /usr/bin/python3 " in (cell.folder / "log.txt").read_text()
        assert in_the_image or cell.result.runtime == "process"
    assert not docker(second.variables, "ps", "--all", "--quiet")
    assert not list(second.folder.glob("tmp/orch-cell-*"))

    for host in (first, second):
        addresses, asked_dns = host.traced_addresses()
        assert set(ADDRESSES) <= addresses <= {*ADDRESSES, "127.0.0.1", "::1", "0.0.0.0", "::"} and not asked_dns


@pytest.mark.parametrize("words", [["node", "start"], ["nodes"]])
def test_another_version_of_ray_is_refused_with_the_fix(hosts, tmp_path, words):
    """The other version is simulated."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if any(word.endswith(('ray.bridge', 'ray.node_process')) for word in sys.orig_argv):\n"
        "    import os; os.environ['RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'] = str(int('start' in sys.orig_argv))\n"
        "    import ray; ray.__version__ = '2.99.0'\n"
    )
    done = hosts.first.run(*ORCH, *words, f"--address={HEAD}", env={"PYTHONPATH": str(tmp_path)}, status=3)
    assert f"`pip install ray=={version('ray')}`" in done.stderr and "Traceback" not in done.stderr


def test_a_node_with_another_token_is_refused_with_the_fix(hosts):
    done = hosts.second.run(*ORCH, "node", "start", f"--address={HEAD}", env={"RAY_AUTH_TOKEN": "wrong"}, status=3)
    assert "Copy ~/.ray/auth_token from the head" in done.stderr and "Traceback" not in done.stderr
