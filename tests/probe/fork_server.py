"""Imports torch once, then runs each script that it is sent in a forked child, with or without the probe."""

import atexit
import contextlib
import gc
import json
import os
import runpy
import sys
import traceback

import torch

with contextlib.suppress(ImportError):
    import torch._dynamo  # noqa: F401 (the first optimizer would import it, in every child)
for name in sys.argv[1:]:
    __import__(name)
gc.freeze()  # or each child's collector would walk, and so copy, all that was imported


def run(job):
    os.chdir(job["cwd"])
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(job["variables"])
    sys.argv = job["argv"]
    atexit._clear()
    if "ORCH_PROBE" in job["variables"]:
        sys.modules.pop("sitecustomize", None)
        sys.path[:0] = job["variables"]["PYTHONPATH"].split(os.pathsep)
        __import__("sitecustomize")
        if module := sys.modules.get("numpy.lib._datasource"):  # it has kept the `open` of before the probe
            module._file_openers._file_openers[None] = open
    sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
    status = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        status = stop.code or 0
    except BaseException as error:
        sys.last_value = error
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


for line in sys.stdin:
    child = os.fork()
    if not child:
        run(json.loads(line))
    status = os.waitpid(child, 0)[1]
    print(os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status), flush=True)
