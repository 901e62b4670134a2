"""Prints headings, prose, tables and commands. Nothing given to it is read as markup or as a terminal escape."""

import locale
import os
import sys
import textwrap
from collections.abc import Collection, Sequence
from typing import IO, TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from orchestrator.redaction import secret_values
from orchestrator.report.escaping import printable

Span = str | tuple[str, str]  # text, or text and a Rich style

_WIDEST = 100
_PIPE_WIDTH = 80
_SHORT_NAME = 32  # a table drops columns to make room for a name of this length
_LOOKALIKES = {"\u00b1": "+/-", "\u00d7": "x", "\u2013": "-", "\u2014": "-", "\u2026": "...", "\u2192": "->"}


class Screen:
    """Prose is wrapped on a terminal alone, so that in a pipe or a log one sentence is one line."""

    def __init__(self, file: TextIO | None = None, *, plain: bool = False) -> None:
        """`plain` rules out colour, whatever variables such as FORCE_COLOR say."""
        self._console = Console(
            file=file or sys.stdout, force_jupyter=False, force_terminal=False if plain else None, soft_wrap=True
        )
        self._secrets = secret_values()
        self._wraps = self._console.is_terminal
        self.width = max(30, min(self._console.width, _WIDEST)) if self._wraps else _PIPE_WIDTH
        # Python writes UTF-8 even in the C locale, whose terminal may not read it.
        self.unicode = self._console.encoding.startswith("utf") and "UTF" in locale.nl_langinfo(locale.CODESET).upper()

    def line(self, *spans: Span, indent: int = 0) -> None:
        """One line, never wrapped: a command or a path can be copied whole."""
        text = Text(" " * indent)
        for span in spans:
            words, style = (span, "") if isinstance(span, str) else span
            text.append(self.safe(words), style)
        text.rstrip()
        with self._console.capture() as styled:
            self._console.print(text)
        try:
            print(styled.get(), end="", file=self._console.file, flush=True)
        except BrokenPipeError:
            discard_output(self._console.file)  # Rich would exit with status 1, which means a divergence

    def heading(self, title: str, rest: str = "") -> None:
        self.line()
        self.say(rest, lead=(title, "bold"), indent=0, hang=2)

    def say(
        self, text: str, *, lead: tuple[str, str] = ("", ""), style: str = "", indent: int = 2, hang: int = 0
    ) -> None:
        """A paragraph, after an opening in a style of its own. Lines after the first are `hang` further in."""
        opening = self.safe(lead[0])
        whole = opening + self.safe(text.replace("\n", " "))
        first, *others = self._wrap(whole, indent, hang) or [""]
        self.line((first[: len(opening)], lead[1]), (first[len(opening) :], style), indent=indent)
        for other in others:
            self.line((other, style), indent=indent)

    def command(self, command: str, indent: int = 4) -> None:
        self.line((command, "cyan"), indent=indent)

    def table(
        self,
        rows: Sequence[Sequence[Span]],
        *,
        header: Sequence[str] = (),
        right: Collection[int] = (),
        optional: Sequence[int] = (),
    ) -> None:
        """Leaves out empty columns. To fit, it drops `optional` ones, then gives a long first cell its own line."""
        filled = [index for index in range(len(rows[0])) if index == 0 or any(_words(row[index]) for row in rows)]
        rows = [[(title, "dim") for title in header], *rows] if header else rows
        widths = {index: max(self.length(row[index]) for row in rows) for index in filled}
        widths[0] = min(widths[0], _SHORT_NAME)
        for index in optional:
            if sum(widths.values()) + 2 * len(widths) > self.width:
                widths.pop(index, None)
        room = self.width - sum(widths.values()) - 2 * len(widths) + widths[0]
        widths[0] = max((length for row in rows if (length := self.length(row[0])) <= room), default=0)
        for row in rows:
            if self.length(row[0]) > widths[0]:
                self.line(row[0], indent=2)
                row = ["", *row[1:]]
            spans: list[Span] = []
            for index, width in widths.items():
                gap = " " * (width - self.length(row[index]))
                spans += ["  ", gap, row[index]] if index in right else ["  ", row[index], gap]
            self.line(*spans)

    def length(self, span: Span) -> int:
        return cell_len(self.safe(_words(span)))

    def safe(self, text: str) -> str:
        """As it will be printed, on one line and in the output's encoding."""
        text = printable(text, self._secrets).replace("\n", "\\n").expandtabs(4)
        if not self.unicode:
            text = text.translate(str.maketrans(_LOOKALIKES))
        return text.encode(self._console.encoding, "backslashreplace").decode(self._console.encoding)

    def _wrap(self, text: str, indent: int, hang: int) -> list[str]:
        if not self._wraps:
            return [text]
        return textwrap.wrap(
            text, self.width - indent, subsequent_indent=" " * hang, break_long_words=False, break_on_hyphens=False
        )


def discard_output(file: IO[str]) -> None:
    """For when the reader has had enough, as `head` does. Python would complain again when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())


def _words(span: Span) -> str:
    return span if isinstance(span, str) else span[0]
