"""Errors as GitHub's workflow commands, which a pull request shows beside its lines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.records.verification import Equivalence
from orchestrator.report.escaping import printable
from orchestrator.report.text import explanations
from orchestrator.report.text.notes import words

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})
_LONGEST = 4000  # characters


class Place(NamedTuple):
    file: str
    line: int | None = None


def annotate_pair(pair: Equivalence, place: Place | None, secrets: Sequence[str]) -> str:
    """`place` is relative to the repository's root."""
    said: list[str] = [words(pair.summary)]
    if found := pair.explanation:
        found = replace(found, file=place.file, line=place.line) if place and place.line else found
        said += [f"{explanations.title(found)} {explanations.headline(found)}.", words(found.summary)]
    else:
        said += map(words, pair.notes[:1])
    return annotate(pair.verdict, "\n".join(said), secrets, place)


def annotate(verdict: str, message: str, secrets: Sequence[str], place: Place | None = None) -> str:
    properties = {**(place._asdict() if place else {}), "title": f"orch verify: {verdict}"}
    listed = ",".join(
        f"{key}={printable(str(value), secrets).translate(_IN_PROPERTY)}" for key, value in properties.items() if value
    )
    return f"::error {listed}::{printable(message, secrets)[:_LONGEST].translate(_IN_MESSAGE)}"
