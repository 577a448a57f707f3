"""CSV tables, as spreadsheets save them."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tiletune import bounds
from tiletune.errors import InputError, shown
from tiletune.files import blamed_on, read_text

_SEPARATORS = ",;\t|"
_TITLE_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


class Row(NamedTuple):
    line: int
    cells: Mapping[str, str]
    """By column name. Empty cells are left out."""


def read_table(
    path: Path,
    is_header: Callable[[Sequence[str]], bool],
    header_help: str,
    max_bytes: int = bounds.SMALL_FILE_BYTES,
) -> list[Row]:
    """The rows below the first line that `is_header` accepts.

    Column names come in lower case, with `_` for spaces. Numbers come with a decimal point.
    """
    text = read_text(path, max_bytes)
    with blamed_on(path):
        try:
            separator, start = _find_header(text, is_header, header_help)
            return _with_decimal_points(_rows(text, separator, start))
        except csv.Error as error:
            raise InputError(f"not a valid CSV table: {error}") from None


def positive_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise InputError(f"{shown(text)} is not a number above 0")
    return number


def write_table(rows: Sequence[Mapping[str, object]], first_columns: Iterable[str] = ()) -> str:
    columns = dict.fromkeys([*first_columns, *(name for row in rows for name in row)])
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(name)) for name in columns] for row in rows)
    return output.getvalue()


def _inert(value: object) -> object:
    """A leading quote stops a spreadsheet from running text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _column(name: str) -> str:
    return "_".join(name.lower().split())


def _find_header(
    text: str, is_header: Callable[[Sequence[str]], bool], header_help: str
) -> tuple[str, int]:
    for number, line in zip(range(_TITLE_LINES), io.StringIO(text, newline=None), strict=False):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [_column(cell) for cell in cells if cell.strip()]
            if len(names) > 1 and is_header(names):
                return separator, number
    raise InputError(f"no header row found. It needs {header_help}")


def _rows(text: str, separator: str, start: int) -> list[Row]:
    lines = io.StringIO(text, newline=None).readlines()[start:]
    if len(lines) > bounds.TABLE_ROWS + 1:
        raise InputError(f"has {len(lines) - 1} rows, over the limit of {bounds.TABLE_ROWS}")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header = [_column(name) for name in next(reader)]
    for name, times in Counter(header).items():
        if name and times > 1:
            raise InputError(f"line {start + 1}: the column {shown(name)} appears twice")
    rows = []
    for cells in reader:
        line = start + reader.line_num
        filled = [(index, cell.strip()) for index, cell in enumerate(cells) if cell.strip()]
        if not filled or [_column(cell) for cell in cells] == header:
            continue
        for index, cell in filled:
            if index >= len(header) or not header[index]:
                raise InputError(
                    f"line {line}: {shown(cell)} is in column {index + 1}, which has no name. "
                    f"Name the column, or quote values that hold {separator!r}"
                )
        rows.append(Row(line, {header[i]: _unquoted(cell) for i, cell in filled}))
    return rows


def _unquoted(cell: str) -> str:
    return cell[1:] if cell[0] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell


def _with_decimal_points(rows: list[Row]) -> list[Row]:
    """`1,234` is read as a decimal only where another number shows that commas are decimal."""
    numbers = [
        (row, name, cell)
        for row in rows
        for name, cell in row.cells.items()
        if _DECIMAL_COMMA.fullmatch(cell) or _GROUPED.fullmatch(cell)
    ]
    decimal_commas = any(not _GROUPED.fullmatch(cell) for _, _, cell in numbers)
    for row, name, cell in numbers:
        if ("," in cell) != decimal_commas:
            raise InputError(
                f"line {row.line}: {name} is {shown(cell)}, which may be a decimal or a number "
                "of thousands. Save the table without thousands separators, with one decimal mark"
            )
    if not decimal_commas:
        return rows
    return [
        row._replace(
            cells={
                name: cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
                for name, cell in row.cells.items()
            }
        )
        for row in rows
    ]
