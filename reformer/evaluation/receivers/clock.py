"""The symbol clock's spectral line, and the symbol rates that it suggests.

A modulated signal is cyclostationary: a square-law detector's output holds a tone at the symbol rate. Its
prominence is the tone's power over that of the bins round it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import fft, ndimage

from reformer.evaluation.radio import decibels, hann, power, unit_power
from reformer.evaluation.receivers.baseband import channel_filter, squelch, strongest_stretch

FEWEST_SYMBOLS = 10  # in a window: a slower line cannot be told from the signal's own spectrum
ENVELOPE_DETECTORS = ("power", "slope")  # for linear modulations
FREQUENCY_DETECTORS = ("deviation", "frequency slope")  # for FSK
_PADDING = 4  # points of a spectrum to a bin
_BACKGROUND = 24  # bins
_LONGEST = 2048  # samples
_NOISE_SPREAD = 0.55  # the standard deviation of log(1 + prominence) in one window of noise
_SIGNIFICANT = 5.0  # standard deviations, which the best of some thousand bins of noise does not reach


@dataclass(frozen=True)
class Clock:
    """A symbol clock's line. `measure` gives its prominence in each window, in dB."""

    label: ClassVar[str] = "symbol-clock line"
    rate: float
    detector: str
    bandwidth: float

    def __str__(self) -> str:
        return f"a clock of {1 / self.rate:.4g} samples a symbol"

    def measure(self, iq: np.ndarray) -> np.ndarray:
        lines = Lines(unit_power(iq), self.bandwidth)
        centre = round(self.rate / lines.step)
        near = lines.prominence(self.detector)[:, centre - _PADDING // 2 : centre + _PADDING // 2 + 1]
        return decibels(1 + near.max(1))


class Lines:
    """The line spectra of some windows at unit power, from zero to 1.5 times their bandwidth."""

    def __init__(self, iq: np.ndarray, bandwidth: float) -> None:
        iq = strongest_stretch(iq, _LONGEST)
        self.bandwidth, self.step = bandwidth, 1 / (_PADDING * iq.shape[1])
        self.factor = 1 if bandwidth < 0.16 else 2  # room for lines twice the highest rate apart
        self.y = channel_filter(iq, bandwidth, self.factor)
        self.highest = min(1.5 * bandwidth, 0.75)
        self.pooled: dict[str, np.ndarray] = {}

    def prominence(self, detector: str) -> np.ndarray:
        """(N, points), `step` cycles a sample apart."""
        output = self._detect(detector)
        taper = np.sqrt(hann(output.shape[1]))
        output = (output - output.mean(1, keepdims=True)) * taper
        spectrum = fft.rfft(output.astype(np.float32), _PADDING * self.y.shape[1])
        return _over_background(spectrum[:, : round(self.highest / self.step) + _PADDING * _BACKGROUND])

    def rates(self, detector: str, count: int, lowest: float = 0) -> list[float]:
        """Where the `count` strongest lines above `lowest` are."""
        return self._peaks(self._pool(detector), self.step, count, lowest)

    def fundamental(self, detector: str) -> list[float]:
        """The slowest line that is nearly as strong as the strongest: sharp edges ring at all multiples."""
        rates = self.rates(detector, 16)
        heights = [self._height(detector, rate) for rate in rates]
        return sorted(rate for rate, height in zip(rates, heights, strict=True) if height > 0.8 * heights[0])[
            :1
        ]

    def staggered_rates(self, lowest: float) -> list[float]:
        """An offset modulation has no line in its power, but y^2 has two, at 2 carrier +- the rate."""
        length = self.y.shape[1]
        squared = fft.fft(self.y**2 * np.sqrt(hann(length)), _PADDING * length)
        lines = np.log1p(_over_background(squared)) ** 3
        lines -= lines.mean(1, keepdims=True)
        pairs = fft.irfft(power(fft.rfft(lines)).mean(0))
        return self._peaks(pairs[: len(pairs) // 2], self.step / 2, 3, lowest)

    def clock(self, rate: float | None = None) -> Clock | None:
        """The strongest line, or that at `rate`, if it stands out from noise."""
        best, most = None, _SIGNIFICANT * _NOISE_SPREAD / min(len(self.y), 16) ** 0.5
        for detector in ENVELOPE_DETECTORS + FREQUENCY_DETECTORS:
            for place in self.rates(detector, 1) if rate is None else [rate]:
                if place <= self.highest and (height := self._height(detector, place)) > most:
                    best, most = Clock(place, detector, self.bandwidth), height
        return best

    def _height(self, detector: str, rate: float) -> float:
        """Over the higher of its two shoulders, so that a knee of the background is no line."""
        pooled, place = self._pool(detector), round(rate / self.step)
        sides = place + np.outer([-1, 1], np.arange(2 * _PADDING, 8 * _PADDING))
        return float(pooled[place] - pooled.take(sides, mode="clip").mean(1).max())

    def _pool(self, detector: str) -> np.ndarray:
        """The logarithm keeps one window's idle pattern from outvoting a line that all windows have."""
        if detector not in self.pooled:
            self.pooled[detector] = np.log1p(self.prominence(detector)).mean(0)
        return self.pooled[detector]

    def _detect(self, detector: str) -> np.ndarray:
        y = self.y
        if detector in ENVELOPE_DETECTORS:
            return power(y if detector == "power" else np.diff(y))
        span = max(1, round(self.factor / (2 * self.bandwidth)))  # the shortest change that the band allows
        span = min(span, y.shape[1] // 8)
        frequency = np.angle(y[:, span:] * y[:, :-span].conj())
        if detector == "frequency slope":
            frequency = frequency[:, span:] - frequency[:, :-span]
        on = squelch(power(y), 2 * span)[:, : frequency.shape[1]]
        output = frequency**2 * on
        mean = output.sum(1, keepdims=True) / np.maximum(on.sum(1, keepdims=True), 1)
        return (np.minimum(output, 6 * mean) - mean) * on  # the limit takes the discriminator's clicks out

    def _peaks(self, curve: np.ndarray, step: float, count: int, lowest: float) -> list[float]:
        """The highest local maxima, each placed by a parabola through three points."""
        lowest = max(lowest, FEWEST_SYMBOLS * _PADDING * self.step)
        index = np.arange(int(np.ceil(lowest / step)), min(int(self.highest / step), len(curve) - 1))
        index = index[(curve[index] > curve[index - 1]) & (curve[index] >= curve[index + 1])]
        index = index[np.argsort(-curve[index], kind="stable")[:count]]
        left, top, right = (curve[index + i].astype(float) for i in (-1, 0, 1))
        return ((index + (right - left) / (2 * (2 * top - left - right))) * step).tolist()


def distinct(rates: list[float], length: int) -> list[float]:
    """Without those that are within a quarter of a symbol, over `length` samples, of an earlier one."""
    return [r for i, r in enumerate(rates) if all(abs(r - other) * length > 0.25 for other in rates[:i])]


def _over_background(spectrum: np.ndarray) -> np.ndarray:
    """Power over the geometric mean of the bins near by, which a line hardly raises."""
    lines = power(spectrum).astype(np.float32)
    lines += 1e-7 * lines.mean(1, keepdims=True) + 1e-20
    return lines / np.exp(ndimage.uniform_filter1d(np.log(lines), _BACKGROUND * _PADDING, axis=1))
