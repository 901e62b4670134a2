"""The words for an explanation."""

from orchestrator.report.text.notes import Catalogue

SENTENCES: Catalogue = {
    "nothing-to-explain": "No tensor was seen to differ, so there is no line to name.",
    "no-line-found": "orch can't tell which line makes that difference.",
    "reproducer-unconfirmed": "A reproducer was tried, but didn't show the difference by itself.",
}
