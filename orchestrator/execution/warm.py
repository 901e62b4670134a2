"""Imports a script's libraries once, and then starts each cell as a fork of itself, under a guard as usual.

This is a program, run by the cell's own Python. It gets the names of the modules, and then for each cell the socket
of its guard and the descriptor of its output.
"""

import atexit
import builtins
import contextlib
import gc
import importlib
import importlib.machinery
import importlib.util
import json
import os
import signal
import socket
import sys
import types
from typing import Any

Holders = dict[int, list[tuple[Any, Any]]]  # by a function's id: each class or dict that holds it, and the key
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)


def preload(names: list[str]) -> Holders:
    """Also finds where these modules have kept functions, which the probe has yet to replace."""
    earlier = gc.get_objects()
    known = {id(each) for each in earlier} | {id(vars(module)) for module in sys.modules.values()}
    for name in names:
        with contextlib.suppress(Exception):  # the script's own import will say why
            importlib.import_module(name)
    new = [each for each in gc.get_objects() if id(each) not in known]
    classes = [each for each in new if issubclass(type(each), type)]
    tables = [(each, each) for each in new if type(each) is dict and "__module__" not in each]
    holders: Holders = {}
    for holder, table in [*tables, *((each, vars(each)) for each in classes)]:
        for key, value in list(table.items()):
            if type(value) in _FUNCTIONS:
                holders.setdefault(id(value), []).append((holder, key))
    return holders


def start_probe(holders: Holders, exported: list[tuple[dict[str, Any], str, Any]]) -> None:
    """A module that was imported after the probe would have got the probe's function, so these get it now."""
    sys.modules.pop("sitecustomize", None)
    importlib.import_module("sitecustomize")
    replaced = [(old, table[name]) for table, name, old in exported if table.get(name, old) is not old]
    for old, new in replaced:
        for holder, key in holders[id(old)]:
            if type(holder) is dict and holder.get(key) is old:
                holder[key] = new
            elif type(holder) is not dict and vars(holder).get(key) is old:
                setattr(holder, key, new if type(old) is types.FunctionType else staticmethod(new))


def run_script(command: list[str]) -> None:
    """As `python FILE` does, and ends as that would, less the slow teardown of its modules."""
    path, main, status = os.path.abspath(command[0]), types.ModuleType("__main__"), 0
    vars(main).update(
        __file__=path, __builtins__=builtins, __loader__=importlib.machinery.SourceFileLoader("__main__", path)
    )
    sys.modules["__main__"], sys.argv = main, command
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        sys.audit("cpython.run_file", path)  # as Python does; the probe may run its own form of the file from here
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        sys.last_value, status = error, 1
        sys.excepthook(type(error), error, error.__traceback__)
    with contextlib.suppress(BaseException):
        sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        vars(main).clear()  # which closes the files that the script left open
        gc.collect()
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)


def serve(requests: socket.socket, guard: Any) -> None:
    with requests.makefile("rb", buffering=0) as lines:
        names = json.loads(lines.readline())
    own_variables, own_path = dict(os.environ), sys.path[:]
    holders = preload(names)
    # What the libraries set as they were imported.
    settings = {name: value for name, value in os.environ.items() if own_variables.get(name) != value}
    tables = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    exported = [(table, name, each) for table in tables for name, each in list(table.items()) if id(each) in holders]
    gc.freeze()  # or each fork's collector would walk, and so copy, all that was imported

    def become(command: list[str], variables: dict[str, str]) -> None:
        laid = os.path.join(variables["ORCH_PROBE_FOLDER"], "trial", "modules")
        modules = [name[:-3].removesuffix(".__init__") for name in (os.listdir(laid) if os.path.isdir(laid) else ())]
        if any(name in sys.modules for name in modules):
            guard.execute(command, variables)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGPIPE, signal.SIG_IGN)
        os.closerange(guard.line, guard.line + 1)
        os.environ.clear()
        os.environ.update(variables | settings)
        own = [os.path.abspath(entry) for entry in variables["PYTHONPATH"].split(":")]
        sys.path[:] = dict.fromkeys([*own, *own_path, *sys.path])
        vars(sys.modules.get("tempfile", guard))["tempdir"] = None
        start_probe(holders, exported)
        run_script(command[1:])

    if any(os.path.realpath(f"/proc/self/fd/{each}").startswith("/dev/nvidia") for each in os.listdir("/proc/self/fd")):
        return  # a library has started CUDA, which no fork can use
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests.sendall(b"1")
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if not os.fork():
            try:
                requests.close()
                os.setsid()
                guard.line, output = descriptors
                os.dup2(output, 1)
                os.dup2(output, 2)
                guard.guard(guard.line, [output], become)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    guard = types.ModuleType("guard")
    importlib.machinery.SourceFileLoader("guard", f"{folder}/guard.py").exec_module(guard)
    serve(socket.socket(fileno=int(sys.argv[1])), guard)


if __name__ == "__main__":
    main()
    os._exit(0)
