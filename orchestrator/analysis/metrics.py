"""The one description of a metric: outcome or cost, which way is better, what its curve comes to, what gap counts."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from orchestrator.records.runs import COST_METRICS, Curve, Run

Kind = Literal["outcome", "cost", "diagnostic"]

# Failures that say nothing of the training: the run never had its chance.
MISSING_DATA = ("environment",)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_DIAGNOSTIC = re.compile(
    r"(.* )?((grad|gradient|param|weight) norm|lr|learning rate|loss scale)( .*)?"
    r"|((global|train|training|trainer|val|eval|test|current|total|num|printed) )*"
    r"(epochs?|steps?|iter|iteration|flos|(time ?steps|episodes) total|input tokens seen)"
)
_COST = re.compile(
    r"system .*|(.* )?(time|timestamp|runtime|seconds|secs?|ms|duration|elapsed|latency|throughput|mfu|tflops"
    r"|memory|mem|rss|vram|per (s|sec|second))( \d+| mb| gb| mib| gib| bytes| s| per \w+| used| usage| allocated)?"
)
_HELD_OUT = re.compile(r"(?i)val|test|dev")
_LOWER = re.compile(r"loss|err(or)?|nll|perplexity|ppl|r?mse|mae|mape|wer|cer|fid|bpc|bpb|kl|regret")
_HIGHER = re.compile(
    r"acc(uracy)?|auc|auroc|f|precision|recall|m?ap|m?iou|dice|bleu|rouge|psnr|ssim|reward|return|score|ndcg|mrr|top"
    r"|throughput|mfu|tflops"
)


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Kind
    direction: int  # 1 where higher is better, -1 where lower is, and 0 where nothing says
    summary: Literal["tail-mean", "median", "peak"]
    tolerance: float | None  # the gap that the user accepts

    def value(self, curve: Curve) -> float:
        """What the curve comes to, or NaN."""
        finite = curve.values[np.isfinite(curve.values)]
        if self.summary == "tail-mean" or not len(finite):
            return final_value(curve)
        return float(finite.max() if self.summary == "peak" else np.median(finite))


@dataclass(frozen=True, kw_only=True)
class MetricRules:
    """What the user has said of metrics. Their names say the rest."""

    tolerance: Mapping[str, float] = field(default_factory=dict)  # "*" stands for every metric but the costs
    better: Mapping[str, str] = field(default_factory=dict)  # "higher" or "lower"
    own: tuple[str, ...] = ()  # those that the user named, which come before the probe's
    deciding: str | None = None  # the one to judge, in place of every outcome

    def place(self, name: str) -> int:
        """Among the user's own metrics, or after them. Asking for `loss` may give `train_loss` and `val_loss`."""
        return next(
            (at for at, own in enumerate(self.own) if f"_{name}".lower().endswith(f"_{own}".lower())), len(self.own)
        )

    def is_own(self, name: str) -> bool:
        return self.place(name) < len(self.own)

    def describe(self, name: str) -> Metric:
        way = {"higher": 1, "lower": -1}.get(self.better.get(name, "")) or direction(name)
        # A name in `better` misleads, as `survival_time` does.
        if name in COST_METRICS or (is_cost(name) and name not in self.better):
            # Warm-up, evaluation and checkpoints make a few steps very long, so times are medians.
            return Metric(name, "cost", way, "peak" if "mem" in name.lower() else "median", self.tolerance.get(name))
        kind: Kind = "outcome" if is_outcome(name) or is_cost(name) else "diagnostic"
        return Metric(name, kind, way, "tail-mean", self.tolerance.get(name, self.tolerance.get("*")))


BY_NAME = MetricRules()


def name_words(metric: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(metric)]


def is_cost(metric: str) -> bool:
    """Time and memory, which differ between any two runs."""
    words = name_words(metric)
    return metric in COST_METRICS or (bool(_COST.fullmatch(" ".join(words))) and not any(map(_LOWER.fullmatch, words)))


def is_outcome(metric: str) -> bool:
    """False for costs, and for diagnostics such as the gradient norm and the learning rate."""
    words = name_words(metric)
    diagnostic = _DIAGNOSTIC.fullmatch(" ".join(words)) and ("scale" in words or direction(metric) == 0)
    return not is_cost(metric) and not diagnostic


def is_held_out(metric: str) -> bool:
    return bool(_HELD_OUT.search(metric))


def direction(metric: str) -> int:
    """1 where higher is better, -1 where lower is, and 0 where the name doesn't say."""
    words = name_words(metric)
    if any(map(_LOWER.fullmatch, words)):
        return -1
    if any(map(_HIGHER.fullmatch, words)) or (is_cost(metric) and re.search(r"per s(ec|econd)?$", " ".join(words))):
        return 1
    return -1 if is_cost(metric) else 0


def outcome_metrics(runs: Iterable[Run], rules: MetricRules = BY_NAME) -> list[str]:
    """The outcomes that any of the runs recorded: the user's own, then `loss`, then the rest."""
    names = {name for run in runs for name, curve in run.curves.items() if len(curve.values)}
    outcomes = [name for name in names if rules.describe(name).kind == "outcome"]
    return sorted(outcomes, key=lambda name: (rules.place(name), name != "loss", name))


def final_value(curve: Curve) -> float:
    """The mean of the curve's last fifth, or NaN if the curve is empty or ends non-finite.

    A run that recovers from the odd non-finite step, as one under a loss scaler does, keeps its finite values' mean.
    """
    tail = curve.values[-max(1, len(curve.values) // 5) :]
    finite = np.isfinite(tail)
    if 2 * finite.sum() <= len(tail) or not finite[-2:].any():
        return math.nan
    return float((tail[finite] / finite.sum()).sum(dtype=float))


def early_mean(curve: Curve) -> float:
    """The "speed" aspect: the mean of the first four fifths, by trapezoids, however often the run logs."""
    finite = np.isfinite(curve.values)
    steps, values = curve.steps[finite].astype(float), curve.values[finite]
    if len(steps) < 2 or steps[0] == steps[-1]:
        return math.nan
    end = steps[0] + 0.8 * (steps[-1] - steps[0])
    early = steps < end
    steps, values = np.append(steps[early], end), np.append(values[early], np.interp(end, steps, values))
    return float(np.diff(steps) / (end - steps[0]) @ (values[1:] / 2 + values[:-1] / 2))
