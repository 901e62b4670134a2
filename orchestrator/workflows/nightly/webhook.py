"""Posts to a Slack-compatible webhook. Its address is a secret, so no message here holds any part of it."""

import json
import os
import threading
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError, URLError

from orchestrator.records.nights import Night
from orchestrator.records.notes import Note, Sentence
from orchestrator.report.exports.nightly_chat import chat_message
from orchestrator.report.text.notes import words
from orchestrator.store.nights import Nights

VARIABLE = "ORCH_WEBHOOK_URL"
PATIENCE = 10.0  # seconds, for the whole exchange


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would turn the post into a GET, and report a message as sent that wasn't."""

    def redirect_request(self, *_: object) -> None:
        return None


def state_of(night: Night) -> str:
    """What people need to hear of when it changes. A first night is as quiet as an `ok` one."""
    status = "ok" if night.status == "baseline" else night.status
    return " ".join([status, *sorted(f"{culprit.name}={culprit.first_bad}" for culprit in night.culprits)])


def announce(nights: Nights, night: Night) -> Sentence | None:
    """Posts unless this state was the last delivered, so a failed post is tried again. Returns a warning."""
    address = os.environ.get(VARIABLE, "").strip()
    if not address:
        return None
    # Until a webhook has delivered anything, it starts from the night before.
    known = nights.announced() or next((state_of(each) for each in nights.latest(2) if each.id != night.id), "ok")
    problem = post(address, chat_message(night, was=known.split()[0])) if state_of(night) != known else None
    nights.mark_announced(known if problem else state_of(night))
    return words(Note("webhook-not-told", variable=VARIABLE, problem=problem)) if problem else None


def post(address: str, text: str) -> Note | None:
    """Returns why it failed, if it did."""
    outcome: list[Note | None] = []
    # A socket's time-out is for each read, and a server that drips bytes would outlast it.
    sender = threading.Thread(target=lambda: outcome.append(_send(address, text)), daemon=True)
    sender.start()
    sender.join(PATIENCE)
    return outcome[0] if outcome else Note("webhook-silent", seconds=PATIENCE)


def _send(address: str, text: str) -> Note | None:
    if not address.lower().startswith(("http://", "https://")):
        return Note("webhook-not-http")
    try:
        body = json.dumps({"text": text}).encode()
        request = urllib.request.Request(address, body, {"Content-Type": "application/json", "User-Agent": "orch"})
        urllib.request.build_opener(_NoRedirects).open(request, timeout=PATIENCE + 1).close()
    except HTTPError as error:
        return Note("webhook-refused", status=error.code)
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        return Note("webhook-unreachable", error=type(cause).__name__)
    return None
