"""Between symbols and samples at any symbol period, in the frequency domain.

s(t) = sum_k a_k p(t (1 + clock) / period - (k - MARGIN + timing)), where the pulse p is a raised cosine,
its root or a smoothed square, plus a short filter of `taps`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy.fft
import torch
from torch import Tensor

from reformer.data.modulation import rrc_response
from reformer.dsp import phasors
from reformer.dsp.phasors import phase_of, phasor, power
from reformer_kernels.backends import choose
from reformer_kernels.reference_signals import band_response, fold
from reformer_kernels.weights import Band

TAPS = 33
MARGIN = 8  # symbols before and after a window whose pulses reach into it
MIN_PERIOD, MAX_PERIOD = 1.25, 64.0
INTERPOLATED_PERIOD = 6  # samples a symbol at which a cubic's error is 55 dB down
SPARE_SYMBOLS = 2  # of the margin, that a fast clock may use up
MOST_CLOCK_ERROR = 1e-3
MOST_EMPHASIS = 4.0
KEPT_SAMPLES = 1 << 14  # up to this length, the last few pulses' bands are kept: 2 MB each
NUDGE = 1e-2  # the step of numerical derivatives


class Path(NamedTuple):
    """What each window does to the pulse."""

    timing: Tensor  # (N,) in symbols
    taps: Tensor | None = None  # (N, TAPS) added to the pulse
    clock: Tensor | None = None  # (N,) the share by which symbols come faster


@lru_cache(256)
def _grid(period: float, count: int) -> tuple[int, int]:
    """FFT sizes (samples, symbols >= count) whose ratio is `period`, as nearly as is worth the time."""
    symbols = np.arange(count, count + min(count, 1024))
    samples = (symbols * period).round().astype(int)
    slow = [sum(scipy.fft.next_fast_len(n) != n for n in pair) for pair in np.c_[samples, symbols].tolist()]
    drift = abs(samples / period - symbols)  # in symbols
    best = np.argmin(drift / 0.002 + symbols / count + 0.5 * np.array(slow))
    return int(samples[best]), int(symbols[best])


@dataclass(frozen=True)
class Pulse:
    period: float  # samples a symbol
    rolloff: float  # of a root-raised cosine; for a square, the deviation in symbols of a Gaussian filter
    square: bool = False
    taps: Tensor | None = field(default=None, compare=False, repr=False)  # (TAPS,) added in every window
    raised: bool = False  # a whole raised cosine, as when the receiver's matched filter is already in
    emphasis: float = 0.0  # a rounded pulse's response is times exp(emphasis f^2), as for a sinc's inverse

    def __post_init__(self) -> None:
        shaped = self.taps is None or (self.taps.shape, self.taps.dtype) == ((TAPS,), torch.complex64)
        in_range = (
            1 <= self.period <= 2 * MAX_PERIOD
            and 0 <= self.rolloff <= 1.05
            and abs(self.emphasis) <= 2 * MOST_EMPHASIS
        )
        if not (shaped and in_range and (self.square or self.rolloff)):
            raise ValueError(f"{self} is out of range")

    def __str__(self) -> str:
        shape = "square" if self.square else f"{'raised cosine, ' * self.raised}roll-off {self.rolloff:.2f}"
        if self.square and self.rolloff * self.period > 0.5:
            shape = f"Gaussian, BT {math.sqrt(math.log(2)) / (2 * math.pi * self.rolloff):.2f}"
        return f"{self.period:.4g} samples a symbol, {shape if self.taps is None else 'a measured pulse'}"

    def widened(self, step: float) -> "Pulse":
        """With its shape changed by a step in which it is about linear."""
        if self.square:
            return replace(self, rolloff=min(math.sqrt(max(self.rolloff**2 + 0.1 * step, 0)), 1.0))
        return replace(self, rolloff=min(max(self.rolloff + step, 0.05), 1.0 + NUDGE * (step == NUDGE)))

    def count(self, length: int, clock: float = 0) -> int:
        """The symbols that make `length` samples, if the clock is off by at most `clock`."""
        extra = max(0, math.ceil(clock * length / self.period) - SPARE_SYMBOLS)
        return math.ceil(length / self.period) + 2 * MARGIN + extra

    def exact_period(self, length: int) -> float:
        samples, symbols = _grid(self.period, self.count(length))
        return samples / symbols

    def inside(self, length: int, edge: float) -> slice:
        """The symbols that lie at least `edge` periods inside a window."""
        return slice(MARGIN + math.ceil(edge), MARGIN + int((length - 1) / self.period - edge) + 1)

    @property
    def tap_spacing(self) -> float:
        """In symbols: a sample, or a quarter of a symbol where that is longer."""
        return max(1 / self.period, 0.25)

    @property
    def tap_delays(self) -> Tensor:
        """(TAPS,) in symbols."""
        return (torch.arange(TAPS) - TAPS // 2) * self.tap_spacing

    def response(self, f: Tensor) -> Tensor:
        """At `f` cycles a symbol, without the taps."""
        if not self.square:
            root = torch.from_numpy(rrc_response(f.numpy(), self.rolloff)).float()
            response = root.square() / math.sqrt(1 - self.rolloff / 4) if self.raised else root
            return (
                response * torch.exp(self.emphasis * f.square().clamp(max=1)) if self.emphasis else response
            )
        held = (f.sinc() / (f / self.period).sinc()).where(2 * f.abs() < self.period, 0)
        return held * torch.exp(-2 * (math.pi * self.rolloff * f) ** 2)

    def tap_responses(self, f: Tensor) -> Tensor:
        """(TAPS, bins): the response of each tap, scaled to pass the symbols' power."""
        passed = 2 * self.tap_spacing * f.abs() <= 1
        return phasor(-self.tap_delays[:, None] * f) * math.sqrt(self.tap_spacing) * passed

    def derivative_taps(self) -> Tensor:
        """(2, TAPS): taps that add f P(f) and f^2 P(f) to the pulse. Short echoes tilt and bend a band so."""
        f = (torch.arange(256) / 256 - 0.5) / self.tap_spacing
        wanted = torch.stack([f, f.square()]) * self.response(f)
        fade = torch.cos(math.pi / 2 * self.tap_delays / (self.tap_delays[-1] + self.tap_spacing)).sqrt()
        return fade * (wanted.to(torch.complex64) @ self.tap_responses(f).mH) / (256 * self.tap_spacing)

    def _band(self, count: int, wide: bool) -> Band:
        """The FFTs for so many symbols, and the bins that the signal occupies: with taps, they are `wide`."""
        samples, symbols = _grid(self.period, count)
        width = 1 / self.tap_spacing if wide else 1 + self.rolloff
        reach = min(int(symbols * width / 2), samples - 1)
        reach = max(reach, (samples - 1) // 2) if self.square else reach
        f = torch.arange(reach + 1) / symbols
        return Band(
            symbols, samples, self.response(f), self.tap_responses(f).T.contiguous() if wide else None
        )

    def _through(self, count: int, path: Path, wide: bool = False) -> tuple[Band, Tensor, Tensor | None]:
        """The band; each window's delay, in cycles a bin; and all its taps, if it has any."""
        taps = path.taps if path.taps is not None and path.taps.any() else None
        if self.taps is not None:
            own = self.taps.to(path.timing.device)
            taps = own.expand(len(path.timing), -1) if taps is None else taps + own
        band = (_kept_band if count * self.period <= KEPT_SAMPLES else Pulse._band)(
            self, count, wide or taps is not None
        )
        return band, (MARGIN - path.timing.double()) / band.symbols, taps

    def _response(self, count: int, path: Path, wide: bool = False) -> tuple[int, int, Tensor, Tensor]:
        """FFT sizes, the bins that the signal occupies, and each window's response (N, bins) there."""
        band, delay, taps = self._through(count, path, wide)
        bins = torch.arange(1 - len(band.response), len(band.response))
        return band.samples, band.symbols, bins, band_response(band, delay, taps, phasors)

    def shape(self, values: Tensor, path: Path, length: int) -> Tensor:
        """Symbols (..., N, count) -> samples (..., N, length) of the same power."""
        band, delay, taps = self._through(values.shape[-1], path)
        clock = path.clock if path.clock is not None and path.clock.any() else None
        step, shape = math.ceil(INTERPOLATED_PERIOD / self.period), choose("shape", values.device)
        if values.shape[:-1] == delay.shape:
            return shape(values, band, delay, taps, clock, step, length)
        rows = torch.broadcast_shapes(values.shape[:-1], delay.shape)

        def each(x: Any, *rest: int) -> Any:
            return None if x is None else x.expand(*rows, *rest).reshape(-1, *rest)

        spread = each(values, values.shape[-1]), band, each(delay), each(taps, TAPS), each(clock)
        return shape(*spread, step, length).unflatten(0, rows)

    def through_each_tap(self, values: Tensor, timing: Tensor, length: int) -> Tensor:
        """(N, TAPS, length): what a unit of each tap adds to `shape`."""
        samples, symbols, bins, _ = self._response(values.shape[1], Path(timing[:1]), wide=True)
        band = torch.fft.fft(values, symbols, norm="forward").index_select(1, bins % symbols)
        band = band * phasor(bins / symbols * (MARGIN - timing[:, None]))
        band = band[:, None] * self.tap_responses(bins / symbols)
        return torch.fft.ifft(fold(band, samples), norm="forward")[..., :length]

    def matrix(self, path: Path, length: int) -> Tensor:
        """(N, count, length): each symbol's pulse in the window."""
        return self.shape(torch.eye(self.count(length))[:, None], path, length).transpose(0, 1)

    def match(self, x: Tensor, path: Path, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Unbiased MMSE estimates of the symbols (N, count) under white `noise` (N,), and their variance.

        Z(f) = sum X conj(P) / (sum |P|^2 + noise / period), with sums over the aliases of f.
        """
        count = self.count(x.shape[1])
        samples, symbols, bins, response = self._response(count, path)
        band = torch.fft.fft(x, samples, norm="forward").index_select(1, bins % samples) * response.conj()
        gains, noise = fold(power(response), symbols), noise[:, None] / self.period + 1e-9
        lost = (noise / (gains + noise)).mean(1, keepdim=True).clamp(max=0.999)
        estimates = torch.fft.ifft(fold(band, symbols) / ((gains + noise) * (1 - lost)), norm="forward")
        return estimates[:, :count], (lost / (1 - lost))[:, 0]

    def timing(self, x: Tensor) -> Tensor:
        """Each window's timing in [-0.4, 0.6): -arg sum Y(f) conj(Y(f - rate)) / 2 pi, after matching."""
        samples, symbols, bins, response = self._response(self.count(x.shape[1]), Path(torch.zeros(1)))
        band = torch.fft.fft(x, samples).index_select(1, bins % samples) * response.abs()
        return centred(-phase_of((band[:, symbols:] * band[:, :-symbols].conj()).sum(1)))


def centred(timing: Tensor) -> Tensor:
    """The same timing in [-0.4, 0.6), which keeps both 0 and half a symbol away from the wrap."""
    return (timing + 0.4) % 1 - 0.4


_kept_band = lru_cache(32)(Pulse._band)  # equal pulses may differ in their taps, which a band does not hold
