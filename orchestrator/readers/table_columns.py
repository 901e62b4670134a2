"""A table's columns, found by name and read as labels or as numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from orchestrator.errors import InputError, suggestion
from orchestrator.readers.spellings import value_spellings
from orchestrator.redaction import redact, secret_values

MOST_COLUMNS = 10_000
MOST_VALUES = 200_000_000

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\u2013", "\u2014"}
_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u2060\ufeff"))
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([,. '\u2019\u00a0\u202f])\d{3})(?:\1\d{3})*")
_CELLS_SNIFFED = 200
_MOST_RESPELT = 10_000  # a column with more values holds measurements, not settings
_NUMBER_LIKE = re.compile(r"[+-]?([\d.,'\u2019 ]*\d[.,]?(e[+-]?\d+)? ?%?|nan|inf(inity)?)|true|false")
_WRAPPED = re.compile(r"(?:tensor|np\.float\d+)\(([^,()]+)(?:,.*)?\)|=\"(.*)\"|'(.*)")


def clean(text: str) -> str:
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).replace("\u00a0", " ").strip()


def name_key(name: str) -> str:
    """Letter case, and a space for an underscore, don't tell names apart."""
    return re.sub(r"[\s_]+", "_", clean(name).casefold())


def check_size(rows: int, columns: int, source: str) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} is over the limit of {MOST_COLUMNS:,} columns. Leave some out.")
    if rows * columns > MOST_VALUES:
        raise InputError(
            f"{source} is over the limit of {MOST_VALUES:,} values. Leave out columns, or log fewer steps."
        )


