"""Which parts of the findings each format shows, and how it groups cells."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from orchestrator.phrases import counted
from orchestrator.records.differences import Comparison, LayerMap
from orchestrator.records.findings import Findings, MetricFindings, NextStep, Term
from orchestrator.records.views import CellView, SweepView
from orchestrator.report.text import rankings

IN_BYTES = ("host_memory", "device_memory")
_ABSENT = "absent"
_VARYING = re.compile(r"0x[0-9a-f]+|\d+(\.\d+)?")


@dataclass(frozen=True)
class CellGroup:
    """Cells that failed, or were skipped, for one reason."""

    reason: str
    cells: tuple[CellView, ...]
    shared: str  # the axis values that all of them have and some other cell hasn't

    @property
    def title(self) -> str:
        if len(self.cells) == 1:
            return self.cells[0].label
        return counted(len(self.cells), "cell") + (f" with {self.shared}" if self.shared else "")


def cell_groups(view: SweepView, status: str) -> list[CellGroup]:
    """The largest group first. Failures that differ only in their numbers, such as an address, are one group."""
    groups: dict[str, list[CellView]] = {}
    for cell in view.cells:
        if cell.status == status:
            reason = cell.reason or ""
            groups.setdefault(_VARYING.sub("0", reason) if status == "failed" else reason, []).append(cell)
    axes = {run.id: run.axes for run in view.table.runs}
    everywhere = _in_common(axes.values())
    found = []
    for cells in sorted(groups.values(), key=len, reverse=True):
        shared = _in_common(axes.get(cell.id, {}) for cell in cells)
        words = " ".join(f"{axis}={value}" for axis, value in shared.items() if axis not in everywhere)
        found.append(CellGroup(cells[0].reason or "no reason was recorded", tuple(cells), words))
    return found


def _in_common(mappings: Iterable[dict[str, str]]) -> dict[str, str]:
    first, *others = [*mappings] or [{}]
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


@dataclass(frozen=True)
class RankingRow:
    name: str
    share: float
    effect: str = ""
    p: str = ""
    culprit: bool = False
    levels: str = ""  # a culprit's mean outcome at each of its values
    noise: bool = False

    def length(self, whole: int) -> int:
        """Of its bar."""
        return round(self.share * whole) if 0 < self.share < math.inf else 0


def ranking_rows(findings: Findings | MetricFindings, most: int) -> list[RankingRow]:
    """The leading terms and every culprit, then the rest as one sum, then the noise. Identical runs have none."""
    if findings.verdict == "identical" or not findings.ranking:
        return []
    unit = " MiB" if findings.metric in IN_BYTES else ""
    if unit:
        deviation = findings.seed_deviation and findings.seed_deviation / 2**20
        findings = replace(findings, ranking=tuple(map(_in_mebibytes, findings.ranking)), seed_deviation=deviation)
    rows, rest = [], []
    for place, term in enumerate(findings.ranking):
        culprit = term.culprit or term.term in findings.culprits
        if culprit or place < most or len(findings.ranking) == most + 1:
            levels = rankings.levels(term, findings.aspect) if culprit else ""
            effect, p = rankings.effect(term, findings.aspect), rankings.p_value(term)
            rows.append(
                RankingRow(
                    term.term,
                    term.share,
                    effect and effect + unit,
                    p,
                    culprit,
                    levels.replace(" with ", f"{unit} with "),
                )
            )
        else:
            rest.append(term.share)
    if rest:
        rows.append(RankingRow(counted(len(rest), "smaller term"), sum(rest)))
    if findings.noise_share is not None:
        noise = rankings.deviation(findings) + unit * bool(findings.seed_deviation)
        rows.append(RankingRow("seed noise", findings.noise_share, noise, noise=True))
    return rows


def _in_mebibytes(term: Term) -> Term:
    return replace(
        term,
        effect=term.effect and term.effect / 2**20,
        interval=term.interval and (term.interval[0] / 2**20, term.interval[1] / 2**20),
        levels={level: mean / 2**20 for level, mean in term.levels.items()},
    )


def effect_title(rows: Iterable[RankingRow]) -> str:
    return "effect (95% interval)" if any("(" in row.effect for row in rows) else "effect"


def other_outcomes(findings: Findings) -> list[MetricFindings]:
    """What was judged besides the verdict's own outcome, less side aspects that add nothing."""
    finals = {found.metric: found for found in findings.metrics if found.aspect == "final"}

    def adds_something(found: MetricFindings) -> bool:
        final = finals.get(found.metric)
        same_cause = final is not None and final.verdict == "diverged" and set(found.culprits) <= set(final.culprits)
        is_echo = found.aspect in ("speed", "spread", "spikes", "learners")
        return found.aspect == "final" or (found.verdict == "diverged" and not (is_echo and same_cause))

    own = (findings.metric or "", findings.aspect)
    return [found for found in findings.metrics if (found.metric, found.aspect) != own and adds_something(found)]


