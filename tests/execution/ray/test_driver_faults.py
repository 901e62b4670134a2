"""The driver is interrupted, terminated and killed, and its private Ray is killed under it."""

import os
import re
import shutil
import signal
import subprocess

import psutil

from tests.execution.cells import eventually, is_alive, write_project
from tests.execution.disturbed import Disturbed
from tests.support import ORCH, orch, require


def press_ctrl_c(driver):
    os.killpg(driver.pid, signal.SIGINT)


def kill_the_raylet(driver):
    next(child for child in psutil.Process(driver.pid).children(recursive=True) if child.name() == "raylet").kill()


FAULTS = [(press_ctrl_c, 130), (subprocess.Popen.terminate, 130), (subprocess.Popen.kill, -9), (kill_the_raylet, 3)]


def test_no_fault_leaves_anything_behind_and_the_resumed_sweep_equals_an_undisturbed_one(tmp_path):
    sweep = Disturbed(tmp_path, words=["--jobs", "1"])
    for seed, (strike, status) in enumerate(FAULTS):
        driver, held, _, folder = sweep.start_and_hold("disturbed", seed)
        everything = psutil.Process(driver.pid).children(recursive=True)
        assert set(held) < set(everything)
        (ray_folder,) = {process.cwd() for process in everything if is_alive(process) and process.name() == "raylet"}
        strike(driver)
        driver.communicate(timeout=120)
        assert driver.returncode == status
        assert eventually(lambda: not any(map(is_alive, everything))), strike  # noqa: B023
        assert not os.path.exists(folder) and not os.path.exists(ray_folder)
    findings, tracked, reused = sweep.finish(sweep.start("disturbed"))
    assert (findings, tracked) == sweep.finish(sweep.start("undisturbed"))[:2]
    assert (findings["culprits"], findings["done"]) == (["rate"], 8)
    assert 0 < reused < 8
    assert [len(points) for _, _, points in tracked] == [0] + [20] * 8


RANKS = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
loss = torch.ones(1)
dist.all_reduce(loss)
print("loss", loss.item())
"""


def test_orch_connects_to_nothing_but_loopback(tmp_path):
    require(shutil.which("strace"), "strace")
    path = write_project(tmp_path / "job", RANKS, metrics=["loss"], axes={"world_size": [2]}, seeds=2)
    tracing = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,sendto,sendmsg,bind",
        "-o",
        tmp_path / "calls",
    ]
    subprocess.run([*tracing, *ORCH, "run", path], check=True)
    assert "loss 2.0" in orch("logs", "world_size=2,seed=0").stdout
    calls = (tmp_path / "calls").read_text()
    addresses = set(re.findall(r'inet_addr\("([^"]+)"|inet_pton\(AF_INET6, "([^"]+)"', calls))
    assert addresses and {"".join(pair) for pair in addresses} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in calls
