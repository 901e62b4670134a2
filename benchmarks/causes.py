"""How often `orch verify` names a mutant of benchmarks.mutants that is hidden among harmless edits.

A mutant of the program is a commit. One of a library is a second copy of that library. It goes on from what it knows.
"""

import argparse
import json
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.mutants.cases import ROOT, Case, Program, all_programs, environment
from benchmarks.mutants.hiding import hidden
from benchmarks.mutants.launcher import LIBRARIES, PROGRAM

HARMLESS = 12


def questions(program: Program, known: Sequence[Case]) -> Iterator[list[Case]]:
    """In turn: a mutant of the program, one of a library, and two at once."""
    changing = [case for case in known if case["truth"] == "changes"]
    random.Random(program.name).shuffle(changing)
    own, theirs = ([case for case in changing if (case["file"] == PROGRAM) == is_own] for is_own in (True, False))
    pairs = [pair for group in (own, theirs) for pair in pairwise(group[1:])]
    pairs = [list(pair) for pair in pairs[::2] if len({(case["file"], *case["statement_lines"]) for case in pair}) == 2]
    yield from (each for turn in zip_longest([[c] for c in own], [[c] for c in theirs], pairs) for each in turn if each)


def write_sides(folder: Path, program: Program, mutants: Sequence[Case], known: Sequence[Case]) -> dict[str, Any]:
    """The axis, where each mutated statement now is, and the number of changes."""
    project, chance = folder / "project", random.Random(" ".join(case["name"] for case in mutants))
    project.mkdir()
    shutil.copy(program.path, project / PROGRAM)
    is_own = mutants[0]["file"] == PROGRAM
    places, count = [], 0
    others = sorted({case["file"] for case in known if case["file"] != PROGRAM})
    chance.shuffle(others)
    for file in dict.fromkeys([*(case["file"] for case in mutants), *others * (not is_own)]):
        own = [case for case in mutants if case["file"] == file]
        if own or count < HARMLESS:
            lines = None if is_own else {case["statement_lines"][0] for case in known if case["file"] == file}
            source = (program.path if is_own else LIBRARIES / file).read_text(encoding="utf-8")
            text, spans, made = hidden(source, own, lines, max(HARMLESS - count, 0), chance)
            places, count = places + [[file, span.start, span.stop - 1] for span in spans], count + made
            _commit(project, text) if is_own else _copy_library(folder, file, text)
    axis = (
        "revision=HEAD~1,HEAD" if is_own else f"env.PYTHONPATH={folder}/good/site-packages,{folder}/bad/site-packages"
    )
    return {"axis": axis, "places": places, "changes": count + len(mutants), "in_library": not is_own}


def _commit(project: Path, text: str) -> None:
    git = ["git", "-C", str(project), "-c", "user.name=orch", "-c", "user.email=orch@localhost"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Before"]):
        subprocess.run([*git, *words], check=True)
    (project / PROGRAM).write_text(text)
    subprocess.run([*git, "commit", "-qam", "After"], check=True)


def _copy_library(folder: Path, file: str, text: str) -> None:
    """Of links, so that no installed file is touched."""
    package = file.partition("/")[0]
    for side in ("good", "bad"):
        if not (copy := folder / side / "site-packages" / package).exists():
            shutil.copytree(LIBRARIES / package, copy, copy_function=os.symlink)
    (path := folder / "bad/site-packages" / file).unlink()
    path.write_text(text, encoding="utf-8")


def ask(program: Program, mutants: Sequence[Case], known: Sequence[Case]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sides = write_sides(folder, program, mutants, known)
        (bare := folder / "bare").mkdir()
        start = time.monotonic()
        subprocess.run([sys.executable, program.path], cwd=bare, env=environment(), capture_output=True, check=True)
        bare_seconds, start = time.monotonic() - start, time.monotonic()
        command = [
            sys.executable,
            "-m",
            "orchestrator",
            "verify",
            "--json",
            "--axis",
            sides["axis"],
            "--",
            "python",
            PROGRAM,
        ]
        variables = environment() | {"ORCH_HOME": str(folder / "store")}
        done = subprocess.run(command, cwd=folder / "project", env=variables, stdout=subprocess.PIPE, text=True)
        return sides | {"answer": json.loads(done.stdout), "time": (time.monotonic() - start) / bare_seconds}


def outcome(asked: dict[str, Any]) -> str:
    """Right only if every mutated statement is named, and nothing else."""
    found = asked["answer"]["explanation"]
    if not (found and found["confirmed"]):
        return "unconfirmed"
    hits = [
        [file == each["file"] and first <= (each["line"] or 0) <= last for file, first, last in asked["places"]]
        for each in found["changes"]
    ]
    return "wrong" if not all(map(any, hits)) else "right" if all(map(any, zip(*hits, strict=True))) else "partly"


def table(asked: Sequence[dict[str, Any]]) -> Iterator[str]:
    ones, twos = ([each for each in asked if len(each["places"]) == count] for count in (1, 2))
    right = [each for each in ones if outcome(each) == "right"]
    shares = [each["answer"]["explanation"]["trials"] / (2 * math.log2(each["changes"]) + 2) for each in right]
    times = [each["time"] for each in right if each["uses_transformers"]]
    yield from ("| | Measured | Target |", "|---|---|---|")
    yield f"| The mutated statement is named and confirmed | {len(right)} of {len(ones)} | 97% |"
    yield f"| Confirmed, and wrong | {sum(outcome(each) == 'wrong' for each in asked)} of {len(asked)} | 0 |"
    yield f"| Two mutants at once, both named | {sum(outcome(each) == 'right' for each in twos)} of {len(twos)} | 90% |"
    yield f"| Trials for one cause, over 2 log2(n) + 2, median | {median(shares or [math.nan]):.2f} | at most 1 |"
    yield f"| Time for a transformers job, in bare runs, median | {median(times or [math.nan]):.1f} | at most 6 |"
    yield from (f"{outcome(each)}: {each['program']} {each['name']}" for each in asked if outcome(each) != "right")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.causes", description=__doc__)
    add = parser.add_argument
    add(
        "--results",
        type=Path,
        default=ROOT / ".orch/mutants",
        help="the folder in which benchmarks.mutants has the truth",
    )
    add("--programs", nargs="+", choices=list(all_programs()), metavar="NAME", help="by default, those kept aside")
    add("--limit", type=int, help="ask only each program's first so many questions")
    options = parser.parse_args()
    asked = []
    for program in all_programs().values():
        if program.name in options.programs if options.programs else program.aside:
            known, log = (
                list(program.log(options.results, "truth").read().values()),
                program.log(options.results, "causes"),
            )
            if not known:
                sys.exit(f"{program.name} has no mutants yet. Run `python -m benchmarks.mutants --aside --truth-only`.")
            for mutants in list(questions(program, known))[: options.limit]:
                if (name := "+".join(case["name"] for case in mutants)) not in log.read():
                    print(f"{program.name}: {name}", file=sys.stderr)
                    log.add({"name": name, **ask(program, mutants, known)})
            facts = {"program": program.name, "uses_transformers": "transformers" in program.path.read_text()}
            asked += [each | facts for each in log.read().values()]
    print(*table(asked), sep="\n")


if __name__ == "__main__":
    main()
