"""Which axis of an array is time, which counts windows, and where I and Q are."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from reformer.data.convert import as_array, full_scale
from reformer.data.labels import is_one_hot
from reformer.data.source import Read, Source, recording, stored_windows

SHORTEST_WINDOW = 128  # that a model takes, so a shorter axis is not time
_CORNER = 512  # rows and columns in which to look for the time axis
_CORRELATED, _INDEPENDENT = 4.0, 2.0  # of `_correlation`, which is 1 for independent samples


@dataclass
class Array:
    """An array that may still be in its file. Once open, it is sliced along its first axis, or by `()`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    open: Callable[[], AbstractContextManager[Any]]

    @staticmethod
    def of(value: Any) -> "Array":
        values = as_array(value)
        return Array(values.shape, values.dtype, lambda: nullcontext(values))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        """MATLAB and instruments store complex numbers as records of two."""
        names = self.dtype.names or ()
        return self.dtype.kind == "c" or (len(names) == 2 and all(self.dtype[n].kind in "fiu" for n in names))

    def head(self) -> np.ndarray:
        """Enough of its first rows to tell what it is."""
        with self.open() as rows:
            return rows[0 : min(self.shape[0], 4096)]

    def whole(self) -> np.ndarray:
        with self.open() as values:
            return np.asarray(values[()])


def arrange(array: Array, counts: tuple[int, ...], layout: str | None, any_order: bool) -> Source:
    """The array as one recording or as stored windows, with no labels yet.

    counts: the shape of its labels, if it has any. any_order: its windows may well be in columns.
    """
    shape = array.shape
    if not array.is_complex and array.dtype.kind not in "fiu":
        raise TypeError(f"iq must hold numbers, not {array.dtype}")
    if array.size < 2:
        raise ValueError(f"iq is empty: its shape is {shape}")
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    packed = layout if layout in ("iqiq", "iiqq") and not array.is_complex and len(axes) < 3 else None
    twos = [axis for axis in axes if shape[axis] == 2 and len(axes) > 1 and not (array.is_complex or packed)]
    pair = min(twos, key=lambda axis: axis == 0, default=None)
    axes = [axis for axis in axes if axis != pair]
    if len(axes) > 2:
        kind = "complex" if array.is_complex else "real"
        raise ValueError(f"iq must have axes for windows, samples and, if real, I and Q: not {kind} {shape}")
    if pair == 1 and len(shape) == 2:
        _refuse_one_hot(array)

    if len(axes) == 2:
        axes = axes[:: -1 if _in_columns(array, axes, pair, counts, layout, any_order) else 1]
    elif 1 in shape[: axes[0]] and (
        1 in counts and shape[axes[0]] not in counts if counts else not any_order
    ):
        axes = [shape.index(1), *axes]  # a single stored window
    order = [*axes, *([] if pair is None else [pair])]
    sizes = [shape[axis] for axis in order]
    if order[0] != 0:
        array = Array.of(np.moveaxis(array.whole(), order, range(len(order))).reshape(sizes))
        order = list(range(len(order)))
    if packed and sizes[-1] % 2:
        raise ValueError(f"its rows of {sizes[-1]} values cannot be pairs of I and Q")
    if packed and len(axes) == 1:
        pairs = array.whole().reshape((-1, 2) if packed == "iqiq" else (2, -1))
        return arrange(Array.of(pairs), counts, None, any_order)
    width = 1 if len(axes) == 1 else sizes[1] // (2 if packed else 1)

    @contextmanager
    def opened() -> Iterator[Read]:
        def read(first: int, stop: int) -> np.ndarray:
            row = first // width
            block = np.moveaxis(rows[row : -(-stop // width)], order, range(len(order)))
            block = block.reshape(-1, *sizes[1:])
            if packed == "iiqq":
                block = block.reshape(-1, 2, width).swapaxes(1, 2)
            samples = _complex(block, paired=bool(packed) or pair is not None)
            return samples[first - row * width : stop - row * width]

        with array.open() as rows:
            yield read

    real = not (array.is_complex or packed) and pair is None
    if len(axes) == 1:
        return recording(sizes[0], opened, real=real)
    return stored_windows(sizes[0], width, opened, real=real)


def _complex(block: np.ndarray, paired: bool) -> np.ndarray:
    """Flat complex64, from complex or real values, records of two, or pairs along the last axis."""
    if block.dtype.names:
        names = sorted(block.dtype.names, key=lambda name: name.lower().startswith(("im", "q")))
        block, paired = np.stack([block[name] for name in names], axis=-1), True
    if paired:
        return np.ascontiguousarray(full_scale(block)).reshape(-1).view(np.complex64)
    with np.errstate(over="ignore", invalid="ignore"):  # what overflows is refused as infinite
        return np.asarray(block if block.dtype.kind == "c" else full_scale(block), np.complex64).reshape(-1)


def _refuse_one_hot(array: Array) -> None:
    head = array.head()
    if is_one_hot(head) and head.any(axis=1).all():
        raise ValueError("it holds one-hot labels, not I/Q: name it y or labels, beside its windows")


def _in_columns(
    array: Array,
    axes: list[int],
    pair: int | None,
    counts: tuple[int, ...],
    layout: str | None,
    any_order: bool,
) -> bool:
    """Whether the first of the two axes is time."""
    first, second = (array.shape[axis] for axis in axes)
    if (first in counts) != (second in counts):
        return second in counts
    if layout in ("rows", "columns"):
        return layout == "columns"
    if not any_order and pair != 0:
        return False

    corner = array.whole()[(slice(_CORNER),) * len(array.shape)]
    corner = corner if pair is None else np.moveaxis(corner, pair, -1)
    corner = _complex(corner, pair is not None).reshape(min(first, _CORNER), -1)
    down, across = _correlation(corner.T), _correlation(corner)
    if max(down, across) > _CORRELATED and min(down, across) < _INDEPENDENT:
        return down > across
    if min(first, second) < SHORTEST_WINDOW:
        return first > second and first not in counts
    if first in counts or (second.bit_count() == 1 and first.bit_count() > 1):
        return False
    if first > second and first.bit_count() == 1 and second.bit_count() > 1:  # frames are 2^n samples long
        return True
    raise ValueError(
        f"its {first} x {second} samples could be {first} windows in rows or {second} in columns: "
        "pass --layout (layout=) as rows or columns"
    )


def _correlation(rows: np.ndarray) -> float:
    """How much neighbours along a row have in common, as those of a band-limited signal do."""
    rows = np.nan_to_num(rows, posinf=0, neginf=0).astype(complex)
    rows -= rows.mean(axis=1, keepdims=True)
    products = rows[:, 1:] * rows[:, :-1].conj()
    by_chance = np.maximum(np.sum(abs(products) ** 2, axis=1), np.finfo(float).tiny)
    return float(np.mean(abs(products.sum(axis=1)) ** 2 / by_chance))
