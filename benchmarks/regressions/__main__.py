"""Whether `orch verify` names the function behind real changes between two releases of a library."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from benchmarks.mutants.cases import environment

CASES = Path(__file__).parent / "cases"
TRUTH = tomllib.loads((CASES / "truth.toml").read_text())


def row(name: str, kept: Path | None) -> str:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "orchestrator", "verify", "--json", str(CASES / name / "matrix.yaml")]
        variables, start = environment() | {"ORCH_HOME": str(kept / name if kept else store)}, time.monotonic()
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True)
    if kept:
        (kept / f"{name}.json").write_text(done.stdout)
    answer = json.loads(done.stdout)
    found = answer["explanation"] or {"confirmed": False, "changes": [], "trials": 0}
    named = [each["function"] or each["key"] or each["file"] for each in found["changes"] if found["confirmed"]]
    outcome = ("wrong", "right")[any(each in TRUTH[name]["functions"] for each in named)] if named else "no cause"
    seconds = time.monotonic() - start
    return f"| {name} | {answer['verdict']} | {outcome} | {', '.join(named)} | {found['trials']} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.regressions", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="NAME", help=f"of {', '.join(TRUTH)}; by default all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep each store and answer there")
    options = parser.parse_args()
    print("| Case | Verdict | Cause | Named | Trials | Seconds |\n|---|---|---|---|---|---|")
    for name in options.cases or TRUTH:
        print(row(name, options.keep and options.keep.absolute()), flush=True)


main()
