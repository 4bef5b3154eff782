"""A receiver for a known constellation with a root-raised-cosine pulse, and the EVM of its symbols.

Spectral lines give a first symbol rate, timing and carrier. Gauss-Newton steps on the distance to the nearest
constellation points then refine those, with the gain and the matched filter, for each window.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

from reformer.data.modulation import ROLLOFF, constellation, rrc_response
from reformer.evaluation.radio import decibels, hann, power, unit_power
from reformer.evaluation.receivers.baseband import interpolate, least_squares, upsample
from reformer.evaluation.receivers.constellations import Constellation

Modulations = Mapping[str, str | ArrayLike]  # a class's name -> a modulation's name, or its points

FEWEST_SYMBOLS = 24  # in a window
_EDGE = 12  # symbols at each end of a window, which the filter cannot see whole
_STEPS = 8
_CHUNK = 2**16  # samples at a time


def points_of(name: str, modulations: Modulations | None = None) -> np.ndarray | None:
    """A class's constellation at unit power: from `modulations`, else from its own name, else None."""
    given = (modulations or {}).get(name)
    if given is None or isinstance(given, str):
        points = constellation(name if given is None else given)
        if points is None and given is not None:
            raise ValueError(f"{given!r}, given for class {name!r}, is not a linear modulation such as 16qam")
    else:
        points = np.unique(np.asarray(given, complex))
        if len(points) < 2 or not np.isfinite(points).all():
            raise ValueError(f"the constellation of class {name!r} needs two or more finite points")
    return None if points is None else unit_power(points)


def evm_db(iq: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each window's error power over its ideal symbols'. NaN where a window holds too few symbols."""
    return demodulate(iq, points)[1]


def demodulate(iq: np.ndarray, points: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """For windows (N, L) of one class: the symbols of each, on `points` at unit power, and its EVM in dB."""
    symbols, evm = [np.empty(0, complex)] * len(iq), np.full(len(iq), np.nan)
    if not len(iq) or iq.shape[1] < 2 * FEWEST_SYMBOLS:
        return symbols, evm
    x, points = unit_power(iq), unit_power(np.asarray(points, complex))
    centre = np.angle((x[:, 1:] * x[:, :-1].conj()).sum(1, keepdims=True))
    x = (x * np.exp(-1j * centre * np.arange(x.shape[1]))).astype(np.complex64)
    rate = _symbol_rate(x)
    usable = np.flatnonzero((rate * x.shape[1] >= FEWEST_SYMBOLS) & x.any(1))
    size = max(1, _CHUNK // x.shape[1])
    for first in range(0, len(usable), size):
        rows = usable[first : first + size]
        found, kept, evm[rows] = _receive(x[rows], rate[rows, None], points)
        for row, values, mask in zip(rows, found, kept, strict=True):
            symbols[row] = values[mask]
    return symbols, evm


def _symbol_rate(x: np.ndarray) -> np.ndarray:
    """Symbols a sample, from the line in the envelope's spectrum. Windows of one rate pool their lines."""
    length, fine = x.shape[1], 8
    envelope = abs(upsample(fft.fft(x * np.sqrt(hann(length))), 2)) ** 2
    envelope -= 2 * envelope.mean(1, keepdims=True) * hann(2 * length)
    lines = abs(fft.rfft(envelope, 2 * fine * length)[:, : int(0.75 * fine * length)]) ** 2
    lines += 1e-5 * lines.mean(1, keepdims=True) + 1e-20
    lines /= np.exp(ndimage.uniform_filter1d(np.log(lines), 32 * fine, axis=1))
    lines = np.log1p(lines)
    lines[:, : 4 * fine] = 0
    return (lines + min(len(x), 64) ** 0.5 * lines.mean(0)).argmax(1) / (fine * length)


def _receive(x: np.ndarray, rate: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, ...]:
    """(symbols, the mask of those clear of the window's ends, EVM) for windows near zero frequency."""
    n, length = x.shape
    spectrum, frequency = fft.fft(x), fft.fftfreq(length)
    factor = int(np.ceil(8 * rate.max() - 0.1)) or 1  # cubic interpolation needs 8 samples a symbol
    count = rate * length
    k = np.arange(int(count.max())) - int(count.max()) // 2
    kept = abs(k) <= count / 2 - np.minimum(_EDGE, count / 6)
    rolloff, centre, period = np.full((n, 1), ROLLOFF), np.zeros((n, 1)), 1 / rate

    def filtered(rolloff: Any, centre: np.ndarray) -> np.ndarray:
        return upsample(spectrum * rrc_response(frequency * period - centre, rolloff), factor)

    # Timing, from the phase of the envelope's line at the middle of the window.
    y, time = filtered(rolloff, centre), np.arange(factor * length) / factor - length / 2
    envelope = power(y) - power(y).mean(1, keepdims=True)
    line = (envelope * np.sqrt(hann(factor * length)) * np.exp(-2j * np.pi * rate * time)).sum(
        1, keepdims=True
    )
    middle = length / 2 - np.angle(line) / (2 * np.pi) * period

    # Carrier, from the line that the M-th power leaves.
    z = interpolate(y, factor * (middle + k * period))[0] * kept
    gain = np.sqrt(kept.sum(1, keepdims=True) / (power(z).sum(1, keepdims=True) + 1e-30))
    ideal, delta = Constellation.of(points), 1e-2
    phase, spin = ideal.carrier(gain * z)
    gain = gain * np.exp(-1j * phase)

    for step in range(_STEPS + 1):
        at, turn = factor * (middle + k * period), gain * np.exp(-1j * spin * k) * kept
        z, slope = (turn * part for part in interpolate(y, at))
        nearest = ideal.nearest(z) * kept
        if step == _STEPS:
            break
        wider, higher = (
            (turn * interpolate(filtered(rolloff + a, centre + b), at)[0] - z) / delta
            for a, b in ((delta, 0), (0, delta))
        )
        effects = [
            nearest,
            1j * nearest,
            -1j * k * nearest,
            factor * slope,
            factor * k * slope,
            wider,
            higher,
        ]
        change = least_squares(np.stack(effects, 1), nearest - z, damping=1e-4).T[..., None]
        gain = gain * np.exp(np.clip(change[0], -0.2, 0.2) + 1j * change[1])
        spin, middle, period = spin + change[2], middle + change[3], period + change[4]
        rolloff, centre = np.clip(rolloff + change[5], 0.05, 1), np.clip(centre + change[6], -0.2, 0.2)
        y = filtered(rolloff, centre)
    # Seven real numbers were fitted, and each takes half a symbol's error away.
    error = power(z - nearest).sum(1) / (1 - 3.5 / kept.sum(1)) + 1e-30
    return z, kept, decibels(error / np.maximum(power(nearest).sum(1), error))
