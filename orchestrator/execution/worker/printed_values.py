"""Reads a named number off one printed line, with the words that say whose number it is."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!\d)"
_DECIMAL_COMMA = r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?(?![\d.]|,\d)"
ANY_NUMBER = re.compile(f"{_THOUSANDS}|{_DECIMAL_COMMA}|{NUMBER}")
_WRAPPER = r"""(?:(?:tensor|array|(?:np|numpy)\.(?:float|int)\d*)\(|[\[ "']){0,6}"""
# What may stand between a name and its value: "loss 10:", "loss[10] =", "loss (val):", "loss at step 10:".
_ASIDE = (
    r" ?\#?\d+(?:/\d+)?(?= ?[:=])|\ ?\[[\w /]{1,24}\](?= ?[:=])|\ ?\([\w %/]{1,24}\)"
    r"|\ (?:at|after|on|of|for|in|over)\ [\w /-]{1,60}?(?=\ ?[:=]|\ is\ |\ was\ )"
)
_LINK = r"""["']?[ \t]{0,60}(?:[:=|│┃]|-?-> ?|(?:is|was|of):? )?[ \t]{0,60}"""
_VALUE = rf"(?P<value>{ANY_NUMBER.pattern})(?![\d_]|\.\d|(?:st|nd|rd|th)\b)(?: ?/ ?(?P<whole>{_THOUSANDS}|{NUMBER}))?"
_PHASES = {"train": "train(?:ing)?|trn", "val": "val(?:id(?:at(?:ion|ing|e))?)?|dev", "test": "test(?:ing)?"}
_PHASES["eval"] = "eval(?:uat(?:ion|ing|e))?"
_PHASE = re.compile(rf"(?<![\w./])(?:{'|'.join(f'(?P<{k}>{v})' for k, v in _PHASES.items())})(?![\w/]|\.\w)", re.I)
_HEADING = re.compile(r"\W*[a-z]+(?: [a-z]+)?\W*", re.I)
_WORD_BEFORE = re.compile(r"(?<![\w/.%=])([a-z]\w{0,24})[ .]$", re.I)
_FIRST_WORD = re.compile(r"\W{0,8}([a-z]{2,24}) ?[\]|:](?! *[-+.]?\d)", re.I)
# These words say nothing of whose number follows.
_NEUTRAL = re.compile(
    r"the|an?|and|with|has|is|at|after|on|of|for|in|over|set|data|global|current|info|debug|warn(ing)?|nan|inf"
    r"|(step|iter|iteration|it|epoch|batch)e?s?|m?s|secs?|seconds|[kmg]i?b",
    re.I,
)
_NEXT_NUMBER = re.compile(r"[ \t|│]+[-+]?\d*\.\d")
_BORDERS = re.compile(r"[|│┃\t,;]")
_BAR_TAIL = re.compile(r":? +\d+%\|.*")


@dataclass(frozen=True)
class PrintedValue:
    curve: str  # the name with its phase and prefix, such as val_loss
    value: float
    start: int = 0  # in the line
    step: int | None = None
    ambiguous: bool = False
    epoch: int | None = None  # from a table's column


def pattern_for(name: str) -> re.Pattern[str]:
    """Neither `val_loss`, `val/loss` nor `val-loss` is `loss`."""
    return re.compile(
        rf"(?<!\w)(?<!\w[/-])(?P<name>{re.escape(name)})(?![\w-])(?P<aside>{_ASIDE})?{_LINK}{_WRAPPER}{_VALUE}", re.I
    )


def values_on(line: str, above: str, name: str, pattern: re.Pattern[str]) -> Iterator[PrintedValue]:
    """`above` is the line before, which may be a heading such as "Validation:"."""
    for match in pattern.finditer(line):
        text, whole, aside = match["value"], match["whole"], match["aside"] or ""
        value = to_float(text)
        ambiguous = bool(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)) and not whole
        if whole and not re.search(r"[.a-z]", text + whole, re.I) and to_float(whole):
            value /= to_float(whole)
        elif whole or (text.isdigit() and _NEXT_NUMBER.match(line, match.end())):
            ambiguous = True
        owner = _owner(line[: match.start()], aside, above)
        index = re.search(r"\d+", aside) if not re.search(r"\d+ [a-z]", aside) else None
        curve = "_".join([*owner, name]) if owner else match["name"]
        yield PrintedValue(curve, value, match.start("value"), int(index[0][:12]) if index else None, ambiguous)


def to_float(text: str) -> float:
    return float(text.replace(",", "" if re.fullmatch(_THOUSANDS, text) else "."))


def _owner(before: str, aside: str, above: str) -> list[str]:
    """The phase, then any other words that belong to the name."""
    before = before[-200:]
    phases = [str(found.lastgroup) for found in _PHASE.finditer(f"{before} {aside}")]
    if not phases and _HEADING.fullmatch(above):
        # "Training" heads many lines and not just the next, so it can't be told from no heading.
        phases = [str(found.lastgroup) for found in _PHASE.finditer(above) if found.lastgroup != "train"]
    near = _WORD_BEFORE.search(before) or (None if phases else _FIRST_WORD.match(before))
    words = [*([near[1]] if near else []), *re.findall(r"[^\W\d]+", aside)]
    return phases[-1:] + [word.lower() for word in words if not (_NEUTRAL.fullmatch(word) or _PHASE.fullmatch(word))]


def expression_for(before: str) -> str:
    """A regular expression for the number after that text, for the user to adapt."""
    lead = re.escape(before.strip()[-40:]).replace("\\ ", " ")
    return re.sub(r"\d[\d\\.]*", lambda _: r"\S+", lead) + r" *([-+\d.e]+)"


class Column:
    """A name in a header row, and the numbers under it."""

    def __init__(self, name: str) -> None:
        self._name = name.lower()
        self._header: list[str] = []
        self._patience = 0  # lines within which the first row must come; -1 once it has

    @property
    def is_open(self) -> bool:
        return self._patience != 0

    def read(self, line: str) -> PrintedValue | None:
        line = _BAR_TAIL.sub("", line[:2000])
        parts = _BORDERS.split(line) if _BORDERS.search(line) else line.split()
        cells = [part.strip().lower() for part in parts if part.strip()]
        numeric = [bool(ANY_NUMBER.match(cell)) for cell in cells]
        if self._name in cells and len(cells) > 1 and not any(numeric):
            self._header, self._patience = cells, 3
        elif self.is_open and len(cells) == len(self._header) and 2 * sum(numeric) > len(cells):
            row = dict(zip(self._header, cells))
            if ANY_NUMBER.fullmatch(text := row[self._name].rstrip("%")):
                self._patience = -1
                step = next((int(row[key]) for key in ("step", "iter") if row.get(key, "").isdecimal()), None)
                phase = [str(found.lastgroup) for found in _PHASE.finditer(line)]
                epoch = re.fullmatch(r"(\d{1,12})(?:/\d+)?", row.get("epoch", "")) if step is None else None
                curve = "_".join([*phase[:1], self._name])
                return PrintedValue(curve, to_float(text), step=step, epoch=int(epoch[1]) if epoch else None)
        elif self._patience > 0:
            self._patience -= 1
        return None
