"""Which of a table's numeric columns are outcomes, which are settings, and which could be either."""

import re
from dataclasses import dataclass, field

import numpy as np

from orchestrator.analysis.metrics import direction, is_cost, is_outcome, name_words
from orchestrator.errors import InputError
from orchestrator.readers.parameters import is_bookkeeping, is_seed
from orchestrator.readers.table_columns import Sheet, name_key
from orchestrator.readers.table_runs import Array, Columns, combined
from orchestrator.records.notes import Note

_MOST_DOUBTFUL = 100
_SETTING = re.compile(r"(params?|config|hparams?|hyperparameters|args|tags|system attrs) .*")
_RESULT = re.compile(r"(metrics?|summary) .*|values?( .*)?")
_KNOB = re.compile(r"(.* )?(weights?|coeff?|coefficient|lambda|factor|smoothing|threshold|target|beta)( .*)?|precision")
_PLAIN_OUTCOME = re.compile(r"((metrics|train|val|valid|eval|test|final|best) )*(loss|acc|accuracy)")


@dataclass(frozen=True)
class MetricColumns:
    judged: dict[str, str]  # metric -> column
    doubtful: list[str] = field(
        default_factory=list
    )  # not judged, but one that clearly differs rules out `within-noise`
    warnings: list[Note] = field(default_factory=list)


def metric_columns(sheet: Sheet, columns: Columns, metric: str | None) -> MetricColumns:
    if metric:
        column = sheet.require(metric)
        if column not in columns.rest:
            raise InputError(f"{sheet.source}: '{column}' can't be the metric, since it tells runs or steps apart.")
        plotted = {name: found for name in ("grad_norm",) if (found := sheet.find(name)) in columns.rest}
        return MetricColumns(
            {metric: column} | {name: found for name, found in plotted.items() if found and found != column}
        )
    if "bits" in columns.facts and columns.step:  # orch's own export, where the metrics follow the step
        exported = sheet.names[sheet.names.index(columns.step) + 1 :]
        return MetricColumns({name.removeprefix("metric."): name for name in exported if name in columns.rest})
    return _by_their_values(sheet, columns)


def _by_their_values(sheet: Sheet, columns: Columns) -> MetricColumns:
    numeric = [
        name for name in columns.rest if not (is_bookkeeping(name) or is_seed(name)) and sheet.is_mostly_numbers(name)
    ]
    configuration = combined([np.zeros(len(sheet), int), *(sheet.labels(name)[0] for name in columns.axes.values())])
    roles = {name: _role(sheet, name, configuration) for name in numeric if is_outcome(name)}

    def having(*wanted: str) -> list[str]:
        return [name for name, role in roles.items() if role in wanted]

    unsure = having("doubtful")
    judged = having("outcome") or (unsure if len(unsure) == 1 else [])
    # Where seeds change nothing, outcomes are as constant as settings, and only their names are left to go by.
    judged = judged or [name for name in having("setting", "constant") if is_named_as_outcome(name)]
    if not judged:
        choices = f" These hold numbers: {', '.join(numeric[:20])}." if numeric else " No other column holds numbers."
        raise InputError(f"{sheet.source}: say which column to judge, with --metric.{choices}")
    unsure, settings = ([name for name in having(role) if name not in judged] for role in ("doubtful", "setting"))
    left_out = {"columns-are-settings": settings, "columns-not-judged": unsure + having("unreadable")}
    extras = [
        name for name in numeric if (is_cost(name) or name_key(name) == "grad_norm") and _is_readable(sheet, name)
    ]
    usual = {sheet.find(name): name for name in ("loss", "grad_norm")}
    return MetricColumns(
        {usual.get(name, name): name for name in judged + extras},
        unsure[:_MOST_DOUBTFUL],
        [Note(code, columns=names) for code, names in left_out.items() if names],
    )


def _role(sheet: Sheet, name: str, configuration: Array) -> str:
    spelt = " ".join(name_words(name))
    if not is_named_as_outcome(name) and not _is_readable(sheet, name):
        return "unreadable"
    if _PLAIN_OUTCOME.fullmatch(spelt):
        return "outcome"
    values, present = sheet.numbers(name)
    if sheet.nan_may_be_missing(name) and not is_named_as_outcome(name):
        present = ~np.isnan(values)
    distinct, codes = np.unique(values[present], return_inverse=True)
    if len(distinct) < 2:
        return "outcome" if is_named_as_outcome(name) and not np.isfinite(distinct).all() else "constant"
    owners = configuration[present]
    configurations = len(np.unique(owners))
    is_fixed = len(np.unique(combined([owners, codes]))) == configurations
    if _SETTING.fullmatch(spelt) or (is_fixed and configurations < len(owners)):
        return "setting"
    # A setting that no axis explains takes a few values, or whole ones. A measurement is new in almost every row.
    is_measured = (distinct[np.isfinite(distinct)] % 1).any() and 2 * len(distinct) > len(owners) and not is_fixed
    return "outcome" if is_named_as_outcome(name) or is_measured else "doubtful"


def is_named_as_outcome(name: str) -> bool:
    spelt = " ".join(name_words(name))
    is_knob = _SETTING.fullmatch(spelt) or _KNOB.fullmatch(spelt)
    return not is_knob and bool(direction(name) or _RESULT.fullmatch(spelt))


def _is_readable(sheet: Sheet, name: str) -> bool:
    try:
        sheet.numbers(name)
    except InputError:
        return False
    return True
