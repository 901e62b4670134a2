"""Views to render: a small sweep with every kind of finding."""

from dataclasses import replace
from itertools import product

import numpy as np

from orchestrator.records.differences import Comparison, Difference, LayerMap, Reproducibility, Symptom, TensorSummary
from orchestrator.records.findings import CellCounts, Findings, MetricFindings, NextStep, Term
from orchestrator.records.notes import quotation
from orchestrator.records.runs import Curve, Run, Table
from orchestrator.records.views import CellView, SweepView

LONG_COMMAND = (
    "orch bisect matrices/reader.yaml --good pkg.reader=1.0 --bad pkg.reader=2.0 --set inputs.data=data/a.zip"
)
HOSTILE = (
    "</script><script>alert(1)</script><img src=x onerror=alert(2)><a href='//x.invalid'>link</a>"
    " [bold]x[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b\u202e | ``` **b** [l](u) %{x} <!-- plotting -->"
)
TRACEBACK = "".join(f"line {number}\n" for number in range(30)) + "TypeError: no such argument at 0x7f{}\n"


def curve(values, steps=None):
    values = np.asarray(values, dtype=float)
    return Curve(np.arange(len(values)) if steps is None else np.asarray(steps), values)


def view_of(runs, **findings):
    """A view of runs that orch didn't make."""
    axes = tuple(dict.fromkeys(axis for run in runs for axis in run.axes))
    findings = {"verdict": "inconclusive", "summary": "Nothing is known.", "metric": "loss", **findings}
    return SweepView(name="runs.csv", findings=Findings(**findings), table=Table(tuple(runs), axes))


def cell_of(run, **changes):
    label = " ".join([*(f"{axis}={value}" for axis, value in run.axes.items()), f"seed={run.seed}"])
    cell = CellView(
        id=run.id,
        label=label,
        status="failed" if run.failure else "done",
        reason=run.failure and TRACEBACK.format(run.seed).splitlines()[-1],
        seconds=11.5,
        log_tail=TRACEBACK.format(run.seed) if run.failure else "step 1\n\x1b[32m10%\r100%\x1b[0m\n",
        log_path=f"/store/cells/{run.id}/log.txt",
        mlflow_url=f"/#/experiments/1/runs/{run.id}",
        reproduce=f"python train.py --seed {run.seed}",
    )
    return replace(cell, **changes)


def _run(torch, reader, seed, good):
    noise = np.random.default_rng(seed).normal(0, 0.01, 200)
    loss = (0.2 + 0.5 * np.exp(-np.arange(200) / (30 + 5 * seed)) if reader == good else 0.7) + noise
    return Run(
        id=f"cell{torch[0]}{int(reader == good)}{seed}",
        axes={"torch": torch, "pkg.reader": reader},
        seed=str(seed),
        curves={"loss": curve(loss), "grad_norm": curve(loss / 3), "test_loss": curve(loss[-1:])},
        failure="crash" if torch == "2.0.1" and reader != good and seed else None,
    )


def _comparison(labels, text):
    sides = tuple(
        TensorSummary(dtype="torch.float32", shape=(128, 3, 227), minimum=low, maximum=1.0, mean=mean, norm=70.0)
        for low, mean in ((0.0, 0.08), (0.996, 0.9964))
    )
    layers = LayerMap(
        quantity="gradients",
        layers=("lstm.weight", "lstm.bias", f"head{text}"),
        steps=(0, 1, 2),
        distances=((0.0, 1e-7, 0.1), (1e-3, None, 0.9), (0.5, 1.2, float("nan"))),
    )
    return Comparison(
        cells=("cell110", "cell100"),
        labels=labels,
        first_difference=Difference(
            step=3,
            stage="data",
            where="input 0 of Net",
            kind="material",
            description=f"input 0 of Net has mean 0.08 here and 0.996 there{text}",
            distance=0.92,
            sides=sides,
        ),
        first_bit_difference=Difference(step=0, stage="gradients", where="lstm.bias", kind="rounding", distance=1e-7),
        layers=(layers,),
        one_sided_warnings={labels[1]: (f"train.py:12: RuntimeWarning: overflow{text}",)},
    )


def full_view(text=""):
    """`text` is added to every string that a user could have written."""
    good, bad = f"1.0{text}", "2.0"
    runs = [_run(*values, good) for values in product(("1.13.1", "2.0.1"), (good, bad), range(3))]
    comparison = _comparison((f"pkg.reader={good}", f"pkg.reader={bad}"), text)
    ranking = (
        Term(term="pkg.reader", share=0.96, effect=0.49, interval=(0.47, 0.51), p=2e-7, levels={good: 0.21, bad: 0.7}),
        Term(term="torch", share=0.004, effect=0.001, interval=(-0.019, 0.021), p=0.83),
        Term(term="torch:pkg.reader", share=0.0, effect=0.0, p=1.0),
    )
    other = MetricFindings(metric="test_loss", verdict="diverged", culprits=("pkg.reader",), ranking=ranking)
    findings = Findings(
        sweep="reader-1a2b3c",
        verdict="diverged",
        summary=f"pkg.reader changes the loss{text}.",
        evidence="The loss ends at 0.21 with 1.0 and at 0.70 with 2.0, which is 37 times what another seed would do.",
        metric="loss",
        culprits=("pkg.reader",),
        ranking=ranking,
        noise_share=0.036,
        seed_deviation=0.013,
        separation_step=12,
        metrics=(other,),
        next_steps=(NextStep(reason=quotation("Find the release."), command=LONG_COMMAND + text),),
        reproducible=False,
        reproducibility=Reproducibility(
            summary="Repeats first differ at step 4.", gap=((4, 1e-9), (50, 1e-5), (199, 1e-3)), ended_by=("threads=1",)
        ),
        first_difference=comparison.first_difference,
        first_bit_difference=comparison.first_bit_difference,
        comparison=comparison,
        symptoms=(Symptom(kind="no-gradient", where=f"head.weight{text}", when="pkg.reader=2.0", step=0),),
        warnings=(f"The script overrode the thread count{text}.",),
        cells=CellCounts(done=10, failed=2, skipped=5),
        tracking_uri="sqlite:///store/mlflow.db",
        report="/store/sweeps/reader-1a2b3c/report.html",
    )
    cells = [cell_of(run) for run in runs]
    reasons = ["no node has cuda"] * 3 + [f"tf32 means nothing on a cpu{text}"] * 2
    skipped = [CellView(id=f"s{at}", label=f"s{at}", status="skipped", reason=why) for at, why in enumerate(reasons)]
    return SweepView(
        name=f"reader{text}",
        findings=findings,
        table=Table(tuple(runs), ("torch", "pkg.reader")),
        cells=(*(replace(cell, log_tail=cell.log_tail + text) for cell in cells), *skipped),
        environments={f"pkg.reader={value}": {"numpy": "1.26.4", "reader": value} for value in (good, bad)},
        command="orch run matrices/reader.yaml",
        mlflow_url="/#/experiments/1/runs",
    )
