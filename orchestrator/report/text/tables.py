"""What the readers of other people's runs left out, or had to assume."""

from orchestrator.report.text.notes import Catalogue


def _two_curves(
    before: str, metric: str, step: int | None,
    gap: float, noise: float, ratio: float, logged: bool, equal_until: int | None,
) -> str:  # fmt: skip
    same = f"are the same up to step {equal_until:,}, and " if equal_until else ""
    separation = "don't clearly separate" if step is None else f"separate at step {step:,}"
    return (
        f"{before} The curves of {metric} {same}{separation}. They end {gap:.3g} apart, "
        f"{ratio:,.{int(ratio < 10)}f} times their own noise from step to step "
        f"({'on a log scale' if logged else f'{noise:.2g}'})." + " Another seed may do as much." * (step is not None)
    )


SENTENCES: Catalogue = {
    "columns-not-judged": lambda columns: f"Not judged: {', '.join(columns[:10])}. Name one with --metric.",
    "columns-are-settings": "Taken for settings, and not judged: {columns:and}. If one is an outcome, give --metric.",
    "unjudged-column-differs": "{column} clearly differs, and it could be an outcome or a setting.",
    "judge-that-column": "If it is an outcome, give --metric {column}. If not, name the outcome with --metric.",
    "curves-of-two-runs": _two_curves,
    "more-logs-or-a-sweep": "{remedy} Then give orch all their logs, or let it run both sides",
    "sides-differ-in": lambda levels: (
        "The sides also differ in "
        + ", ".join(f"{name} ({good} against {bad})" for name, (good, bad) in levels.items())
        + "."
    ),
    "log-cut-short": "{file} is cut short or damaged, and is read up to that place.",
    "ranks-averaged": (
        "Logs that are named by rank, or were written side by side into one folder, are read as one run and averaged. "
        "If they are separate runs, give each a folder of its own."
    ),
    "logs-without-metrics": "No metric was found in {files:and}. Name one with --metric.",
    "log-line-ambiguous": "The line {line!r} can be read in more than one way. orch took {value:g} for {metric}.",
    "runs-listed-twice": "Left out, as the same run listed again: {count:#run}.",
    "runs-not-over": "Left out, as not known to be over: {count:#run} marked {states:or}.",
    "column-counts-as-noise": "Runs also differ in {column}, which is no axis, so its effect counts as noise.",
    "axis-empty-in-runs": "{axis} is empty in {count} of {runs} runs, which count as one more level.",
    "runs-still-running": "{count} of {runs} runs are still running, and are left out.",
    "runs-without-metrics": "{count} of {runs} runs logged no metric, and are left out.",
    "params-new-in-every-run": lambda params: (
        f"{', '.join(params)}: new in every run, so not taken for an axis. Choose axes with --axes."
    ),
}
