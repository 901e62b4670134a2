import pytest

from orchestrator.analysis.verdict.judging import judge
from orchestrator.errors import InputError
from orchestrator.matrix.loading import load_matrix
from orchestrator.workflows.sweep.views import rules_of
from tests.analysis.verdict.test_verdict import A, sweep, usual

RUNS = sweep(A, lambda at, seed: {"loss": usual(seed, at) + int(at["a"]), "episodic_return": usual(seed, at, 1)})


def judged(*settings):
    matrix = load_matrix(None, settings=["metrics=episodic_return", *settings], command=["python", "-c", "pass"])
    findings = judge(RUNS, rules=rules_of(matrix))
    return findings.verdict, [found.metric for found in findings.metrics if found.aspect == "final"]


def test_the_matrix_says_which_metric_comes_first_and_which_decides():
    assert judged() == ("diverged", ["episodic_return", "loss"])
    assert judged("metric=episodic_return") == ("within-noise", ["episodic_return"])
    with pytest.raises(InputError, match="Did you mean 'episodic_return'"):
        judged("metric=episodic_retrun")
