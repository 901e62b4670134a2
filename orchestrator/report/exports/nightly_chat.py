"""A night as a Slack message."""

from orchestrator.records.nights import Night
from orchestrator.report.escaping import printable
from orchestrator.report.text import nightly as phrases

_LONGEST = 3000


def chat_message(night: Night, *, was: str) -> str:
    lines = [phrases.headline(night) + (f" (it was {was})" if was != night.status else "")]
    lines += phrases.shortened(phrases.details(night), 5)
    lines += phrases.causes(night)
    if night.changes:
        lines.append(f"Changed since the baseline: {phrases.changes(night.changes, 10)}.")
    # With these three escaped, no text can become a link or a mention.
    return printable("\n".join(lines))[:_LONGEST].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
