"""How often `orch verify` is wrong about mutants and harmless switches of programs that are built from libraries.

Stage 1 finds the truth by bare runs, and stage 2 asks orch. Both keep what they learn, and go on from there.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.mutants.asking import ask, ask_timed, write_project
from benchmarks.mutants.cases import ROOT, Case, Program, all_programs, environment
from benchmarks.mutants.scoring import RIGHT, Asked, census, misses, table


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    add = parser.add_argument
    add("--results", type=Path, default=ROOT / ".orch/mutants", help="the folder that keeps the truth and the answers")
    add("--programs", nargs="+", choices=list(all_programs()), metavar="NAME", help="just these programs")
    add("--aside", action="store_true", help="also the programs that are kept aside, which orch isn't fixed against")
    add("--mutants", type=int, default=15, help="how many changing mutants stage 1 finds for each program")
    add("--truth-only", action="store_true", help="run only stage 1")
    add("--cases", nargs="+", metavar="NAME", help="ask only about these cases")
    add("--limit", type=int, help="ask about at most so many more cases of each program; 0 only reports")
    add("--batch", type=int, default=10, help="cases in one call of orch")
    add("--again", nargs="?", const="all", choices=["all", "misses"], help="forget the chosen cases' answers first")
    add("--projects", type=Path, metavar="FOLDER", help="write each program's project there, and ask nothing")
    options = parser.parse_args()
    if not options.aside and any(all_programs()[name].aside for name in options.programs or []):
        parser.error("a program that is kept aside needs --aside")
    return options


def cases_of(program: Program, results: Path, mutants: int) -> list[Case]:
    log = program.log(results, "truth")
    known = log.read()
    if sum(case["truth"] == "changes" for case in known.values()) < mutants or program.switches().keys() - known:
        print(f"{program.name}: bare runs", file=sys.stderr)
        command = [sys.executable, "-m", "benchmarks.mutants.truth", program.name, str(results), str(mutants)]
        if subprocess.run(command, env=environment()).returncode:
            sys.exit(f'{program.name} failed without orch. Its libraries come with `pip install -e ".[mutants]"`.')
    return list(log.read().values())


def answered(program: Program, cases: list[Case], options: argparse.Namespace) -> list[Asked]:
    log = program.log(options.results, "answers")
    timed = next((case for case in cases if case["truth"] == "harmless"), None)
    cases = [case for case in cases if not options.cases or case["name"] in options.cases]
    if options.again:
        verdicts = {name: answer["verdict"] for name, answer in log.read().items()}
        missed = [case for case in cases if verdicts.get(case["name"]) != RIGHT[case["truth"]]]
        log.forget([case["name"] for case in (missed if options.again == "misses" else cases)])
    waiting = [case for case in cases if case["name"] not in log.read()][: options.limit]
    while waiting:
        print(f"{program.name}: {len(waiting)} to ask", file=sys.stderr)
        answers = [ask_timed(program, timed)] if waiting[0] is timed else ask(program, waiting[: options.batch])
        for answer in answers:
            log.add(answer)
        del waiting[: len(answers)]
    known = log.read()
    return [Asked(program.name, case, known[case["name"]]) for case in cases if case["name"] in known]


def main() -> None:
    options = parse_options()
    chosen = [all_programs()[name] for name in options.programs or all_programs()]
    programs = [program for program in chosen if options.aside or not program.aside]
    cases = {program.name: cases_of(program, options.results, options.mutants) for program in programs}
    print(*census(cases), sep="\n", flush=True)
    groups: dict[str, list[Asked]] = {}
    for program in programs:
        askable = [case for case in cases[program.name] if case["truth"] in RIGHT]
        if options.projects:
            write_project(options.projects / program.name, program, askable)
        elif not options.truth_only and (asked := answered(program, askable, options)):
            groups.setdefault("Kept aside" if program.aside else "Open programs", []).extend(asked)
    if len(groups) > 1:
        groups["All programs"] = [one for asked in groups.values() for one in asked]
    met = True
    for title, asked in groups.items():
        lines, met = table(asked)  # the last group holds every case
        print(f"\n{title}\n", *lines, "", *(misses(asked) if title != "All programs" else []), sep="\n")
    if not met:
        sys.exit("A target was missed.")


main()
