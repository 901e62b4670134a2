"""How often `orch verify` is right about two programs with no optimizer, and about the line where they first differ."""

import argparse
import contextlib
import io
import multiprocessing
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.mutants.pairs.cases import SETS, Mutant, Pair, mutants_of, new_bench, pairs_of, project_of
from orchestrator.report.terminal.screen import Screen
from orchestrator.report.terminal.verification import print_pair
from orchestrator.report.text.notes import words

LEAST_LINES, MOST_TIME = 0.9, 10


class Case(NamedTuple):
    name: str
    pair: Pair
    mutant: Mutant | None


class Answer(NamedTuple):
    case: Case
    verdict: str
    line: str
    seconds: float
    summary: str
    whole: str

    @property
    def verdict_right(self) -> bool:
        return self.verdict == ("different" if self.case.mutant else "same")

    @property
    def right(self) -> bool:
        return self.verdict_right and (not self.case.mutant or self.line in self.case.mutant.accepted)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants.pairs", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="TEXT", help="only cases with one of these in their name, or of that kind")
    add("--set", choices=[*SETS, "all"], default="open", help="orch isn't fixed against the pairs that are kept aside")
    add("--only", choices=["correct", "mutants", "timing"])
    add("--jobs", type=int, default=1)
    add("--verbose", action="store_true", help="print each whole answer")
    add("--keep", type=Path, metavar="FOLDER", help="leave the runs there")
    return parser.parse_args()


def chosen(options: argparse.Namespace) -> list[Case]:
    cases = []
    for name in SETS if options.set == "all" else [options.set]:
        mutants = mutants_of(name)
        for pair in pairs_of(name):
            if options.only in (None, "correct"):
                cases.append(Case(pair.name, pair, None))
            if options.only in (None, "mutants"):
                cases += [Case(f"{pair.name}/{one.name}", pair, one) for one in mutants.get(pair.name, [])]
    return [case for case in cases if any(t in case.name or t == case.pair.kind for t in options.names or [""])]


@cache
def bench_in(folder: Path, projects: frozenset[str]):
    """One for each process. Its server ends with that process, whose pipe it reads."""
    return new_bench(folder, projects)


def ask(folder: Path, projects: frozenset[str], case: Case) -> Answer:
    bench, commands = bench_in(folder, projects), (case.pair.reference, case.pair.candidate)
    with project_of(bench, case.pair, case.mutant) as project:
        tasks = [bench.task(*command.split(), axes={"command": command}, project=project) for command in commands]
        tasks = [replace(task, snapshot=replace(task.snapshot, digest=case.name)) for task in tasks]
        start = time.monotonic()
        try:
            answer = bench.compare(*tasks, steps=None, explain=True)
            seconds, found = time.monotonic() - start, answer.explanation
            with contextlib.redirect_stdout(io.StringIO()) as whole:
                print_pair(answer, Screen())
        except Exception as error:
            return Answer(case, "raised", "-", time.monotonic() - start, repr(error), traceback.format_exc())
    line = f"{Path(found.file).name}:{found.line}" if found else "-"
    return Answer(case, answer.verdict, line, seconds, words(answer.summary), whole.getvalue())


def show(answer: Answer, verbose: bool) -> None:
    mutant, mark = answer.case.mutant, "ok" if answer.right else "LINE" if answer.verdict_right else "WRONG"
    lines = f"{answer.line} of {' '.join(mutant.accepted)}" if mutant else answer.line
    print(f"{mark:5} {answer.case.name:40} {answer.verdict:12} {answer.seconds:5.1f} s  {lines}")
    if mutant and (verbose or not answer.right):
        print(f"        {' '.join(mutant.old.split())}  ->  {' '.join(mutant.new.split())}  ({mutant.distance:.1g})")
    if verbose or not answer.right:
        print(answer.whole if verbose else f"        {answer.summary}")
    sys.stdout.flush()


def rows(answers: list[Answer]) -> list[tuple[str, str, str, bool]]:
    """What is measured, its figure, its target, and whether that is met."""
    correct, mutants = ([one for one in answers if bool(one.case.mutant) == side] for side in (False, True))
    counts = [
        ("Correct pairs called `same`", [one.right for one in correct], 1),
        ("Mutants called `different`", [one.verdict_right for one in mutants], 1),
        ("Their line, or the one that first uses the mutated value", [one.right for one in mutants], LEAST_LINES),
    ]
    return [
        (title, f"{sum(right)} of {len(right)}", f"{share:.0%}", sum(right) >= share * len(right))
        for title, right, share in counts
        if right
    ]


def timing_row() -> tuple[str, str, str, bool]:
    from benchmarks.mutants.pairs.timing import seconds  # imports torch, which the jobs don't need

    title, target = "`assert_same` on a 2-layer model, over two bare passes", f"at most {MOST_TIME} times"
    try:
        first, later, bare = seconds()
    except Exception as error:
        return title, repr(error)[:200], target, False
    figure = f"{later / bare:.1f} times ({later * 1e3:.0f} ms; the first call {first * 1e3:.0f} ms)"
    return title, figure, target, later <= MOST_TIME * bare


def main() -> None:
    options, answers, start = parse_options(), [], time.monotonic()
    cases = chosen(options)
    projects = frozenset(case.pair.project for case in cases)
    if not cases and options.only != "timing":
        sys.exit("No case of that set has such a name.")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for answer in pool.imap(partial(ask, Path(options.keep or folder).resolve(), projects), cases):
            show(answer, options.verbose)
            answers.append(answer)
    table = rows(answers)
    if options.only == "timing" or not (options.only or options.names):
        table.append(timing_row())
    print(f"\n{len(answers)} cases in {time.monotonic() - start:.0f} s\n\n| | Measured | Target |\n|---|---|---|")
    for *cells, _ in table:
        print("|", " | ".join(cells), "|")
    if not all(met for *_, met in table):
        sys.exit("A target was missed.")


if __name__ == "__main__":
    main()
