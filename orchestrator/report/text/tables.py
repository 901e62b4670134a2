"""What the readers of other people's runs left out, or had to assume."""

from orchestrator.report.text.notes import Catalogue

SENTENCES: Catalogue = {
    "columns-not-judged": lambda columns: f"Not judged: {', '.join(columns[:10])}. Name one with --metric.",
    "column-counts-as-noise": "Runs also differ in {column}, which is no axis, so its effect counts as noise.",
    "axis-empty-in-runs": "{axis} is empty in {count} of {runs} runs, which count as one more level.",
    "runs-still-running": "{count} of {runs} runs are still running, and are left out.",
    "runs-without-metrics": "{count} of {runs} runs logged no metric, and are left out.",
    "params-new-in-every-run": lambda params: (
        f"{', '.join(params)}: new in every run, so not taken for an axis. Choose axes with --axes."
    ),
}
