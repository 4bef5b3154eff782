"""A cyclic prefix: found in the autocorrelation, located in each window, and written into a signal."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import phase_of, phasor, power

SHORTEST_FFT = 24  # a shorter lag is part of the signal's own spectrum
LONGEST = 4096
LEAST_CORRELATION = 0.02  # of a whole window with itself
LEAST_LIKENESS, OVER_CHANCE = 0.6, 0.15  # of a prefix with its source
RARE_LENGTH = 0.12  # of the windows: a length that fewer show comes from windows that cut their prefix
FADE = 6  # the most samples over which a prefix sets in, so that its ends do not splatter


class Places(NamedTuple):
    """One entry a window."""

    length: Tensor  # samples in each prefix
    timing: Tensor  # where the repeated samples start, in symbols
    phase: Tensor  # cycles by which the repeat is turned


@dataclass(frozen=True)
class CyclicPrefix:
    """In every `fft_size + length` samples, `length` of them repeat those `fft_size` earlier."""

    fft_size: int
    lengths: list[int]  # each window has one of these
    likeness: float  # the correlation between a repeat and its source

    def __post_init__(self) -> None:
        whole = all(isinstance(n, int) and 0 < n <= LONGEST for n in (self.fft_size, *self.lengths))
        if not (whole and self.lengths and 0 <= self.likeness <= 1):
            raise ValueError(f"{self} is out of range")

    def correlate(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each window's prefix length, timing, and the complex correlation of its repeats with their sources.

        Van de Beek's estimate: the place with the most |sum x[n] conj(x[n - N])| - rho sum energy.
        """
        lag = self.fft_size
        products = x[:, lag:] * x[:, :-lag].conj()
        energies = (power(x[:, lag:]) + power(x[:, :-lag])) / 2
        best, found = torch.full((len(x),), -math.inf), torch.zeros(3, len(x), dtype=torch.complex64)
        for length in self.lengths:
            period = lag + length
            match, energy = (_run_sums(values, period, length) for values in (products, energies))
            score, start = (match.abs() - 0.8 * self.likeness * energy).max(1, keepdim=True)
            correlation = match.gather(1, start) / energy.gather(1, start).clamp(min=1e-20)
            candidate = torch.cat([torch.full_like(score, length), (start + lag) / period, correlation], 1).T
            found, best = torch.where(best < score.T, candidate, found), torch.maximum(score[:, 0], best)
        return found[0].real, found[1].real, found[2]

    def locate(self, x: Tensor) -> Places:
        """A window too short to show a repeat is given the commonest length."""
        if x.shape[1] <= self.fft_size:
            return Places(torch.full((len(x),), float(self.lengths[0])), *torch.zeros(2, len(x)))
        length, timing, correlation = self.correlate(x)
        return Places(length, timing, phase_of(correlation))

    def impose(self, x: Tensor, places: Places, first: int) -> Tensor:
        """Write the repeats into `x` from sample `first` on, in place."""
        lag, length = self.fft_size, places.length[:, None]
        period, rotation, fade = lag + length, phasor(places.phase)[:, None], (length / 10).clamp(0.5, FADE)
        for start in range(max(first, lag), x.shape[1], lag):
            now = x[:, start : start + lag]
            time = torch.arange(start, start + now.shape[1], device=x.device)
            into = (time - (places.timing[:, None] * period).round() + FADE) % period - FADE
            depth = (torch.minimum(into + 0.5, length - 0.5 - into) / fade + 1).clamp(0, 1) * self.likeness
            source = x[:, start - lag :][:, : now.shape[1]]
            now.mul_((1 - depth.square()).sqrt()).addcmul_(depth * rotation, source)
        return x


def _run_sums(values: Tensor, period: int, run: int) -> Tensor:
    """(N, period): for each start, the sum over `run` values there and in every other period."""
    folded = F.pad(values, (0, -values.shape[1] % period)).unflatten(1, (-1, period)).sum(1)
    totals = torch.cat([0 * folded[:, :1], folded, folded[:, : run - 1]], 1).cumsum(1)
    return totals[:, run:] - totals[:, :period]


def find_cyclic_prefix(x: Tensor) -> CyclicPrefix | None:
    """From windows (N, L): the lag at which their autocorrelation has a lone peak, if there is one."""
    size = x.shape[1]
    density = power(torch.fft.fft(x, 2 * size))
    lags = power(torch.fft.ifft(density)[:, :size] / density.mean(1, keepdim=True).clamp(min=1e-20)).mean(0)
    around = torch.from_numpy(scipy.ndimage.percentile_filter(lags.numpy(), 75, 49, mode="mirror"))
    height = lags / (around + 1e-6)
    height[:SHORTEST_FFT] = height[-size // 16 :] = 0
    lag = int(height.argmax())
    if height[lag] < 1.5 + 8 / math.sqrt(len(x)) or lags[lag] - around[lag] < LEAST_CORRELATION**2:
        return None
    every = list(range(max(2, lag // 32), lag // 2 + 1))
    lengths, _, correlations = CyclicPrefix(lag, every, LEAST_LIKENESS).correlate(x)
    likeness = float(correlations.abs().quantile(0.75).clamp(max=1))
    lengths = CyclicPrefix(lag, lengths.long().unique().tolist(), likeness).correlate(x)[0]
    common: list[int] = []
    left = lengths
    while len(left) > 2 * RARE_LENGTH * len(lengths):
        near = (left[:, None] - left).abs() <= max(2, lag / 32)
        members = near[near.sum(1).argmax()]
        if common and members.sum() < RARE_LENGTH * len(lengths):
            break
        common.append(int(left[members].median()))
        left = left[~members]
    # The best of many short stretches matches well at any lag, so a wrong lag shows what chance gives.
    likeness, chance = (
        float(CyclicPrefix(each, common, likeness).correlate(x)[2].abs().median().clamp(max=1))
        for each in (lag, lag * 6 // 7)
    )
    return (
        CyclicPrefix(lag, common, likeness) if likeness > max(LEAST_LIKENESS, chance + OVER_CHANCE) else None
    )
