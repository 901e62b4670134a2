"""How often the verdict is wrong on simulated sweeps, beside Optuna's fANOVA and a plain threshold."""

import argparse
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.simulated_sweeps import EFFECTS, NO_EFFECT, Scenario
from orchestrator.analysis.metrics import final_value
from orchestrator.analysis.verdict.judging import judge
from orchestrator.analysis.verdict.sequential import judge_sequentially
from orchestrator.records.findings import Findings
from orchestrator.records.runs import Table

TREES = 4  # Optuna's default of 64 takes over ten times as long
SEED_CAP = 20

Method = Callable[[Scenario, int], set[str]]


def _accused(findings: Findings) -> set[str]:
    """A divergence that names no culprit is still an alarm."""
    return set(findings.culprits or ["?"]) if findings.verdict == "diverged" else set()


def by_orch(scenario: Scenario, number: int) -> set[str]:
    return _accused(judge(scenario.sweep(number)))


def by_auto_seeds(scenario: Scenario, number: int) -> set[str]:
    return _accused(judge_sequentially(lambda seeds: scenario.sweep(number, seeds), SEED_CAP))


def _final_losses(table: Table) -> list[tuple[dict[str, str], float]]:
    finished = [run for run in table.runs if not run.failure]
    return [({**run.axes, "seed": str(run.seed)}, final_value(run.curves["loss"])) for run in finished]


def by_fanova(scenario: Scenario, number: int) -> set[str]:
    """fANOVA gives no verdict. So the seed is a parameter too, and an axis counts if it outranks the seed."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    losses = _final_losses(scenario.sweep(number))
    choices = {name: sorted({params[name] for params, _ in losses}) for name in losses[0][0]}
    distributions = {name: optuna.distributions.CategoricalDistribution(values) for name, values in choices.items()}
    study = optuna.create_study()
    for params, loss in losses:
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=loss))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=TREES, seed=number)
        importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    return {name for name, importance in importances.items() if importance > importances["seed"]}


def by_threshold(scenario: Scenario, number: int) -> set[str]:
    """An axis counts if its levels' mean final losses differ by over 5%, which here is one seed deviation."""
    losses = _final_losses(scenario.sweep(number))
    named = set()
    for axis in scenario.levels:
        levels = {params[axis] for params, _ in losses}
        means = [np.mean([loss for params, loss in losses if params[axis] == level]) for level in levels]
        if max(means) > 1.05 * min(means):
            named.add(axis)
    return named


def rate(method: Method, scenario: Scenario, sweeps: int) -> float:
    """With no effect, how often there is an alarm. With one, how often exactly the culprits are named."""
    exact = sum(method(scenario, number) == set(scenario.culprits) for number in range(sweeps))
    return (exact if scenario.culprits else sweeps - exact) / sweeps


METHODS = {"orch": by_orch, "auto": by_auto_seeds, "fANOVA": by_fanova, "threshold": by_threshold}


def main(words: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=500, help="for each row")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), help="auto is `seeds: auto`")
    options = parser.parse_args(words)
    for title, scenarios in (("False alarms with no effect", NO_EFFECT), ("Exactly the culprits named", EFFECTS)):
        print(f"\n| {title} | {' | '.join(options.methods)} |\n|---|{'--:|' * len(options.methods)}")
        for scenario in scenarios:
            rates = [_shown(name, scenario, options.sweeps) for name in options.methods]
            print(f"| {scenario.name} | {' | '.join(rates)} |", flush=True)


def _shown(method: str, scenario: Scenario, sweeps: int) -> str:
    if method in ("auto", "fANOVA") and not scenario.central:
        return ""
    return f"{rate(METHODS[method], scenario, sweeps):.1%}"


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
