"""Runs a program bare, and keeps a variable's last value and the lines that ran: `observe.py NAME SCRIPT ...`.

It imports neither orch nor torch.
"""

import os
import pickle
import runpy
import signal
import sys

import numpy as np

OBSERVED = "observed.pickle"


def flat(value):
    if isinstance(value, list | tuple):
        return np.concatenate([flat(item) for item in value])
    return np.asarray(value.detach().double() if hasattr(value, "detach") else value, dtype=float).ravel()


def main():
    name, *sys.argv = sys.argv[1:]
    sys.path[0] = os.getcwd()
    files = {os.path.abspath(file): file for file in os.listdir() if file.endswith(".py")}
    lines, values = [], []

    def trace(frame, event, _):
        file = files.get(frame.f_code.co_filename)
        if file and event == "line":
            lines.append((file, frame.f_lineno, frame.f_code.co_name, None))
        elif file and event == "return":
            if name in frame.f_locals:
                values.append(frame.f_locals[name])
            caller = frame.f_back
            while caller and caller.f_code.co_filename not in files:
                caller = caller.f_back
            if caller:
                code = caller.f_code
                lines.append((files[code.co_filename], caller.f_lineno, code.co_name, frame.f_code.co_name))
        return trace if file else None

    signal.alarm(60)
    sys.settrace(trace)
    runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
    sys.settrace(None)
    with open(OBSERVED, "wb") as file:
        pickle.dump((flat(values[-1]), lines), file)


if __name__ == "__main__":
    main()
