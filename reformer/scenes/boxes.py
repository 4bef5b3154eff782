"""Boxes in time and frequency, and how they are placed apart."""

from typing import NamedTuple

import numpy as np

PLACES = 64  # that are tried for a box


class Box(NamedTuple):
    label: str
    start: int  # samples
    stop: int
    low: float  # Hz from the centre
    high: float
    snr_db: float  # the power while it is on, over that of the background between `low` and `high`


def place(sizes: np.ndarray, room: np.ndarray, overlap: bool, rng: np.random.Generator) -> np.ndarray:
    """The lowest corners (K, 2) of boxes of whole `sizes` (K, 2) within `room` (2,); -1 where none is free.

    The largest box goes first, to the first of a few random places that is free. If one finds none, the scene
    is crowded, and its boxes are packed instead: each goes against the room's edges, or against the others.
    """
    drawn = (rng.random((len(sizes), PLACES, 2)) * (room - sizes + 1)[:, None]).astype(np.int64)
    if overlap or len(sizes) < 2:
        return drawn[:, 0]
    order, corners = np.argsort(-sizes.prod(1), kind="stable"), np.empty_like(sizes)
    for packed in (False, True):
        corners[:] = -1
        for row in order:
            low, size = corners[corners[:, 0] >= 0], sizes[row]
            high = low + sizes[corners[:, 0] >= 0]
            places = _snug(high, room - size, drawn[row]) if packed else drawn[row]
            clashes = ((places[:, None] < high) & (places[:, None] + size > low)).all(2).any(1)
            if not clashes.all():
                corners[row] = places[clashes.argmin()]
            elif not packed:
                break
        if (corners >= 0).all():
            break
    return np.where((corners >= 0) & (rng.random(2) < 0.5), room - sizes - corners, corners)  # either way up


def _snug(ends: np.ndarray, most: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Corners up to `most` that touch the room's edges or the latest of the `ends` (K, 2), then `drawn`."""
    times, bands = (np.unique([0, *ends[-16:, axis]]) for axis in range(2))
    places = np.stack(np.meshgrid(times, bands), 2).reshape(-1, 2)
    return np.concatenate([places[(places <= most).all(1)], drawn])
