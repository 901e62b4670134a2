"""Runs `orch check` on healthy programs, on planted mistakes and on real faults, without Ray, and prints the scores."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable

from benchmarks.checks.cases import Case, healthy, planted, run_check
from benchmarks.checks.others import ROOT, projects
from orchestrator.records.checks import CHECKS, CheckedRun
from orchestrator.workflows.check import checking
from tests.probe.bench import Bench


def _alarms(title: str, runs: list[tuple[str, CheckedRun]]) -> None:
    verdicts = [run.verdict for _, run in runs]
    print(f"{title}: {verdicts.count('failed')} of {len(runs)} failed, {verdicts.count('inconclusive')} inconclusive")
    for name, run in runs:
        if run.verdict != "passed":
            print(f"  {name}: {run.verdict}: {run.summary}")


def _scores(title: str, runs: list[tuple[Case, CheckedRun]]) -> None:
    caught, placed = (sum(ask(case, run) for case, run in runs) for ask in (Case.is_caught, Case.has_line))
    print(f"{title}: {caught} of {len(runs)} caught, {placed} with their line")
    for case, run in runs:
        if not case.has_line(run):
            print(f"  {case.name}: {'another line' if case.is_caught(run) else 'missed'}")


def programs(bench: Bench) -> None:
    _alarms("Healthy programs", [(case.name, run_check(bench, case)) for case in healthy()])


def mistakes(bench: Bench) -> None:
    runs = [(case, run_check(bench, case)) for case in planted()]
    print(", ".join(f"{name} {sum(case.check == name for case, _ in runs)}" for name in CHECKS))
    _scores("Planted mistakes", runs)


def traincheck(bench: Bench) -> None:
    _scores("TrainCheck's errors", [(case, run_check(bench, case)) for case in planted(file="traincheck.toml")])


def others(bench: Bench) -> None:
    runs = [(project, project.check(bench)) for project in projects(ROOT.parent / "shared")]
    _alarms("Other healthy programs", [(project.name, run) for project, run in runs if project.is_healthy])
    for project, run in runs:
        if not project.is_healthy:
            print(f"Bad side of {project.name}: {run.verdict}", *(each.name for each in run.failures))


def timing(bench: Bench) -> None:
    """Whole processes, imports included."""
    ratios, bench.forks = [], False
    for case in healthy()[::4]:
        task, seconds = bench.task(bench.script(case.source)), []
        for own, probed in ((task, False), (checking(task), True)):
            started = time.perf_counter()
            bench.start(own, probed)
            seconds.append(time.perf_counter() - started)
        ratios.append(seconds[1] / seconds[0])
    bench.forks = True
    print(
        f"Checked over bare: median {statistics.median(ratios):.2f}, most {max(ratios):.2f}, of {len(ratios)} programs"
    )


def main() -> None:
    parts: dict[str, Callable[[Bench], None]] = {
        part.__name__: part for part in (programs, mistakes, traincheck, others, timing)
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder)
        for name in parser.parse_args().only:
            parts[name](bench)
        bench.close()


if __name__ == "__main__":
    main()
