"""Runs `COUNT SCRIPT WORDS...` on so many forked ranks, which needn't import torch again and meet in a file."""

import atexit
import multiprocessing
import os
import runpy
import sys
import tempfile

count, sys.argv = sys.argv[1], sys.argv[2:]
meeting = os.path.join(os.environ["ORCH_PROBE_FOLDER"] + "-meeting", next(tempfile._get_candidate_names()))
os.makedirs(os.path.dirname(meeting), exist_ok=True)
os.environ.update(WORLD_SIZE=count, MEETING=f"file://{meeting}", GLOO_SOCKET_IFNAME="lo")


def run(rank):
    os.environ["RANK"] = str(rank)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()


ranks = [multiprocessing.get_context("fork").Process(target=run, args=(rank,)) for rank in range(int(count))]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
statuses = [process.exitcode for process in ranks]
os.kill(os.getpid(), 9) if -9 in statuses else os._exit(max(map(abs, statuses)))
