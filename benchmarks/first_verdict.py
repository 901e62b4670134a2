"""From a clone and empty caches to a first verdict, by the README's commands and after `pip install .` instead.

It needs a package index and 9 GB of disk. `python -m benchmarks.first_verdict grey` measures only that example.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
INSTALLS = {
    "install.py": [[sys.executable, "install.py"]],
    "pip": [[sys.executable, "-m", "venv", ".venv"], [".venv/bin/pip", "install", "."]],
}
# What the output must hold for a run to count.
ANSWERS = {"grey": ["diverged: pkg.numpy"], "mann": ["diverged: pkg.imageio", "Line: mann/train.py"]}


def measure(installer: str, example: str) -> tuple[float, float]:
    """The seconds of the install, and of the run after it."""
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        caches = {name: f"{scratch}/{name}" for name in ("ORCH_CACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR")}
        variables = os.environ | caches | {"ORCH_HOME": f"{scratch}/store"}

        def run(command: list[str]) -> str:
            return subprocess.run(command, cwd=clone, env=variables, capture_output=True, text=True, check=True).stdout

        start = time.perf_counter()
        for command in INSTALLS[installer]:
            run(command)
        installed = time.perf_counter()
        printed = run([".venv/bin/orch", "run", f"matrices/{example}.yaml"])
        assert all(words in printed for words in ANSWERS[example]), printed
        return installed - start, time.perf_counter() - installed


def main() -> None:
    print("| Example | Installed with | Install | Run | Whole | Ratio to pip's | Load before |\n" + "|---" * 7 + "|")
    for example in sys.argv[1:] or ANSWERS:
        loads, times = {}, {}
        for installer in INSTALLS:
            loads[installer], times[installer] = os.getloadavg()[0], measure(installer, example)
        for installer, (install, run) in times.items():
            whole = f"{install + run:.0f} s | {(install + run) / sum(times['pip']):.2f} | {loads[installer]:.1f}"
            print(f"| `{example}.yaml` | {installer} | {install:.0f} s | {run:.0f} s | {whole} |", flush=True)


if __name__ == "__main__":
    main()
