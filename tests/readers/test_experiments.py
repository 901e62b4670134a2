"""An MLflow experiment that orch didn't write."""

import math

import pytest

from orchestrator.errors import InputError
from orchestrator.readers import mlflow_experiments as experiments
from orchestrator.store.mlflow.client import connect, create_database
from orchestrator.workflows.analyze import view_experiment

NAME = "it's 100% \"mine\" OR '1'='1"


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    from mlflow.entities import Metric, Param

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    create_database(path)
    client = connect(f"sqlite:///{path}")
    experiment = client.create_experiment(NAME, artifact_location=str(path.parent))
    for python in ("3.1", "3.10"):
        parent = client.create_run(experiment).info.run_id
        client.log_param(parent, "python", python)
        for batch, seed in [(batch, seed) for batch in ("32", "64") for seed in range(3)]:
            run = client.create_run(experiment, tags={"mlflow.parentRunId": parent}).info.run_id
            spelt = {"batch": batch} if seed else {"BATCH": f"{batch}.0"}  # as by another script
            params = {**spelt, "train.seed": str(seed), "model": "mlp", "checkpoint": run, "hub_token": run}
            end = 0.5 + 0.01 * seed + 0.25 * (python == "3.10")
            loss = "loss" if seed else "LOSS"
            points = [Metric(loss, 9, 1, 1), Metric(loss, 1, 2, 0), Metric(loss, end, 2, 1)]
            points.append(Metric("val_loss", math.inf if batch == "64" else end, 2, 1))
            client.log_batch(run, metrics=points, params=[Param(*pair) for pair in params.items()])
            client.set_terminated(run)
    client.create_run(experiment)
    return f"sqlite:///{path}"


def analyzed(uri, name=NAME, axes=(), metric=None):
    return view_experiment(name, uri, axes, metric=metric, seed="auto", tolerance={})


def test_every_page_is_read_and_the_params_that_vary_are_the_axes(uri, monkeypatch):
    monkeypatch.setattr(experiments, "PAGE", 4)
    view = analyzed(uri, metric="loss")
    assert (view.table.axes, len(view.table.runs)) == (("batch", "python"), 12)
    assert {run.seed for run in view.table.runs} == {"0", "1", "2"}
    assert (view.findings.culprits, view.findings.experiment) == (("python",), NAME)
    assert view.findings.ranking[0].levels == pytest.approx({"3.1": 0.51, "3.10": 0.76})
    assert [warning[:18] for warning in view.findings.warnings] == ["1 of 13 runs are s", "checkpoint: new in"]


def test_every_metric_is_judged_and_infinity_survives(uri):
    findings = analyzed(uri, axes=["python", "batch"]).findings
    assert (findings.culprits, findings.metric, findings.aspect) == (("batch", "python"), "val_loss", "non-finite")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": NAME[:-1]}, "has no experiment .* Did you mean"),
        ({"axes": ["pyton"]}, "no param 'pyton'. Did you mean 'python'"),
        ({"metric": "los"}, "no metric 'los'. Did you mean 'loss'"),
    ],
)
def test_a_wrong_name_gets_the_nearest(uri, options, message):
    with pytest.raises(InputError, match=message):
        analyzed(uri, **options)


def test_a_missing_database_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no MLflow database"):
        analyzed(f"sqlite:///{tmp_path / 'typo.db'}")
    assert not list(tmp_path.iterdir())
