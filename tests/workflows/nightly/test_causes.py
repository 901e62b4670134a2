"""When an earlier night's answer may be reused. The searches themselves run in test_nights.py."""

from dataclasses import replace

import pytest

from orchestrator.analysis.nightly.causes import covers, earlier_answer, regressions
from orchestrator.analysis.nightly.changes import changes_between
from orchestrator.analysis.nightly.regression import Rules, judge_night
from orchestrator.records.bisection import Culprit
from orchestrator.records.nights import Baseline, Cause, NightChange
from orchestrator.report.text.notes import words
from orchestrator.workflows.nightly.causes import Search
from tests.analysis.nightly.made_up import CRASH, HIGH, STEADY, configuration, night

CULPRIT = Culprit(name="pkg.kernel", last_good="1.9", first_bad="1.10")


def on(kernel, loss, other="1.0", **facts):
    return configuration(loss=loss, fields={"packages": {"kernel": kernel, "other": other}, "facts": facts})


BASELINE = Baseline(matrix="toy", night="20260101-020000", configurations=(on("1.0", STEADY),))


def reused(tonight, verdict="found", baseline=BASELINE):
    cause = Cause(axes={}, verdict=verdict, night="20260102-020000", culprits=(CULPRIT,))
    searched = night(2, [on("1.11", HIGH)], BASELINE.configurations, causes=(cause,))
    (regression,) = regressions(baseline, night(3, [tonight], baseline.configurations))
    return earlier_answer(regression, baseline, [searched], Rules()) is not None


@pytest.mark.parametrize(
    ("tonight", "expected"),
    [
        pytest.param(on("1.11", HIGH), True, id="nothing changed"),
        pytest.param(on("2.0", HIGH[::-1], other="5.0"), True, id="harmless releases came since"),
        pytest.param(on("1.9", HIGH, other="5.0"), False, id="the culprit was pinned back"),
        pytest.param(on("1.11", [value + 1 for value in HIGH], other="5.0"), False, id="a second fault on top"),
        pytest.param(on("1.11", [CRASH] * 5, other="5.0"), False, id="now it crashes"),
    ],
)
def test_an_answer_is_reused_only_for_the_same_regression(tonight, expected):
    assert reused(tonight) == expected


def test_an_open_answer_or_one_about_another_baseline_is_not_reused():
    assert not reused(on("1.11", HIGH), verdict="inconclusive")
    assert not reused(on("1.11", HIGH), baseline=replace(BASELINE, night="20251201-020000"))


@pytest.mark.parametrize(
    ("tonight", "said"), [(on("1.0", HIGH, driver="560.1"), "What else changed: driver"), (on("2.0", HIGH), "--budget")]
)
def test_with_nothing_to_put_back_or_no_time_nothing_runs_and_nobody_is_blamed(tonight, said):
    search = Search(session=None, matrix=None, night=night(2, [tonight], BASELINE.configurations), budget=0)
    (cause,) = search.causes(BASELINE, [], Rules())
    assert (cause.verdict, cause.culprits) == ("inconclusive", ())
    assert said in words(cause.summary)


def test_a_gated_cost_gets_a_search_of_its_own_and_never_takes_another_metrics_answer():
    def timed(kernel, loss, seconds):
        return configuration(loss=loss, step_time=[seconds] * 5, fields={"packages": {"kernel": kernel}})

    rules, baseline = Rules(gate=("step_time",)), replace(BASELINE, configurations=(timed("1.0", STEADY, 0.1),))
    cause = Cause(axes={}, verdict="found", night="20260102-020000", culprits=(CULPRIT,))
    tonight = [timed("1.11", HIGH, 0.2)]
    searched = night(2, tonight, baseline.configurations, causes=(cause,))
    searched = replace(searched, judgement=judge_night(baseline.configurations, tonight, rules))
    outcome, cost = regressions(baseline, searched)
    assert (outcome.signs, cost.signs, cost.tolerance) == (("loss",), ("step_time",), {"step_time": 0.0125})
    assert [earlier_answer(each, baseline, [searched], rules) for each in (outcome, cost)] == [cause, None]
    assert not covers(cause, outcome, cost)


def test_changes_list_packages_commit_driver_and_node():
    before = on("1.0", STEADY, commit="a", code="x", driver="550", node="n1", python="3.11")
    after = replace(
        on("1.0", STEADY, commit="b", code="y", driver="560", node="n2", python="3.11"), packages={"torch": "2"}
    )
    assert set(changes_between([before], [after])) == {
        NightChange("pkg.kernel", "1.0", None),
        NightChange("pkg.other", "1.0", None),
        NightChange("torch", None, "2"),
        NightChange("commit", "a", "b"),
        NightChange("driver", "550", "560"),
        NightChange("node", "n1", "n2"),
    }
