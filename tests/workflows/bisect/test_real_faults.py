"""Searches on real releases of real packages."""

import pytest

from benchmarks.bisect_mann import mann_question
from orchestrator.workflows.bisect.run import answer
from orchestrator.workflows.bisect.sides import read_question
from orchestrator.workflows.sweep.session import Session

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


def found(question):
    with Session() as session:
        result = answer(session, question)
    assert (result.verdict, result.mended) == ("found", True), result.summary
    return result, {c.name: (c.last_good, c.first_bad, *c.untested) for c in result.culprits}


def test_the_mann_conda_files():
    result, boundaries = found(mann_question())
    assert boundaries == {"pkg.imageio": ("2.27.0", "2.28.0")}
    assert (result.first_difference.step, result.first_difference.stage) == (0, "data")
    assert result.steps <= 6 * result.full_run_steps


@pytest.mark.parametrize(
    ("case", "good", "bad", "expected"),
    [
        ("numpy-uint8", ["pkg.numpy=1.26.2"], ["pkg.numpy=2.1.3"], {"pkg.numpy": ("1.26.4", "2.0.0")}),
        (
            "png16-pair",
            ["pkg.pillow=9.5.0", "pkg.numpy=1.26.2"],
            ["pkg.pillow=11.0.0", "pkg.numpy=2.1.3"],
            {"pkg.pillow": ("10.2.0", "10.3.0"), "pkg.numpy": ("1.26.4", "2.0.0")},
        ),
    ],
)
def test_cases_with_a_recorded_boundary(shared, case, good, bad, expected):
    result, boundaries = found(read_question(shared / "cases" / case / "matrix.yaml", good, bad))
    assert boundaries == expected
    assert (result.first_difference.step, result.first_difference.stage) == (0, "data")
