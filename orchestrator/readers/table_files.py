"""Reads a CSV, TSV, JSON Lines or Parquet file into columns, with every text as it was spelt."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.errors import InputError
from orchestrator.readers.table_columns import MOST_COLUMNS, MOST_VALUES, Sheet, check_size, name_key
from orchestrator.text import read_text, unfence

TEXT_LIMIT = 512 * 2**20
UNPACKED_LIMIT = 2 * 2**30
MOST_NESTING = 20

_DELIMITERS = "\t;,|"
_LINES_SNIFFED = 60
_CHUNK = 20_000
_RULE = re.compile(r"\|?(\s*:?-{3,}:?\s*\|?)+")  # under a Markdown table's header
_SUMMARY = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "gzipped",
}


def read_sheet(path: Path, expected: Sequence[str] = ()) -> Sheet:
    """The kind of file is told from its content. `expected` column names help to find a header below a title."""
    start = _first_bytes(path)
    if start == b"PAR1":
        return _parquet(path)
    for mark, kind in _OTHER_FORMATS.items():
        if start.startswith(mark):
            raise InputError(f"{path} is {kind}. Give the table as CSV, TSV, JSON Lines or Parquet.")
    text = unfence(read_text(path, limit=TEXT_LIMIT, what="a table of runs"))
    if re.match(r'\s*(?:(?:#|//).*\n\s*)?(?:\[\s*)?\{\s*["}]', text) or path.suffix.lower() in (
        ".json",
        ".jsonl",
        ".ndjson",
    ):
        return _json_lines(text, str(path))
    try:
        return _delimited(text, str(path), expected)
    except csv.Error as error:
        raise InputError(f"{path} can't be read as CSV: {error}. Look for a quote that is never closed.") from error


def _first_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            return b""  # a pipe can be read only once
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table of runs.") from error


def _lines(text: str) -> Iterator[str]:
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def _rows(text: str, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with the number of its first line."""
    reader = csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)
    first = 1
    for row in reader:
        if len(row) > MOST_COLUMNS:
            raise InputError(f"{source}, line {first}: over the limit of {MOST_COLUMNS:,} columns. Leave some out.")
        is_comment = bool(row) and row[0].startswith("#") and not any(row[1:])
        if "".join(row).strip() and not is_comment and not (delimiter == "|" and _RULE.fullmatch("|".join(row))):
            yield first, row
        first = reader.line_num + 1