class Sheet:
    """The frame's index says where each row is, as a `place` such as "line"."""

    def __init__(
        self, source: str, header: Sequence[str], frame: pd.DataFrame, *, place: str, commas_are_decimal: bool = False
    ) -> None:
        self.source, self._frame, self._place, self._commas_are_decimal = source, frame, place, commas_are_decimal
        self._positions: dict[str, int] = {}
        for position, name in enumerate(map(clean, header)):
            if name in self._positions:
                raise InputError(f"{source}: the column '{name}' appears twice. Rename or remove one.")
            if name:
                self._positions[name] = position
        self._join_columns_named_alike()

    def _join_columns_named_alike(self) -> None:
        """Logs that were put into one table leave `LOSS` filled in some rows, and `loss` in the others."""
        firsts: dict[str, str] = {}
        for name in self.names:
            if (first := firsts.setdefault(name_key(name), name)) == name:
                continue
            one, other = (self._column(each).astype(object) for each in (first, name))
            has_one, has_other = (column.fillna("").ne("").to_numpy() for column in (one, other))
            if not (has_one & has_other).any():
                self._frame = self._frame.copy(deep=False)
                self._frame.isetitem(self._positions[first], other.where(has_other, one).infer_objects().array)
                del self._positions[name]

    def __len__(self) -> int:
        return len(self._frame)

    @property
    def names(self) -> list[str]:
        return list(self._positions)

    def where(self, row: int) -> str:
        return f"{self.source}, {self._place} {self._frame.index[row]}"

    def find(self, *choices: str) -> str | None:
        """The column that has the first of these names that any has."""
        for choice in choices:
            if choice in self._positions:
                return choice
            alike = [name for name in self._positions if name_key(name) == name_key(choice)]
            if len(alike) > 1:
                raise InputError(f"{self.source}: '{alike[0]}' and '{alike[1]}' could both be '{choice}'. Rename one.")
            if alike:
                return alike[0]
        return None

    def require(self, name: str) -> str:
        if found := self.find(name):
            return found
        shown = ", ".join(known[:40] for known in self.names[:20]) + (", ..." if len(self.names) > 20 else "")
        raise InputError(f"{self.source} has no column '{name}'.{suggestion(name, self.names)} It has: {shown}.")

    def labels(self, name: str) -> tuple[NDArray[Any], list[str]]:
        """Each row's index into the column's distinct texts, of which an empty cell's is ""."""
        column = self._column(name)
        try:
            codes, distinct = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists, such as a network's widths
            codes, distinct = pd.factorize(column.astype(object).map(str))
        # pandas turns whole numbers into floats if a cell is empty.
        whole = bool((codes < 0).any()) and all(isinstance(v, float) and v.is_integer() for v in distinct)
        secrets = secret_values()
        values = distinct.to_numpy() if distinct.dtype == np.float32 else distinct
        texts = [redact(_label(int(value) if whole else value), secrets) for value in values]
        if len(texts) <= _MOST_RESPELT:
            texts = list(map(value_spellings(texts).__getitem__, texts))
        index: dict[str, int] = {}
        merged = np.array([index.setdefault(text, len(index)) for text in [*texts, *[""] * bool((codes < 0).any())]])
        return merged[codes], list(index)

    def numbers(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values, and which cells hold one. `nan` is a value."""
        column = self._column(name)
        if self.nan_may_be_missing(name):
            return column.to_numpy(dtype=float), np.ones(len(column), dtype=bool)
        if pd.api.types.is_numeric_dtype(column.dtype):
            return column.to_numpy(dtype=float, na_value=np.nan), column.notna().to_numpy(dtype=bool)
        if column.dtype == object:
            column = column.map(lambda value: "" if value is None else str(value))
        texts = column.astype("string[pyarrow]").fillna("")
        present = (texts != "").to_numpy(dtype=bool)
        values = np.full(len(texts), np.nan)
        if not self._commas_are_decimal and (plain := _plain_numbers(texts[present])) is not None:
            values[present] = plain
            return values, present
        return self._spelt_numbers(name, texts)

    def is_mostly_numbers(self, name: str) -> bool:
        """True also of a column of numbers with a slip in it, which `numbers` then names."""
        column = self._column(name)
        if pd.api.types.is_numeric_dtype(column.dtype):
            return self.nan_may_be_missing(name) or bool(column.notna().any())
        filled = column.dropna()
        texts = (_bare(str(value)).lower() for value in filled[filled.astype(str) != ""].iloc[:_CELLS_SNIFFED])
        numeric = [bool(_NUMBER_LIKE.fullmatch(text)) for text in texts if text not in _MISSING]
        return 2 * sum(numeric) > len(numeric)

    def counts(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """As `numbers`, for a column in which 1,000 can only be a thousand."""
        if not pd.api.types.is_numeric_dtype(self._column(name).dtype):
            codes, texts = self.labels(name)
            marked = [text for text in texts if text and not text.isdecimal()]
            points = any("." in text for text in marked)
            if marked and all(map(_GROUPED.fullmatch, marked)) and (self._commas_are_decimal or not points):
                values = np.array([float(re.sub(r"[^\d-]", "", text) or "nan") for text in texts])[codes]
                return values, ~np.isnan(values)
        return self.numbers(name)

    def nan_may_be_missing(self, name: str) -> bool:
        """True for pandas' plain floats, which have no other way to say that a cell is empty."""
        dtype = self._column(name).dtype
        return isinstance(dtype, np.dtype) and dtype.kind == "f"

    def _column(self, name: str) -> pd.Series:
        return self._frame.iloc[:, self._positions[name]]

    def _spelt_numbers(self, name: str, column: pd.Series) -> tuple[NDArray[Any], NDArray[Any]]:
        codes, distinct = pd.factorize(column)
        texts = [_bare(text) for text in distinct]
        mark = _decimal_mark(texts) or ("," if self._commas_are_decimal and "." not in "".join(texts) else None)
        values = []
        for index, text in enumerate(texts):
            try:
                values.append(math.nan if text.lower() in _MISSING else _number(text, mark))
            except ValueError as error:
                where = self.where(int(np.argmax(codes == index)))
                raise InputError(f"{where}: '{distinct[index][:40]}' in column '{name}' {error}") from None
        return np.array(values)[codes], np.array([text.lower() not in _MISSING for text in texts])[codes]


def _label(value: object) -> str:
    text = clean(str(value))
    # Exports put an apostrophe before what a spreadsheet would take for a formula.
    return text[1:] if re.match(r"'\s*[=+@-]", text) else text


def _plain_numbers(texts: pd.Series) -> NDArray[Any] | None:
    import pyarrow

    try:
        return np.asarray(pyarrow.array(texts).cast(pyarrow.float64()))
    except pyarrow.ArrowInvalid:
        return None


def _bare(text: str) -> str:
    text = unicodedata.normalize("NFKC", clean(text)).replace("\u2212", "-").replace("\u221e", "inf")
    wrapped = _WRAPPED.fullmatch(text)
    return next(filter(None, wrapped.groups()), "") if wrapped else text


def _decimal_mark(texts: Sequence[str]) -> str | None:
    """As the column's unmistakable numbers have it."""
    for text in texts:
        if (marks := re.findall(r"[.,](?=\d)", text)) and not _GROUPED.fullmatch(text):
            return str(marks[-1])
    return None


def _number(text: str, mark: str | None) -> float:
    if text.endswith("%"):
        return _number(text.rstrip("% "), mark) / 100
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    if mark is None and re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise ValueError("may have a decimal comma or a thousands separator. Write it with a point, or with neither.")
    decimal = mark or "."
    whole, point, fraction = text.partition(decimal)
    if grouped := _GROUPED.fullmatch(whole):
        whole = whole.replace(grouped[1], "")
    try:
        return float(f"{whole}.{fraction}" if point else whole)
    except ValueError:
        raise ValueError("isn't a number. Write nan for a run that blew up, or leave the cell empty.") from None
