"""A table of labels, with a row for each file or each window."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from reformer.data.formats.array_names import ALIASES, plain
from reformer.data.formats.delimited import HEAD, Delimited, Row, find_column

LABEL_NAMES = ("classname", "label", "labels", "class", "modulation", "mod", "category", "target", "y")
INDEX_NAMES = ("index", "idx", "id", "", "n", "no", "row", "window", "sample")
FILE_NAMES = ("file", "filename", "path", "filepath")
_TORCHSIG = ["index", "label", "modcod", "sample_rate"]  # its metadata.csv has these columns and no header
_NUMBERS = ("snr_db", "sample_rate", "center_frequency")
_MISSING = ("", "nan", "n/a", "na", "#n/a", "<na>", "null", "-")


@dataclass
class LabelTable:
    labels: list[str]
    files: list[str] | None = None
    numbers: dict[str, list[float]] = field(default_factory=dict)  # NaN where unknown
    torchsig: bool = False


def read_label_table(
    path: Path, column: str | None, names_a_file: Callable[[str], bool], count: int
) -> LabelTable | None:
    """None if it is a table of something else. `count` is the number of windows that it may label."""
    table, names = Delimited(path), (plain(column),) if column else LABEL_NAMES
    lines = list(table.rows())
    rows = [row for row in lines if row.cells]
    header, body = _split(table, rows, names)
    torchsig = path.name.lower() == "metadata.csv" and bool(rows) and _is_torchsig(table, header, body)
    header = _TORCHSIG if torchsig else header
    if not header and (column or not re.search(r"label|target|(?<![a-z])y(?![a-z])", path.stem.lower())):
        return None
    label = find_column(header, names)
    if not body or (label is not None and not any("".join(row.cells[label : label + 1]) for row in body)):
        raise ValueError("it has no rows of labels")
    if not header and len(body) == 1 and len(body[0].cells) == count:  # all in one row
        body = [Row(body[0].line, [cell]) for cell in body[0].cells]

    width = len(header) or Counter(len(row.cells) for row in body).most_common(1)[0][0]
    if long := [row for row in body if len(row.cells) > width and width == 1]:
        raise ValueError(f"line {long[0].line} has {len(long[0].cells)} values, and the others have one")
    if width == 1:
        body = _one_for_each(body, lines, count, header)
    body = [Row(line, cells + [""] * (width - len(cells))) for line, cells in body]
    others = [i for i in range(width) if i != label and width > 1]
    file = None if torchsig else _file_column(header, body, others, names_a_file)
    index = find_column(header, INDEX_NAMES) if header else 0 if width > 1 and _is_index(body) else None

    if file is None and (named := find_column(header, FILE_NAMES)) is not None and len(body) != count:
        raise ValueError(f"none of the files that it names is here, such as {body[0].cells[named]!r:.80}")
    top = body[0].cells
    if file is not None:
        body = [row for row in body if names_a_file(row.cells[file])]
    elif index is not None and not torchsig:
        body = _in_order(body, index)
    if label is not None:
        labels = [_label(row.cells[label]) for row in body]
    else:
        labels = _unnamed(top, body, [i for i in range(width) if i not in (file, index)])
    _refuse_near_twins(labels)
    columns = {name: find_column(header, ALIASES[name]) for name in _NUMBERS}
    numbers = {name: [_number(table, row, i) for row in body] for name, i in columns.items() if i is not None}
    return LabelTable(labels, None if file is None else [row.cells[file] for row in body], numbers, torchsig)


def _split(table: Delimited, rows: list[Row], names: tuple[str, ...]) -> tuple[list[str], list[Row]]:
    """The header that names the labels, below any title, and the rows after it."""
    named = [i for i, row in enumerate(rows[:HEAD]) if find_column(row.cells, names) is not None]
    if not named:
        return [], rows
    at = max(named, key=lambda i: (sum(map(bool, rows[i].cells)), -i))
    units = rows[at + 1 : at + 2] and all(
        re.fullmatch(r"([(\[].*[)\]])?", cell) for cell in rows[at + 1].cells
    )
    return rows[at].cells, rows[at + 1 + bool(units) :]


def _is_torchsig(table: Delimited, header: list[str], body: list[Row]) -> bool:
    if header:
        return [cell.lower() for cell in header] == _TORCHSIG
    return all(len(cells) == 4 and cells[0].isdigit() and table.is_number(cells[3]) for _, cells in body)


def _one_for_each(body: list[Row], lines: list[Row], count: int, header: list[str]) -> list[Row]:
    """In a single column, only the count tells an empty label from a gap, or a header from a label."""
    header_line = next((row.line for row in lines if header and row.cells is header), 0)
    with_gaps = [row for row in lines if row.line > header_line]
    if len(body) < count <= len(with_gaps) and not any(row.cells for row in with_gaps[count:]):
        return with_gaps[:count]

    if header or len(body) != count + 1:
        return body
    top, *below = (row.cells[0] for row in body)
    stands_out = top not in below and len(set(below)) < count and not (top.isdigit() and below[0].isdigit())
    return body[1:] if stands_out else body


def _file_column(
    header: list[str], body: list[Row], columns: list[int], names_a_file: Callable[[str], bool]
) -> int | None:
    if (named := find_column(header, FILE_NAMES)) is not None and any(
        names_a_file(r.cells[named]) for r in body
    ):
        return named
    for column in columns:
        found = [row.cells[column] for row in body if names_a_file(row.cells[column])]
        if any("." in name for name in found) or 2 * len(set(found)) > len(body):
            return column
    return None


def _is_index(body: list[Row]) -> bool:
    numbers = sorted(int(row.cells[0]) for row in body if row.cells[0].isdecimal())
    return (
        len(numbers) > 1 and numbers[0] < 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    )


def _in_order(body: list[Row], index: int) -> list[Row]:
    """The rows that have a number, and so not a header or a total."""
    numbered = [row for row in body if row.cells[index].isdecimal()]
    if 2 * len(numbered) <= len(body):
        return body
    numbers = [int(row.cells[index]) for row in numbered]
    if numbers != sorted(numbers):
        raise ValueError(
            "its rows are not in the order of their index, so either could be that of the windows: "
            "sort it by the index, or delete that column"
        )
    return numbered


def _unnamed(top: list[str], body: list[Row], columns: list[int]) -> list[str]:
    """The labels where no column is named as them: the only column left, or one-hot columns."""
    if len(columns) == 1:
        if any(
            re.search(r"\d\.\d*[1-9]", row.cells[columns[0]]) and row.cells[columns[0]][-1].isdigit()
            for row in body
        ):
            raise ValueError("it has no column named label: name one so, or pass --label-from (label_from=)")
        return [_label(row.cells[columns[0]]) for row in body]
    rows = [[_label(row.cells[i]) for i in columns] for row in body]
    names = [top[i] for i in columns]
    if set(map(_label, names)) <= {"0", "1"} and list(map(_label, names)).count("1") <= 1:
        names = [str(i) for i in range(len(columns))]
    elif body and body[0].cells is top:
        rows = rows[1:]
    if not columns or not all(set(row) <= {"0", "1"} and row.count("1") <= 1 for row in rows):
        raise ValueError("it has no column named label: name one so, or pass --label-from (label_from=)")
    return [names[row.index("1")] if "1" in row else "" for row in rows]


def _label(cell: str) -> str:
    """A name as it is, a whole number without decimals, or '' for a missing one."""
    if re.fullmatch(r"-?\d+[.,]0*|-?\d\.\d+[eE][+-]\d\d", cell):
        value = float(cell.replace(",", "."))
        cell = str(int(value)) if value.is_integer() else cell
    return "" if cell.lower() in _MISSING else normalize("NFC", cell)


def _refuse_near_twins(labels: list[str]) -> None:
    seen: dict[str, str] = {}
    for name in dict.fromkeys(labels):
        twin = seen.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name:
            raise ValueError(f"its labels {twin!r} and {name!r} may be one class: spell them alike, or apart")


def _number(table: Delimited, row: Row, column: int) -> float:
    cell = row.cells[column]
    value = math.nan if cell.lower() in _MISSING else table.number(cell)
    if not isinstance(value, float):
        raise ValueError(f"line {row.line}, column {column + 1}: {cell!r:.40} is not a number")
    return value
