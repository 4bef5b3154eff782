"""Candidates for a symbol period, from the spectral lines that a symbol clock leaves in a signal's square."""

import math
from typing import NamedTuple

import scipy.ndimage
import scipy.special
import torch
import torch.nn.functional as F
from torch import Tensor

from reformer.dsp.phasors import doubled, power
from reformer.dsp.pulses import MAX_PERIOD, MIN_PERIOD
from reformer.dsp.spectrum import spectrum
from reformer.dsp.statistics import vertex

PADDING = 4  # of FFTs that look for a spectral line
NEIGHBOURS = 24  # bins whose median a line is measured against
MIN_SYMBOLS = 10  # in a window
TAPER = 16  # samples: whitening turns a sharp edge into an impulse, which ripples at every rate
WHITENING_RANGE = 3e-3  # of the spectrum's height: whitening lifts nothing weaker
SURE = -math.log(1e-7)  # the surprise of a line that chance does not make at any of the rates tried
HARMONICS = 4  # square pulses ripple at multiples of their rate too, and perhaps more strongly


class Line(NamedTuple):
    period: float  # samples
    surprise: float  # minus the log of the chance that noise makes a line this high there


def whitened(x: Tensor) -> Tensor:
    """Centred windows (N, L) with a flat band and no noise beside it, at twice their rate: (N, 2 L).

    A symbol clock shows at the band's edges, which whitening lifts clear of the data's own fluctuation.
    """
    length = x.shape[1]
    density = spectrum(x, max(3, length // 128)).mean(0)
    height = float(density.square().sum() / (density.sum() + 1e-30))
    floor = density.quantile(0.1).clamp(min=WHITENING_RANGE * height + 1e-20)
    rise = (torch.arange(0.5, length) / TAPER).clamp(max=1).mul(math.pi / 2).sin().square()
    band = torch.fft.fft(x * rise * rise.flip(0)) * (density - floor).clamp(min=0).sqrt() / (density + floor)
    # The filter rings at the window's ends, at both edges of the band, and the two would beat.
    settled = (rise * rise.flip(0)).repeat_interleave(2).pow(4)
    return doubled(band) * settled


def envelope_lines(x: Tensor, most: int) -> list[Line]:
    """For linear modulations, whose power ripples at the symbol rate."""
    return _strongest(_line_spectrum(power(whitened(x)), x.shape[1]), len(x), x.shape[1], most)


def offset_lines(x: Tensor, most: int) -> list[Line]:
    """For offset modulations, whose square has a line a symbol rate either side of twice the carrier.

    The lines' distance is the same in every window, so it shows in the autocorrelation of the spectrum.
    """
    count, length = x.shape
    lines = torch.fft.fftshift(power(torch.fft.fft(whitened(x).square(), 2 * length * PADDING)), 1)
    around = _median(lines.mean(0))
    peaks = (lines / (around + 1e-3 * around.max() + 1e-30) - 3).clamp(min=0)  # noise seldom triples
    pairs = torch.fft.irfft(power(torch.fft.rfft(peaks, 2 * peaks.shape[1])))[:, : peaks.shape[1]].mean(0)
    rates = torch.arange(len(pairs)) / (2 * length * PADDING)
    pairs[~_plausible(rates, length)] = 0
    top = int(pairs.argmax().clamp(1, len(pairs) - 2))
    period = 2 * length * PADDING / (top + float(vertex(*pairs[top - 1 : top + 2])))
    height = float(pairs[top].clamp(min=0).div(PADDING).sqrt())
    return [Line(period, (height - 3) * math.sqrt(count))][:most] if pairs[top] > 0 else []


def frequency_lines(frequency: Tensor, most: int) -> list[Line]:
    """For FSK, whose `frequency` (N, L) changes fastest between symbols.

    The slope is taken over several spans, since a span near half a symbol has the least noise.
    """
    (count, length), found = frequency.shape, []
    frequency = frequency - frequency.median(1, keepdim=True).values
    limit = 2 * frequency.abs().quantile(0.9, dim=1, keepdim=True)  # clicks lie beyond it
    frequency = frequency.clamp(-limit, limit)
    for span in (span for span in (1, 2, 4, 8, 16) if 2 * span * MIN_SYMBOLS <= length):
        means = F.avg_pool1d(frequency[:, None], span, 1)[:, 0]
        slopes = (means[:, span:] - means[:, :-span]).square()
        lines = _line_spectrum(F.interpolate(slopes[:, None], scale_factor=2.0)[:, 0], length)
        found += [
            line
            for line in _strongest(lines, count, length, most, longest_fsk_period(length))
            if line.period >= max(1.9, span)
        ]
    return distinct(sorted(found, key=lambda line: -line.surprise), length)[:most]


def longest_fsk_period(length: int) -> float:
    """Cheap FSK radios are slow. Beyond MAX_PERIOD, only windows of many symbols tell them from chance."""
    return min(max(length / (2 * MIN_SYMBOLS), MAX_PERIOD), 2 * MAX_PERIOD)


def distinct(lines: list[Line], length: int) -> list[Line]:
    """`lines` without those that are within half a symbol a window of an earlier one."""
    kept: list[Line] = []
    for line in lines:
        if all(abs(length / line.period - length / other.period) > 0.5 for other in kept):
            kept.append(line)
    return kept


def snap(period: float, length: int, drift: float) -> float:
    """The nearest whole period, if over a window it moves the symbols by less than `drift` periods."""
    return float(round(period)) if abs(length / period - length / round(period)) < drift else period


def _line_spectrum(ripple: Tensor, length: int) -> Tensor:
    """The mean spectrum of `ripple`, which has two values for each of `length` samples."""
    ripple = ripple - ripple.mean(1, keepdim=True)
    ripple = ripple / (ripple.square().mean(1, keepdim=True).sqrt() + 1e-30)
    return power(torch.fft.rfft(ripple, 2 * length * PADDING)).mean(0)


def _median(lines: Tensor) -> Tensor:
    coarse = scipy.ndimage.median_filter(lines[::PADDING].numpy(), NEIGHBOURS + 1, mode="mirror")
    return torch.from_numpy(coarse).repeat_interleave(PADDING)[: len(lines)]


def _plausible(rates: Tensor, length: int, longest: float = MAX_PERIOD) -> Tensor:
    return (rates >= max(1 / longest, MIN_SYMBOLS / length)) & (rates <= 1 / MIN_PERIOD)


def _strongest(lines: Tensor, count: int, length: int, most: int, longest: float = MAX_PERIOD) -> list[Line]:
    """The highest lines, each led by its fundamental. A mean of `count` noise spectra is Gamma(count)."""
    around = _median(lines)
    height = lines / (around + 1e-3 * around.max() + 1e-30)
    height[~_plausible(torch.arange(len(lines)) / (length * PADDING), length, longest)] = 0
    scaled = (height * (count - 1 / 3)).double().numpy()
    # Where the tail underflows, the surprise goes on rising with the height.
    surprise = -torch.from_numpy(scipy.special.gammaincc(count, scaled) + 1e-300).log() + 1e-3 * height
    is_peak = (height == F.max_pool1d(height[None], 2 * PADDING + 1, 1, PADDING)[0]) & (height > 1)
    found = []
    for top in (height * is_peak).topk(min(most, int(is_peak.sum()))).indices.tolist():
        period = length * PADDING / (top + float(vertex(*lines[top - 1 : top + 2])))
        below = [
            n
            for n in range(HARMONICS, 1, -1)
            if surprise[round(top / n)] > SURE and height[round(top / n)] > 1.5
        ]
        found += [Line(period * n, float(surprise[top])) for n in (*below[:1], 1)]
    return distinct(found, length)[:most]
