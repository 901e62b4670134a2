"""`seeds: auto`: adds seeds only while the answer is open."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.analysis.metrics import BY_NAME, MetricRules
from orchestrator.analysis.verdict.judging import judge
from orchestrator.analysis.verdict.next_steps import USUAL_SEEDS
from orchestrator.records.findings import Findings, MetricFindings, Term
from orchestrator.records.runs import Table

_FIRST_LOOK = 3
_FIRST_SPEND, _SECOND_SPEND = 0.2, 0.5


def looks(cap: int) -> dict[int, float]:
    """The seed counts at which the runs are judged, each with its part of the false alarms. The parts sum to 1."""
    counts = [min(cap, _FIRST_LOOK)]
    while counts[-1] < cap:
        counts.append(min(cap, USUAL_SEEDS if len(counts) == 1 else counts[-1] * 2))
    early = [_FIRST_SPEND, _SECOND_SPEND][: len(counts) - 1]
    late = len(counts) - len(early)
    return dict(zip(counts, early + [(1 - sum(early)) / late] * late, strict=True))


def judge_sequentially(
    run_seeds: Callable[[int], Table], cap: int, *, metric: str | None = None, rules: MetricRules = BY_NAME
) -> Findings:
    """`run_seeds(n)` gives the table of the first n seeds."""
    for count, spend in looks(cap).items():
        findings = judge(run_seeds(count), metric=metric, rules=rules, spend=spend)
        if _is_settled(findings, count, rules):
            break
    return findings


def judge_sweep(table: Table, auto_seeds: Sequence[int], metric: str | None, rules: MetricRules) -> Findings:
    """Where seeds were added as needed, in the order of `auto_seeds`, the runs are judged at the same counts again."""

    def first_seeds(count: int) -> Table:
        seeds = set(map(str, auto_seeds[:count]))
        return replace(table, runs=tuple(run for run in table.runs if run.seed in seeds))

    if auto_seeds:
        return judge_sequentially(first_seeds, len(auto_seeds), metric=metric, rules=rules)
    return judge(table, metric=metric, rules=rules)


def _is_settled(findings: Findings, count: int, rules: MetricRules) -> bool:
    if findings.verdict == "inconclusive":
        return not any(step.seeds for step in findings.next_steps)
    if findings.verdict == "identical":
        return True
    blamed = {*findings.culprits, *("+".join(group) for group in findings.confounded if findings.verdict == "diverged")}
    return all(
        term.term in blamed or _is_cleared(term, _size(found, rules), count)
        for found in findings.metrics
        if found.aspect not in ("speed", "spread", "spikes", "length")
        for term in found.ranking
        if ":" not in term.term
    )


def _size(found: MetricFindings, rules: MetricRules) -> float:
    stated = rules.describe(found.metric).tolerance if found.aspect in ("final", "learners") else None
    return (found.seed_deviation or 0.0) if stated is None else stated


def _is_cleared(term: Term, size: float, count: int) -> bool:
    """With few seeds, the whole interval must lie below the size that counts. With more, the estimate will do."""
    if term.interval is None or term.effect is None:
        return count >= USUAL_SEEDS
    return (term.effect if count >= USUAL_SEEDS else term.interval[1]) <= size + 1e-12