def _find_header(text: str, source: str, expected: Sequence[str]) -> tuple[str, int]:
    """The delimiter and the header's line: the row that names most of what is expected, else the first full one."""
    wanted = set(map(name_key, expected))
    candidates = []
    for delimiter in _DELIMITERS:
        try:
            rows = list(islice(_rows(text, delimiter, source), _LINES_SNIFFED))
        except csv.Error:
            continue
        for place, (line, row) in enumerate(rows):
            names = [name_key(cell) for cell in row if cell.strip()]
            words = sum(not re.fullmatch(r"[\d\s.,+e-]+|nan|inf", name) for name in names)
            same_width = sum(len(other) == len(row) for _, other in rows[place + 1 : place + 6])
            score = (len(wanted & set(names)), len(names) > 1, same_width > 0, words, -line)
            candidates.append((score, delimiter, line))
    if not candidates:
        raise InputError(f"{source} has no rows. A table needs a header, and a row for each run or step.")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _delimited(text: str, source: str, expected: Sequence[str]) -> Sheet:
    delimiter, header_line = _find_header(text, source, expected)
    rows = (numbered for numbered in _rows(text, delimiter, source) if numbered[0] >= header_line)
    header = next(rows)[1]
    parts, lines = [], []
    count = 0
    while chunk := list(islice(rows, max(1, min(_CHUNK, 10**6 // len(header))))):
        kept = [(line, _fitted(row, len(header), source, line)) for line, row in chunk if row != header]
        count += len(kept)
        check_size(count, len(header), source)
        parts.append(pd.DataFrame([row for _, row in kept], columns=range(len(header)), dtype="string[pyarrow]"))
        lines.append(np.array([line for line, _ in kept], dtype=int))
    if not count:
        raise InputError(f"{source} has a header on line {header_line}, and no rows below it.")
    frame = pd.concat(parts).set_axis(np.concatenate(lines))
    if count > 1 and _SUMMARY.fullmatch(next((cell.strip() for cell in frame.iloc[-1] if cell.strip()), "")):
        frame = frame.iloc[:-1]
    return Sheet(source, header, frame, place="line", commas_are_decimal=delimiter == ";")


def _fitted(row: list[str], width: int, source: str, line: int) -> list[str]:
    if len(row) > width and "".join(row[width:]).strip():
        raise InputError(
            f"{source}, line {line}: {len(row)} cells, where the header has {width}. "
            "Put quotes round a value that holds the delimiter."
        )
    if any("\n" in cell and cell.count("\n") > 20 for cell in row):
        raise InputError(f"{source}, line {line}: a quote is opened and not closed.")
    return row if len(row) == width else (row + [""] * width)[:width]


def _json_lines(text: str, source: str) -> Sheet:
    records, lines = [], []
    names: dict[str, None] = {}
    for line, value in _json_values(text, source):
        if not isinstance(value, dict):
            raise InputError(f'{source}, line {line}: each row must be an object, as in {{"seed": 0, "loss": 0.5}}.')
        record = dict(_flattened(value, "", f"{source}, line {line}"))
        names.update(dict.fromkeys(record))
        records.append(record)
        lines.append(line)
        check_size(len(records), len(names), source)
    if not names:
        raise InputError(f"{source} has no rows. Write one JSON object a line, for each run or step.")
    frame = pd.DataFrame([[record.get(name, "") for name in names] for record in records], index=lines, dtype=object)
    return Sheet(source, list(names), frame, place="line")


def _json_values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """One value after another, however they are spread over lines; one array of rows works too."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(value := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise InputError(f"{source}, line {line}: the key '{repeated}' appears twice. Remove one.")
        return value

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=without_repeats)
    between = re.compile(r"(?:[\s,\[\]]|(?:#|//).*)*")
    position, line = 0, 1
    while (gap := between.match(text, position)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise InputError(f"{source}, line {error.lineno}: this isn't JSON ({error.msg}). Fix the line.") from error
        except RecursionError:
            raise _too_deep(f"{source}, line {line}") from None
        yield line, value
        line += text.count("\n", gap.end(), position)


def _flattened(value: dict[str, Any], prefix: str, place: str, depth: int = 1) -> Iterator[tuple[str, str]]:
    if depth > MOST_NESTING:
        raise _too_deep(place)
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{prefix}{key}.", place, depth + 1)
        else:
            text = item if isinstance(item, str) else "" if item is None else json.dumps(item).replace('"', "")
            yield prefix + key, text.encode(errors="replace").decode()


def _too_deep(place: str) -> InputError:
    return InputError(f"{place}: nested beyond the limit of {MOST_NESTING} levels. Flatten the rows.")


def _parquet(path: Path) -> Sheet:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        _check_unpacked(file.metadata, path)
        table = file.read()
        # pandas writes NaN as null, so in its files a null may be either.
        by_pandas = table.schema.pandas_metadata is not None
        frame = table.to_pandas() if by_pandas else table.to_pandas(types_mapper=pd.ArrowDtype)
        del table
        pyarrow.default_memory_pool().release_unused()
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged Parquet ({error}). Write it again.") from error
    return sheet_of(frame, str(path))


def _check_unpacked(metadata: Any, path: Path) -> None:
    check_size(metadata.num_rows, metadata.num_columns, str(path))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    columns = chain.from_iterable(map(group.column, range(group.num_columns)) for group in groups)
    if sum(column.num_values for column in columns) > MOST_VALUES:
        raise InputError(f"{path} is over the limit of {MOST_VALUES:,} values. Leave out columns, or log fewer steps.")
    if sum(group.total_byte_size for group in groups) > UNPACKED_LIMIT:
        raise InputError(f"{path} unpacks to over the limit of {UNPACKED_LIMIT // 2**30} GiB. Leave out columns.")


def sheet_of(frame: pd.DataFrame, source: str) -> Sheet:
    """A named index counts as columns."""
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    if frame.empty:
        raise InputError(f"{source} has no rows. It needs one for each run or step.")
    return Sheet(source, [str(name) for name in frame.columns], frame.reset_index(drop=True), place="row")
