"""The quick version of benchmarks/calibration.py, and agreement with other people's statistics."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special

import orchestrator
from benchmarks.calibration import by_auto_seeds, by_orch, rate
from benchmarks.simulated_sweeps import DEVIATION, EFFECTS, NO_EFFECT, Scenario
from orchestrator.analysis.verdict.judging import judge

SWEEPS = 40
PROMISED = tuple(scenario for scenario in EFFECTS if scenario.promised)


def could_be(observed, target, count):
    """Whether so many errors are within reach of a true rate of `target`: a binomial test at 1%."""
    errors = round(observed * count)
    return not errors or special.bdtrc(errors - 1, count, target) > 0.01


@pytest.mark.parametrize(("method", "sweeps"), [(by_orch, SWEEPS), (by_auto_seeds, 12)], ids=["fixed", "auto"])
def test_false_alarms(method, sweeps):
    rates = {scenario.name: rate(method, scenario, sweeps) for scenario in NO_EFFECT}
    assert np.mean(list(rates.values())) <= 0.05, rates
    assert all(could_be(alarms, 0.05, sweeps) for alarms in rates.values()), rates


def test_exact_culprits():
    rates = {scenario.name: rate(by_orch, scenario, SWEEPS // 2) for scenario in PROMISED}
    assert np.mean(list(rates.values())) >= 0.9, rates
    assert all(could_be(1 - exact, 0.1, SWEEPS // 2) for exact in rates.values()), rates


@pytest.mark.slow
@pytest.mark.parametrize("scenario", NO_EFFECT + PROMISED, ids=lambda scenario: scenario.name)
def test_each_row_in_full(scenario):
    measured = rate(by_orch, scenario, 500)
    assert measured >= 0.9 if scenario.culprits else measured <= 0.05


def test_intervals_cover_the_true_effect():
    scenario = Scenario(name="coverage", levels={"a": 2}, shared=0.5, effect=lambda at: 4 * at["a"])
    intervals = [judge(scenario.sweep(number)).ranking[0].interval for number in range(200)]
    assert 0.92 <= np.mean([low <= 4 * DEVIATION <= high for low, high in intervals]) <= 0.99


@pytest.mark.parametrize("number", range(6))
def test_balanced_designs_agree_with_statsmodels(number):
    from statsmodels.formula.api import ols
    from statsmodels.stats.anova import anova_lm

    random = np.random.default_rng(number)
    levels = {axis: range(random.integers(2, 5)) for axis in "abc"[: 2 + number % 2]}
    frame = pd.DataFrame(product(*levels.values(), range(random.integers(2, 6))), columns=[*levels, "seed"])
    frame["loss"] = random.normal(size=len(frame)) + 0.5 * frame.a * frame.b
    table = anova_lm(ols(f"loss ~ {'*'.join(f'C({axis})' for axis in levels)}", frame).fit())
    table.index = [name.replace("C(", "").replace(")", "") for name in table.index]
    for seed in ("seed", None):
        ranking = orchestrator.analyze(frame, axes=list(levels), metric="loss", seed=seed).ranking
        assert len(ranking) == (3 if len(levels) == 2 else 6)
        for term in ranking:
            assert term.share == pytest.approx(table.sum_sq[term.term] / table.sum_sq.sum())
            assert seed or term.p == pytest.approx(table["PR(>F)"][term.term])


def test_warpbreaks_gives_the_shares_of_r(shared):
    findings = orchestrator.analyze(shared / "data/warpbreaks.csv", ["wool", "tension"], "breaks", seed=None)
    shares = {term.term: term.share for term in findings.ranking} | {"noise": findings.noise_share}
    assert shares == pytest.approx(
        {"tension": 0.2203, "wool:tension": 0.1086, "wool": 0.0488, "noise": 0.6222}, abs=1e-4
    )


def test_the_mann_curves(shared):
    frame = pd.read_csv(shared / "data/mann_curves.csv")
    corners = frame[(frame.torch == "1.13.1") == (frame.imageio == "2.19.3")]
    parts = frame, frame[frame.seed < 3], corners, corners[corners.seed == 0]
    whole, three_seeds, tied, single = (orchestrator.analyze(part, axes=["torch", "imageio"]) for part in parts)
    assert whole.culprits == three_seeds.culprits == ("imageio",)
    assert {term.term: term.share for term in whole.ranking}["torch"] < 0.05
    assert (tied.verdict, tied.culprits, tied.confounded) == ("diverged", (), (("torch", "imageio"),))
    assert single.verdict == "inconclusive"
    assert "a gap of 0.262" in single.evidence
    assert "--seeds 5" in single.next_steps[0].command


def test_logging_at_another_interval_changes_no_test():
    """So that row's false alarms are those of any one axis that reshuffles the noise."""
    uneven = next(scenario for scenario in NO_EFFECT if scenario.name.startswith("Logged every"))
    even = replace(uneven, interval=lambda at: 50)
    for number in range(20):
        assert judge(uneven.sweep(number)).metrics == judge(even.sweep(number)).metrics
