"""MLflow stores other than orch's own SQLite file."""

import pytest

from orchestrator.errors import InputError
from orchestrator.store.mlflow.client import connect, create_database, experiment_name, tracking_uri
from tests.execution.cells import write_project
from tests.support import orch, orch_json

KEYS = {"metrics": ["loss"], "axes": {"env.RATE": [1, 2]}}


def test_a_folder_takes_the_runs_and_is_no_part_of_the_workdir(tmp_path):
    path = write_project(tmp_path, "print('loss 1')", **KEYS)
    first, again = (orch_json("run", path, "--tracking-uri", "./my runs", cwd=tmp_path) for _ in range(2))
    assert "behind" not in str(first["warnings"])
    assert len(list(tmp_path.glob("my runs/*/*/metrics/loss"))) == 2
    assert again["cells"]["reused"] == 2


def test_artifacts_on_s3_without_boto3_name_the_library(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(boto3=None, botocore=None)")
    create_database(tmp_path / "runs.db")
    connect(uri := f"sqlite:///{tmp_path}/runs.db").create_experiment("matrix", artifact_location="s3://bucket/orch")
    path = write_project(tmp_path / "job", "print('loss 1')", **KEYS)
    variables = {"PYTHONPATH": str(tmp_path), "MLFLOW_S3_ENDPOINT_URL": "http://127.0.0.1:1"}
    assert "pip install boto3" in orch("run", path, "--tracking-uri", uri, env=variables).stderr


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_gets_an_absolute_path_or_the_fix(uri, tmp_path, monkeypatch):
    assert tracking_uri(uri, tmp_path) == uri
    monkeypatch.delenv("ORCH_DATABRICKS_FOLDER", raising=False)
    with pytest.raises(InputError, match="ORCH_DATABRICKS_FOLDER"):
        experiment_name(uri, "mann")
    monkeypatch.setenv("ORCH_DATABRICKS_FOLDER", "/Users/me/")
    assert experiment_name(uri, "mann") == "/Users/me/mann"
    assert experiment_name("http://127.0.0.1:5000", "mann") == "mann"
