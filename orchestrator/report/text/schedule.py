"""What `orch schedule` says."""

from orchestrator.report.text.notes import Catalogue

SENTENCES: Catalogue = {
    "cron-advice": "cron skips a night on which the machine is off or asleep.",
    "github-advice": "Commit it to the default branch. GitHub's clock is UTC. "
    "The webhook is the repository secret ORCH_WEBHOOK_URL.",
    "launchd-advice": "It runs while you are logged in. A night that the Mac sleeps through runs when it wakes.",
    "systemd-advice": "For it to run while you are logged out: loginctl enable-linger",
    "scheduled": "Scheduled for {hour:02}:{minute:02} every day, in {places:and}.",
    "not-installed": "Nothing is scheduled yet: add --install.",
    "schedule-removed": "Removed.",
    "not-scheduled": "These matrices weren't scheduled with {scheduler}.",
    "schedule-log": "The log is {path}",
    "secrets-withheld": lambda names: (
        f"Left out, so that no secret stands in the file: {', '.join(names)}. "
        "Put NAME=VALUE lines in a file that only you can read, and add --env-file FILE."
    ),
}
