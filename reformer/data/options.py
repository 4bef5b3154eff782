"""The keywords of `load_signals`, checked once and passed to every step of a load."""

import math
import operator
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reformer.data.convert import as_rate

Range = float | tuple[float, float]

LAYOUTS = ("rows", "columns", "iqiq", "iiqq")
PLACES = ("folder", "parent", "name")  # the parts of a path that `label_from` can name


def as_bounds(name: str, value: Range, least: float, most: float) -> tuple[float, float]:
    ends = np.asarray(value, float)
    if ends.shape not in ((), (2,)) or not least <= ends.flat[0] <= ends.flat[-1] <= most:
        wanted = f"a value or a (low, high) range in [{least:g}, {most:g}]"
        raise ValueError(f"{name} must be {wanted}, not {reprlib.repr(value)}")
    return float(ends.flat[0]), float(ends.flat[-1])


@dataclass
class Options:
    window: int | None = None
    format: str | None = None
    keep_idle: bool = False
    sample_rate: float | None = None
    resample: float | None = None
    classes: Sequence[str] | None = None
    snr_db: Range | None = None
    per_class: int | None = None
    label_from: str | None = None
    array: str | None = None
    layout: str | None = None
    analytic: bool = False

    def __post_init__(self) -> None:
        for name, value in (("window", self.window), ("per_class", self.per_class)):
            if value is not None and not 1 <= operator.index(value) < 2**31:
                raise ValueError(f"{name} must be from 1 to 2^31, not {value}")
        if self.layout not in (None, *LAYOUTS):
            raise ValueError(f"unknown layout {self.layout!r}: choose from {', '.join(LAYOUTS)}")
        self.format = self.format and self.format.lower()
        self.sample_rate, self.resample = as_rate(self.sample_rate), as_rate(self.resample)
        self.classes = [self.classes] if isinstance(self.classes, str) else self.classes
        self.snr_range = (
            None if self.snr_db is None else as_bounds("snr_db", self.snr_db, -math.inf, math.inf)
        )
        self.label_pattern = _pattern(self.label_from or "")

    @property
    def label_from_path(self) -> bool:
        return self.label_from in PLACES or self.label_pattern is not None

    @property
    def label_key(self) -> str | None:
        """The array or column that holds the labels, if the user has named one."""
        return None if self.label_from_path else self.label_from


def _pattern(text: str) -> re.Pattern[str] | None:
    if "(" not in text:
        return None
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise ValueError(f"label_from {text!r} is not a regular expression: {error}") from error
    return pattern if pattern.groups else None