def next_steps(findings: Findings) -> list[NextStep]:
    """Less one that the verdict has given as its evidence."""
    return [step for step in findings.next_steps if step.command or step.cells or step.reason != findings.evidence]


def is_worth_proving(findings: Findings) -> bool:
    """Whether `orch explain --prove` has a change to try, and hasn't tried it."""
    found = findings.explanation
    if not found or found.proof or any(note.code in ("no-change-to-try", "change-not-run") for note in found.notes):
        return False
    if findings.aspect == "failure":
        return False
    return found.cause == "nondeterministic" or found.stage in ("init", "data") or "precision" in findings.culprits


def also_differing(findings: Findings) -> dict[str, list[MetricFindings]]:
    """The other outcomes that diverged and have no line of their own, and the costs that did, each under its title."""
    has_lines = bool(rankings.metric_lines(findings))
    others = [found for found in other_outcomes(findings) if not has_lines or found.aspect in ("failure", "length")]
    groups = {"Also differs": others, "Costs differ": list(findings.costs)}
    diverged = {title: [found for found in group if found.verdict == "diverged"] for title, group in groups.items()}
    return {title: group for title, group in diverged.items() if group}


def comparison_of(findings: Findings) -> Comparison | None:
    if findings.comparison or not (findings.first_difference or findings.first_bit_difference):
        return findings.comparison
    return Comparison(
        cells=("", ""),
        labels=("first run", "second run"),
        first_difference=findings.first_difference,
        first_bit_difference=findings.first_bit_difference,
    )


def environment_differences(view: SweepView) -> dict[str, list[str]]:
    """For each name whose value isn't the same everywhere, its value in each environment.

    Axes come first, and what is only present here and absent there comes last.
    """
    described = list(view.environments.values())
    axes = [axis.removeprefix("pkg.") for axis in (*view.findings.culprits, *view.table.axes)]
    names = {name for values in described for name in values}
    rows = {name: [values.get(name, _ABSENT) for values in described] for name in names}

    def place(name: str) -> tuple[int, bool, str]:
        return axes.index(name) if name in axes else len(axes), is_only_absent(rows[name]), name.lower()

    return {name: rows[name] for name in sorted(names, key=place) if len(set(rows[name])) > 1}


def is_only_absent(values: list[str]) -> bool:
    """Whether it has one value wherever it is present, as a dependency of one release does."""
    return len(set(values) - {_ABSENT}) < 2


def environment_in_common(view: SweepView) -> dict[str, str]:
    return _in_common(view.environments.values())


def furthest_layers(layers: LayerMap, most: int) -> list[int]:
    """The rows to show, in the model's order. One that isn't finite counts as furthest."""

    def furthest(row: int) -> float:
        known = [value for value in layers.distances[row] if value is not None]
        return max((math.inf if math.isnan(value) else value for value in known), default=0.0)

    return sorted(sorted(range(len(layers.layers)), key=furthest, reverse=True)[:most])
