"""How the time to render a report, and its size, grow with the sweep."""

import time

import numpy as np

from orchestrator.records.findings import Findings
from orchestrator.records.runs import Curve, Run, Table
from orchestrator.records.views import CellView, SweepView
from orchestrator.report.pages.sweep import render_html

SWEEPS = ((20, 600, 2), (100, 10_000, 8), (1000, 10_000, 8), (200, 100_000, 3))  # runs, steps, axes


def sweep_of(runs: int, steps: int, axes: int) -> SweepView:
    random = np.random.default_rng(0)
    names = tuple(f"axis{number}" for number in range(axes))
    every_step = np.arange(steps)
    made = tuple(
        Run(
            id=str(number),
            axes={name: str(random.integers(2)) for name in names},
            curves={metric: Curve(every_step, random.lognormal(size=steps)) for metric in ("loss", "grad_norm")},
        )
        for number in range(runs)
    )
    cells = tuple(CellView(id=run.id, label=str(run.axes), status="done", log_tail="loss 0.1\n" * 40) for run in made)
    findings = Findings(verdict="inconclusive", metric="loss")
    return SweepView(name="benchmark", findings=findings, table=Table(made, names), cells=cells)


def main() -> None:
    render_html(sweep_of(2, 2, 1))  # compiles the templates
    print("| Runs | Steps | Axes | CPU seconds | File, MB |\n|---|---|---|---|---|")
    seconds = {}
    for runs, steps, axes in SWEEPS:
        view = sweep_of(runs, steps, axes)
        started = time.process_time()
        page = render_html(view)
        seconds[runs] = time.process_time() - started
        print(f"| {runs:,} | {steps:,} | {axes} | {seconds[runs]:.2f} | {len(page.encode()) / 1e6:.1f} |")
    print(f"\n1,000 runs take {seconds[1000] / seconds[100]:.1f} times as long as 100.")


if __name__ == "__main__":
    main()
