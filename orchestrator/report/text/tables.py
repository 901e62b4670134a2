"""What the readers of other people's runs left out, or had to assume."""

from orchestrator.report.text.notes import Catalogue

SENTENCES: Catalogue = {
    "columns-not-judged": lambda columns: f"Not judged: {', '.join(columns[:10])}. Name one with --metric.",
    "columns-are-settings": "Taken for settings, and not judged: {columns:and}. If one is an outcome, give --metric.",
    "unjudged-column-differs": "{column} clearly differs, and it could be an outcome or a setting.",
    "judge-that-column": "If it is an outcome, give --metric {column}. If not, name the outcome with --metric.",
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
