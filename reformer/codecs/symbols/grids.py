"""Regular constellations, which need no fitting."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from reformer.codecs.symbols.constellation import FIT_SYMBOLS, MAX_CODES, Constellation
from reformer.data import modulation
from reformer.dsp.phasors import power

CLEAR_LEAD = 10  # nats: grids that cannot be told apart lead each other by up to about 3
NOISE_DOUBTS = (0.1, 0.0, -0.1, -0.2, -0.3, -0.4)  # of the measured noise, which may be a finer grid's points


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


def is_identified(constellation: Constellation, z: Tensor, variance: Tensor) -> bool:
    """Whether symbols (N, K) of variance (N,) are of this grid, rather than of any finer one.

    Noise may run a grid's points together in each symbol, and thousands of symbols still show where they are.
    """
    order, rows = constellation.order, max(1, FIT_SYMBOLS // 2 // z.shape[1])
    finer = [each for each in GRIDS if each.order == order and len(each.codes) > len(constellation.codes)]
    if not (constellation.regular and finer):
        return False
    excesses = tuple(doubt * float(variance.median()) for doubt in NOISE_DOUBTS)

    def evidence(each: Constellation) -> float:
        turn = ((constellation.codes**order).sum() / (each.codes**order).sum()).sgn() ** (1 / order)
        found = replace(each, codes=each.codes * turn).evidence(
            z[:rows], variance[:rows].clamp(min=-2 * min(excesses)), excesses
        )
        return max(float(windows.sum()) for windows in found)

    needed = evidence(constellation) - CLEAR_LEAD
    return all(evidence(each) < needed for each in finer)
