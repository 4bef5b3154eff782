"""Bursts as spectra: where their energy lies, and their samples at a scene's rate and on a carrier there.

`step` is a burst's own samples for each of the scene's. The work is that of the burst, whatever the scene.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import power, tone

# The shares of a burst's energy that are left beyond each end and beside each edge: 99.2% is inside.
BEYOND_END, BESIDE_EDGE = 0.0005, 0.0035
MARGIN = 32  # zeros before and after a burst, in which its interpolated edges ring out
RATE_ERROR = 1e-6  # that a longer FFT is worth avoiding
SAMPLES_AT_ONCE = {"cpu": 1 << 17, "cuda": 1 << 26}


class Spectrum(NamedTuple):
    bins: Tensor  # (M,) of the burst after MARGIN zeros, from bin -(M // 2) upwards
    size: int  # the scene's samples that these span
    first: int  # of those, the box's first and the one after its last
    stop: int
    low: float  # the box's edges, in cycles for each of the scene's samples
    high: float


def spectra_of(bursts: Sequence[Tensor], step: float) -> list[Spectrum | None]:
    """None for a burst that is all zeros."""
    found: list[Spectrum | None] = [None] * len(bursts)
    by_size = defaultdict(list)
    for row, burst in enumerate(bursts):
        by_size[_fft_sizes(_rounded_up(burst.shape[0] + 2 * MARGIN), step)].append(row)
    for (own, size), rows in by_size.items():
        device = bursts[rows[0]].device
        count = max(1, SAMPLES_AT_ONCE.get(device.type, SAMPLES_AT_ONCE["cpu"]) // own)
        for some in (rows[first : first + count] for first in range(0, len(rows), count)):
            x = torch.nn.utils.rnn.pad_sequence([bursts[row] for row in some], batch_first=True)
            # Twice the length samples the spectrum finely enough for its sums to be integrals.
            fine = torch.fft.fft(F.pad(x, (MARGIN, 2 * own - MARGIN - x.shape[1]))).roll(own, 1)
            # A sample, or a bin, stands for half of the way to each neighbour.
            ends = (_middle(power(x), BEYOND_END) + MARGIN - 0.5) * size / own + 0.5
            edges = (_middle(power(fine), BESIDE_EDGE) - own - 0.5).clip(-own, own) / (2 * size)
            bins = fine[:, own % 2 :: 2].contiguous()
            for row, each, (first, stop), band in zip(some, bins, ends, edges.tolist(), strict=True):
                if stop > first:
                    found[row] = Spectrum(each, size, int(first), max(int(stop), int(first) + 1), *band)
    return found


def add_burst(scene: Tensor, burst: Spectrum, start: int, shift: int, gain: float) -> None:
    """Add a burst to `scene` (L,), with its box at sample `start`, and moved up by `shift` bins.

    Bins that then lie outside the band are left out. With the rest X[k] and n = R q + r, the samples are
    y[n] = sum_k X[k] exp(2 pi j k r / size) exp(2 pi j k q / Q). That is R inverse FFTs of Q = size / R,
    which stay in the cache where one of `size` would not.
    """
    own, size = burst.bins.shape[0], burst.size
    lowest = shift - own // 2
    first, stop = max(0, -(size // 2) - lowest), min(own, (size + 1) // 2 - lowest)
    count = next(count for count in range(max(1, size // own), 0, -1) if size % count == 0)
    turns = torch.from_numpy(np.outer([lowest + first, 1], np.arange(count) / size)).to(scene.device)
    bins = tone(turns[0], turns[1], stop - first, burst.bins[None, first:stop])
    if spare := size // count - (stop - first):
        bins = F.pad(bins, (0, spare))
    phases = torch.fft.ifft(bins.roll(lowest + first, 1), norm="forward")
    offset = start - burst.first
    first, stop = max(0, -offset), min(size, scene.shape[0] - offset)
    samples = torch.view_as_real(phases.T.flatten()[first:stop])
    torch.view_as_real(scene[offset + first : offset + stop]).add_(samples, alpha=gain / own)


def _middle(energies: Tensor, share: float) -> np.ndarray:
    """(N, 2): the first place of each row, and the one after the last, without `share` of it at each end.

    They are the same for a row of zeros.
    """
    sums = energies.cumsum(1, dtype=torch.float64)
    totals = sums[:, -1:]
    ends = torch.searchsorted(sums, totals * sums.new_tensor([share, 1 - share]))
    return (ends + totals.sign() * sums.new_tensor([0, 1])).cpu().numpy()


def _rounded_up(count: int) -> int:
    """To one of four sizes an octave, so that bursts share their FFTs."""
    unit = 1 << (count.bit_length() - 3)
    return -(-count // unit) * unit


@lru_cache(1024)
def _fft_sizes(count: int, step: float) -> tuple[int, int]:
    """`count` or more of a burst's samples, and those of the scene that span most nearly the same time."""
    phases = max(1, math.floor(1 / step + RATE_ERROR))
    sizes = [scipy.fft.next_fast_len(math.ceil(count / (step * phases)))]
    while sizes[-1] < 1.25 * sizes[0]:
        sizes.append(scipy.fft.next_fast_len(sizes[-1] + 1))
    spans = (phases * size for size in sizes)
    size = min(spans, key=lambda size: max(abs(round(size * step) / (size * step) - 1), RATE_ERROR))
    return round(size * step), size
