"""Rows of a text table, as programs and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from reformer.data.formats.array_names import plain
from reformer.data.formats.byte_streams import open_plain

HEAD = 64  # lines in which to look for the separator and the header
_SEPARATORS = "\t;,"  # a comma comes last, since it may be a decimal one


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty ones at the end


class Delimited:
    """spaces: numbers may be set apart by spaces alone."""

    def __init__(self, path: Path, spaces: bool = False) -> None:
        self.path, self.separator = path, ","
        lines = [
            re.sub(r'"[^"]*"', "", line) for line in itertools.islice(self._lines(), HEAD) if line.strip()
        ]
        counts = {mark: sum(mark in line for line in lines) for mark in _SEPARATORS}
        common = [mark for mark, count in counts.items() if count and 2 * count >= max(counts.values())]
        spaced = sum(len(words) > 1 and all(map(self.is_number, words)) for words in map(str.split, lines))
        if spaces and spaced > max(counts.values()):
            self.separator = " "
        elif common:
            self.separator = common[0]

    def rows(self) -> Iterator[Row]:
        """Every row, with no cells if it is empty."""
        lines = (line for line in self._lines() if not line.startswith("```"))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                while cells and not cells[-1]:
                    cells.pop()
                yield Row(reader.line_num, cells)
        except csv.Error as error:
            raise ValueError(f"line {reader.line_num} is not a row of a table: {error}") from error

    def number(self, cell: str) -> float | complex | None:
        """A cell's value, such as 1.5e-3 or 0.1-0.2i, or None if it is no number."""
        try:
            return float(cell)
        except ValueError:
            text = normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
        text = text if self.separator == "," else text.replace(",", ".")
        text = re.sub(r"\s*([+-])\s*", r"\1", text).replace("+-", "-")
        try:
            return (
                complex(re.sub(r"(?<=[\d.])i", "j", text)) if re.search(r"[\d.][ij]", text) else float(text)
            )
        except ValueError:
            return None

    def is_number(self, cell: str) -> bool:
        return self.number(cell) is not None

    def _lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(open_plain(self.path), "utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError as error:
            raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from error


def column_name(cell: str) -> str:
    """A header's cell as `plain` spells it, without a unit in brackets."""
    return plain(re.sub(r"(?<=.)[(\[].*", "", normalize("NFKC", cell)))


def find_column(header: list[str], names: tuple[str, ...]) -> int | None:
    """The column that has the earliest of `names`."""
    spelled = [column_name(cell) for cell in header]
    return next((spelled.index(name) for name in names if name in spelled), None)
