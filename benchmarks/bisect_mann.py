"""The training that `orch bisect` spends on the MANN example, beside plain bisection with 5 full runs a trial.

Both searches really run, in one store, so a run that they share is made once and counted for each.
"""

import os
import tempfile
from collections.abc import Sequence
from statistics import fmean

from orchestrator.analysis.metrics import final_value
from orchestrator.analysis.shrinking.line import search_line
from orchestrator.assets import asset_folder
from orchestrator.records.bisection import Outcome, Point
from orchestrator.workflows.bisect.endpoints import resolve_ends
from orchestrator.workflows.bisect.lab import SweepLab
from orchestrator.workflows.bisect.run import answer
from orchestrator.workflows.bisect.sides import BisectRequest, read_question
from orchestrator.workflows.sweep.session import Session

SEEDS = 5


def mann_question() -> BisectRequest:
    matrices = asset_folder("matrices")
    good, bad = (str(matrices / "bisect" / name) for name in ("works.yml", "stalls.yml"))
    return read_question(matrices / "mann.yaml", [good], [bad], settings=["runtime=process"])


def plain_bisection(session: Session, question: BisectRequest) -> tuple[str, int]:
    """Halves the changes, then the releases, and proves nothing. Gives its answer and how many runs it made."""
    endpoints = resolve_ends(session, question.matrix, question.good, question.bad, refresh=False)
    lab = SweepLab(session, session.open_sweep(endpoints.matrix, kind="bisect", salt="plain"), endpoints, None)

    def loss(point: Point) -> float | None:
        samples = lab.run([(point, seed) for seed in range(SEEDS)])
        return (
            None if any(s.run.failure for s in samples) else fmean(final_value(s.run.curves["loss"]) for s in samples)
        )

    good, bad = loss(lab.good), loss(lab.bad)
    assert good is not None and bad is not None

    def outcome(moves: dict[str, str | None]) -> Outcome:
        point = lab.move(lab.good, moves, lab.bad)
        value = loss(point) if isinstance(point, Point) else None
        return "untestable" if value is None else "good" if abs(value - good) < abs(value - bad) else "bad"

    def halve(line: Sequence[dict[str, str | None]]) -> tuple[int, int]:
        return search_line(len(line), lambda places: [outcome(line[place]) for place in places])

    changes = lab.good.changes_to(lab.bad)
    _, high = halve([{change.name: change.bad for change in changes[:count]} for count in range(len(changes) + 1)])
    culprit = changes[high - 1]
    releases = [culprit.good, *lab.between(culprit, lab.good), culprit.bad]
    low, high = halve([{culprit.name: release} for release in releases])
    return f"{culprit.name} {releases[low]}, {releases[high]}", len(lab.stored)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("ORCH_HOME", home)
        with Session() as session:
            result = answer(session, mann_question())
            plain, plain_runs = plain_bisection(session, mann_question())
    found = "; ".join(f"{c.name} {c.last_good}, {c.first_bad}" for c in result.culprits) or result.verdict
    print(f"| Search over {len(result.changes)} differing packages | Answer | Runs | Steps | Full runs' worth |")
    print("|---|---|---|---|---|")
    print(
        f"| `orch bisect` | {found} | {result.runs} | {result.steps:,} | {result.steps / result.full_run_steps:.1f} |"
    )
    print(f"| Plain bisection | {plain} | {plain_runs} | {plain_runs * result.full_run_steps:,} | {plain_runs} |")


if __name__ == "__main__":
    main()
