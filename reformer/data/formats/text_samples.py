"""Samples as text: columns of I and Q, or complex numbers with a row for each window."""

import itertools
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reformer.data.formats.array_names import FIELDS, I_NAMES, Q_NAMES, plain
from reformer.data.formats.arrays import from_arrays
from reformer.data.formats.delimited import HEAD, Delimited, Row, column_name, find_column
from reformer.data.formats.label_table import INDEX_NAMES, LABEL_NAMES
from reformer.data.formats.layout import SHORTEST_WINDOW, Array
from reformer.data.options import Options
from reformer.data.source import Source

_TIME_NAMES = ("time", "t", "timestamp", "seconds")
_FEWEST_IN_A_ROW = 16  # fewer named columns are a table of measurements, and no window
_SETTINGS = ("sample_rate", "sample_interval", "center_frequency")  # that instruments put above the samples


class _Plan(NamedTuple):
    first_line: int  # of the samples
    width: int  # of their rows
    columns: list[int]  # that hold samples
    fields: dict[str, int]  # the columns of the labels and the SNR
    settings: dict[str, float]
    plainly_iq: bool


def holds_samples(path: Path, options: Options) -> bool:
    """Whether a text file in a folder is a capture, and not a note or a log."""
    try:
        table = Delimited(path, spaces=True)
        plan = _plan(table, options)
    except (ValueError, OSError, EOFError):
        return False
    rows = sum(bool(row.cells) for row in itertools.islice(table.rows(), 2 * HEAD))
    long_enough = rows >= HEAD or len(plan.columns) >= SHORTEST_WINDOW
    return long_enough and (plan.plainly_iq or (options.analytic and len(plan.columns) == 1))


def read_csv(path: Path, options: Options) -> Iterator[Source]:
    table = Delimited(path, spaces=True)
    plan = _plan(table, options)
    parts, any_complex = array("d"), False
    fields: dict[str, list[str]] = {name: [] for name in plan.fields}
    for line, cells in table.rows():
        if line < plan.first_line or not cells:
            continue
        if not plan.columns[-1] < len(cells) <= plan.width and not plan.columns[0] < len(cells) == plan.width:
            raise ValueError(f"line {line} has {len(cells)} values, and those above have {plan.width}")
        cells += [""] * (plan.width - len(cells))
        for column in plan.columns:
            if (value := table.number(cells[column])) is None:
                raise ValueError(f"line {line}, column {column + 1}: {cells[column]!r:.40} is not a number")
            parts.extend((value.real, value.imag))
            any_complex |= isinstance(value, complex)
        for name, column in plan.fields.items():
            fields[name].append(cells[column])

    values = np.frombuffer(parts, complex).reshape(-1, len(plan.columns))
    arrays = {"iq": values if any_complex else values.real, **plan.settings}
    if "labels" in fields:
        arrays["labels"] = np.array(fields["labels"])
    if "snr_db" in fields and len(plan.columns) > 2:
        arrays["snr_db"] = np.array([table.number(cell) for cell in fields["snr_db"]], float)
    any_order = any_complex and "labels" not in fields
    own = Options(layout=options.layout)
    yield from_arrays({name: Array.of(value) for name, value in arrays.items()}, own, matlab=any_order)


def _plan(table: Delimited, options: Options) -> _Plan:
    rows = [row for row in itertools.islice(table.rows(), 2 * HEAD) if row.cells]
    settings = {}
    for _, cells in rows:
        name = FIELDS.get(column_name(cells[0]))
        if name in _SETTINGS and len(cells) > 1 and isinstance(value := table.number(cells[1]), float):
            settings[name] = value
    rows = [row for row in rows if FIELDS.get(column_name(row.cells[0])) not in _SETTINGS]
    header, body = _split(table, rows)
    width = max(len(header), len(body[0].cells))

    label_names = (plain(options.label_key),) if options.label_key else LABEL_NAMES
    found = {"labels": find_column(header, label_names), "snr_db": find_column(header, ("snrdb", "snr"))}
    if width < 3 and found["labels"] == find_column(header, ("y",)):  # an instrument's X and Y
        found["labels"] = None
    fields = {name: column for name, column in found.items() if column is not None}
    i, q = find_column(header, I_NAMES), find_column(header, Q_NAMES)
    if i is not None and q is not None:
        return _Plan(body[0].line, width, [i, q], fields, settings, True)

    columns = [column for column in range(width) if column not in fields.values()]
    named_axis = any(header[:1]) and find_column(header[:1], (*INDEX_NAMES, *_TIME_NAMES)) is not None
    if len(columns) > 1 and (named_axis or _counts_up([table.number(row.cells[0]) for row in body])):
        columns.remove(0)
    if not columns or (any(header) and 2 < len(columns) < _FEWEST_IN_A_ROW):
        raise ValueError(f"which of its columns {header!r:.200} are the samples? Name them I and Q")
    has_complex = any(isinstance(table.number(cell), complex) for cell in body[0].cells)
    plainly_iq = has_complex or len(columns) >= SHORTEST_WINDOW or (len(columns) == 2 and not any(header))
    return _Plan(body[0].line, width, columns, fields, settings, plainly_iq)


def _split(table: Delimited, rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header, if there is one, and the rows of samples. Titles and a row of units are passed over."""
    numeric = [2 * sum(map(table.is_number, row.cells)) >= len(row.cells) for row in rows]
    named = [i for i, row in enumerate(rows) if _names_both(row.cells)]
    if named:
        first = next(
            (i for i in range(named[0], len(rows)) if any(map(table.is_number, rows[i].cells))), None
        )
    else:
        first = next((i for i in range(len(rows)) if numeric[i] and all(numeric[i : i + 2])), None)
    if first is None:
        raise ValueError("it has no rows of numbers")
    if first + 1 < len(rows) and _numbers_the_columns(rows[first].cells, rows[first + 1].cells):
        return ["" if cell.isdigit() else cell for cell in rows[first].cells], rows[first + 1 :]
    as_wide = [row.cells for row in rows[:first] if len(row.cells) >= len(rows[first].cells)]
    return rows[named[0]].cells if named else as_wide[-1] if as_wide else [], rows[first:]


def _names_both(cells: list[str]) -> bool:
    return None not in (find_column(cells, I_NAMES), find_column(cells, Q_NAMES))


def _numbers_the_columns(cells: list[str], below: list[str]) -> bool:
    """As pandas does when they have no names: 0, 1, ... above rows of fractions."""
    numbers = [cell for cell in cells if cell.isdigit()]
    counted = len(numbers) >= max(len(cells) - 2, 2) and numbers == list(map(str, range(len(numbers))))
    return counted and any("." in cell for cell in below)


def _counts_up(values: list[float | complex | None]) -> bool:
    """In equal steps, as a time or an index does."""
    if len(values) < 3 or not all(isinstance(value, float) for value in values):
        return False
    with np.errstate(all="ignore"):
        steps = np.diff(np.array(values))
        return bool(steps.min() > 0 and np.ptp(steps) < 0.01 * steps.min())
