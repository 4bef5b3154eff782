"""Boxes in time and frequency: how tight ones are measured, and how they are placed apart."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reformer.dsp.phasors import power

# The shares of a burst's energy that are left beyond each end and beside each edge: 99.1% is inside.
BEYOND_END, BESIDE_EDGE = 0.0005, 0.004
PLACES = 64  # that are tried for a box


class Box(NamedTuple):
    label: str
    start: int  # samples
    stop: int
    low: float  # Hz from the centre
    high: float
    snr_db: float  # the power while it is on, over that of the background between `low` and `high`


def extents(bursts: Sequence[Tensor]) -> np.ndarray:
    """(N, 4): each burst's first sample, the one after its last, and its band's edges in cycles a sample."""
    found, by_size = np.empty((len(bursts), 4)), defaultdict(list)
    for row, burst in enumerate(bursts):
        # Twice the length samples the spectrum finely enough for its sums to be integrals.
        by_size[1 << (2 * len(burst) - 1).bit_length()].append(row)
    for size, rows in by_size.items():
        x = torch.nn.utils.rnn.pad_sequence([bursts[row] for row in rows], batch_first=True)
        bins = _middle(power(torch.fft.fft(x, size)).roll(size // 2, 1), BESIDE_EDGE)
        edges = ((bins - size // 2 - 0.5) / size).clamp(-0.5, 0.5)
        found[rows] = torch.cat([_middle(power(x), BEYOND_END), edges], 1).cpu().numpy()
    return found


def _middle(energies: Tensor, share: float) -> Tensor:
    """(N, 2): the first place of each row, and the one after the last, without `share` of it at each end."""
    sums = energies.cumsum(1, dtype=torch.float64)
    ends = torch.searchsorted(sums, sums[:, -1:] * sums.new_tensor([share, 1 - share]))
    return ends + sums.new_tensor([0, 1])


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
