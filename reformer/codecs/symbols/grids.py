"""Regular constellations, which need no fitting."""

import numpy as np
import torch

from reformer.codecs.symbols.constellation import MAX_CODES, Constellation
from reformer.data import modulation
from reformer.dsp.phasors import power


def _regular(points: np.ndarray | None, order: int) -> Constellation:
    codes = torch.tensor(points, dtype=torch.complex64)
    weights = torch.full((len(codes),), 1 / len(codes), dtype=torch.float32)
    return Constellation(codes / power(codes).mean().sqrt(), weights, order, 0.0, regular=True)


def grid(name: str, order: int) -> Constellation:
    return _regular(modulation.constellation(name), order)


def _rings(*rings: tuple[int, float, float]) -> Constellation:
    """From each ring's number of points, its radius, and its first point's angle in steps."""
    points = [
        radius * np.exp(2j * np.pi * (np.arange(count) + first) / count) for count, radius, first in rings
    ]
    return _regular(np.concatenate(points), 4)


UNKNOWN = Constellation(torch.ones(1, dtype=torch.complex64), torch.ones(1, dtype=torch.float32), 1, 0.0)

# Evenly spaced rings, lines, squares and crosses. They compete with a shape that is fitted freely.
GRIDS = (
    *(grid(f"{order}psk", order) for order in (2, 4, 8, 16)),
    *(grid(f"{size}{line}", order) for size in (4, 8, 16) for line, order in (("pam", 1), ("ask", 2))),
    *(grid(f"{2**bits}qam", 2 if bits % 2 else 4) for bits in range(3, MAX_CODES.bit_length())),
    *(grid(f"{size}qam_cross", 4) for size in (32, 128)),
    grid("ook", 1),
    _rings((4, 1, 0.5), (12, 2.75, 0.5)),  # APSK, at the middle of the ratios in use
    _rings((4, 1, 0.5), (12, 2.7, 0.5), (16, 4.75, 0)),
)
SQUARES = tuple(grid(f"{size}qam", 4) for size in (4, 16, 64))  # with I and Q each a signal of its own
