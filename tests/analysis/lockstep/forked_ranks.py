"""Runs `COUNT SCRIPT WORDS...` on so many ranks. Forks, unlike torchrun's processes, needn't import torch again."""

import multiprocessing
import os
import runpy
import socket
import sys

count, sys.argv = sys.argv[1], sys.argv[2:]
with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    port = str(free.getsockname()[1])
os.environ.update(WORLD_SIZE=count, MASTER_ADDR="127.0.0.1", MASTER_PORT=port, GLOO_SOCKET_IFNAME="lo")


def run(rank):
    os.environ["RANK"] = str(rank)
    runpy.run_path(sys.argv[0], run_name="__main__")


ranks = [multiprocessing.get_context("fork").Process(target=run, args=(rank,)) for rank in range(int(count))]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(max(abs(process.exitcode) for process in ranks))
