"""Writes down what each check found. report/text/checks.py has the words for each code."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from ..flow.places import Places
from ..process import trace

_MOST_OF_A_KIND = 4


class Findings:
    def __init__(self, places: Places) -> None:
        self.places = places
        self._said: dict[tuple[str, str], set[int | None]] = {}

    def passed(self, check: str, code: str, **fields: Any) -> None:
        self.say("passed", check, code, None, **fields)

    def skipped(self, check: str, code: str, **fields: Any) -> None:
        self.say("skipped", check, code, None, **fields)

    def failed(self, check: str, code: str, site: int | None, **fields: Any) -> None:
        self.say("failed", check, code, site, **fields)

    def remark(self, check: str, code: str, site: int | None, **fields: Any) -> None:
        self.say("remark", check, code, site, **fields)

    def say(self, result: str, check: str, code: str, site: int | None, **fields: Any) -> None:
        sites = self._said.setdefault((result, code), set())
        if site not in sites and len(sites) < _MOST_OF_A_KIND:
            sites.add(site)
            self.write("finding", check=check, result=result, code=code, fields=fields, place=self.place(site))

    def place(self, site: int | None, beside: int | None = None) -> dict[str, Any] | None:
        """The user's innermost line, or the one in the function that the site `beside` is in."""
        if site is None:
            return None
        record = self.places.record(site)
        other = self.places.record(beside)["lines"][:1] if beside is not None else []
        functions = [(line["file"], line["function"]) for line in other]
        lines = [line for line in record["lines"] if (line["file"], line["function"]) in functions]
        return {**next(iter(lines or record["lines"]), {}), "library": record["library"]}

    def write(self, kind: str, **facts: Any) -> None:
        trace.append(trace.path_of("checks", trace.rank()), {"type": kind, **facts})

    @contextlib.contextmanager
    def attempt(self, check: str) -> Iterator[None]:
        """A model may refuse to run again, which leaves that check without an answer."""
        try:
            yield
        except Exception as error:
            self.write("unanswered", check=check, cause=trace.cause_of(error))
