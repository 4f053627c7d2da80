"""Samples from a CSV file: one in each row, or for a time series one in each run of rows."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgeq.errors import InputError
from edgeq.files import decode_text, require_file
from edgeq.formats.port import Port
from edgeq.formats.samples.fitting import fitted
from edgeq.formats.samples.from_folder import class_numbers
from edgeq.formats.samples.stream import Hints, Samples
from edgeq.notes import Note, note

TABLE_SUFFIXES = (".csv", ".tsv")
MAX_TABLE_BYTES = 100_000_000
LABEL_HEADINGS = ("y", "label", "class", "target")
UNUSED_HEADINGS = ("", "id", "index", "time", "timestamp", "date", "datetime")
TOTALS = ("total", "totals", "grand total", "sum")

Line = tuple[int, list[str]]  # its number, and its cells


def _lines(path: Path) -> tuple[list[Line], bool]:
    """Those that hold something, and whether a comma in a cell can be a decimal one."""
    require_file(path, MAX_TABLE_BYTES)
    try:
        text = decode_text(path.read_bytes())
        last = next((line for line in reversed(text.splitlines()) if re.search(r"\d", line)), "")
        separator = next(
            (each for each in "\t;|," if each in re.sub('"[^"]*"', "", last)),
            " " if " " in last.strip() else ",",
        )
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except (UnicodeError, csv.Error):
        raise InputError(
            f"{path}: is not a table in UTF-8 or UTF-16 text. Save it as CSV in UTF-8."
        ) from None
    rows = [(number, cells) for number, cells in rows if any(cells) and not cells[0].startswith("#")]
    # Spreadsheets add empty columns at either side.
    used = sorted({n for _, cells in rows for n, cell in enumerate(cells) if cell})
    return [
        (number, [cells[n] if n < len(cells) else "" for n in used]) for number, cells in rows
    ], separator != ","


def _number(cell: str, has_decimal_commas: bool) -> float | None:
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) and not has_decimal_commas:
        return None  # a thousand, or three decimals
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().rstrip(".:").split())


def _classes(path: Path, cells: list[str], hints: Hints) -> tuple[np.typing.NDArray[np.int64] | None, Note]:
    # A label that is spelled in several ways takes the commonest, which decides the alphabetical order.
    counted = Counter(unicodedata.normalize("NFKC", cell) for cell in cells).most_common()
    commonest = {_plain(cell): cell for cell, _ in reversed(counted)}
    whole = [re.sub(r"[.,]0+$", "", commonest[_plain(cell)]) for cell in cells]
    if found := class_numbers(sorted(set(whole)), hints):
        numbers, how = found
        return np.array([numbers[cell] for cell in whole]), note(
            "labels", "Labels are matched to classes {how}.", how=how
        )
    return None, note(
        "labels_unused", "The labels in {file} match no classes, so quality is agreement.", file=path.name
    )


def _numbers_its_columns(cells: list[str]) -> bool:
    """pandas heads unnamed columns with 0, 1, 2 and so on."""
    numbers = [cell for cell in cells if _number(cell, True) is not None]
    return len(numbers) > 2 and numbers == [str(n) for n in range(len(numbers))]


def _headings_and_rows(path: Path, lines: list[Line]) -> tuple[list[str], list[Line]]:
    """Without a title, a row of units or a last row of totals."""
    counts = [sum(_number(cell, True) is not None for cell in cells) for _, cells in lines]
    if not (most := max(counts, default=0)):
        raise InputError(f"{path}: holds no rows of numbers. Save one sample in each row.")
    start = 1 if _numbers_its_columns(lines[0][1]) else [2 * count >= most for count in counts].index(True)
    above = [[_plain(cell) for cell in cells] for _, cells in lines[:start]]
    known = {*LABEL_HEADINGS, *UNUSED_HEADINGS} - {""}
    headings = max(above, key=lambda cells: (len(known & set(cells)), sum(map(bool, cells))), default=[])
    has_totals = _plain(next(filter(None, lines[-1][1]))) in TOTALS
    return headings, lines[start : -1 if has_totals else None]


def samples_from_table(path: Path, ports: Sequence[Port], hints: Hints) -> Samples:
    if len(ports) != 1:
        raise InputError(
            f"{path}: a table fills one input, and the model has {len(ports)}. Pass a .npz file."
        )
    (port,), (lines, has_decimal_commas) = ports, _lines(path)
    every_column, size = range(len(lines[0][1]) if lines else 0), math.prod(port.shape)
    headings, lines = _headings_and_rows(path, lines)
    widths = (size, port.shape[-1] if port.shape else 1)
    columns = [n for n in every_column if not headings or headings[n] not in UNUSED_HEADINGS]
    label = next((n for n in reversed(columns) if headings and headings[n] in LABEL_HEADINGS), None)
    label = None if len(columns) in widths else label  # the y of x, y and z is no label
    columns = [n for n in columns if n != label]
    notes = []
    if len(columns) not in widths:
        numeric = [n for n in columns if any(_number(cells[n], True) is not None for _, cells in lines)]
        text = "{count} column(s) of {file} hold only text, and are left out. Head labels 'label'."
        notes.append(note("columns_skipped", text, count=len(columns) - len(numeric), file=path.name))
        columns = numeric
    if len(columns) not in widths or not lines:
        raise InputError(
            f"{path}: has {len(columns)} column(s) of values, but input '{port.name}' takes {size}. "
            "Save one sample in each row, and head a column of labels 'label'."
        )
    values = np.empty((len(lines), len(columns)))
    for row, (number, cells) in zip(values, lines, strict=True):
        for place, column in enumerate(columns):
            if (value := _number(cells[column], has_decimal_commas)) is None:
                raise InputError(
                    f"{path}, line {number}: '{cells[column][:40]}' is no plain number. Write it like 1.5."
                )
            row[place] = value
    steps = size // len(columns)
    if len(values) < steps:
        raise InputError(f"{path}: has {len(values)} rows, and one sample takes {steps}. Record more.")
    windows = values[: len(values) // steps * steps].reshape(-1, *port.shape)
    labels = None
    if label is not None:
        labels, matched = _classes(path, [cells[label] for _, cells in lines[steps - 1 :: steps]], hints)
        notes.append(matched)
    if steps > 1:
        notes.append(
            note("preparation", "Each {steps} rows of {file} make a sample.", steps=steps, file=path.name)
        )

    def load(index: int) -> list[np.typing.NDArray[np.generic]]:
        return [fitted(windows[index], port, f"{path}, line {lines[index * steps][0]}")]

    return Samples(load, np.arange(len(windows)), labels, notes=tuple(notes))
