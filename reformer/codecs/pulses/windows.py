"""Read the pulses of one window, with no knowledge of what came before it."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from reformer.dsp.keying import LEAST_CONTRAST, sliced, two_levels

CLEAR_SWING = 5  # deviations of the lower level, that the upper must lie above it
FITS = 0.1  # the share by which a code may miss a run, and still stand for all of it


class Reading(NamedTuple):
    runs: np.ndarray  # (P, 2)
    frequency: float
    gain: float
    noise: float  # the power between the pulses
    residual: float  # the power that a tone in each pulse leaves, over the whole window


def read_window(x: np.ndarray, smoothing: int, least_gain: float) -> Reading:
    """A window with one level is all on if that is half of `least_gain`, and otherwise idle."""
    envelope = uniform_filter1d(abs(x), smoothing)
    low, high = two_levels(envelope)
    lower = envelope[envelope <= (low + high) / 2]
    if high <= max(LEAST_CONTRAST * low, low + CLEAR_SWING * lower.std()):
        low, high = 0.0, max(least_gain, low)
    runs = sliced(envelope, low, high, smoothing // 2)
    on = np.searchsorted(runs.ravel(), np.arange(len(x))) % 2 == 1
    total = float(np.mean(abs(x) ** 2))
    if not on.any():
        return Reading(runs[:0], 0.0, 0.0, total, total)
    frequency = float(np.angle(np.vdot((x * on)[:-1], (x * on)[1:]))) / (2 * np.pi)
    y = (x * np.exp(-2j * np.pi * frequency * np.arange(len(x))))[on]
    pulse = np.searchsorted(runs[:, 0], np.flatnonzero(on)) - 1
    tones = (np.bincount(pulse, y.real) ** 2 + np.bincount(pulse, y.imag) ** 2) / np.bincount(pulse).clip(1)
    residual = max(total - tones.sum() / len(x), 0.0)
    # The median of noise's power is ln 2 of its mean, and is not lifted by the pulses' edges.
    noise = float(np.median(abs(x[~on]) ** 2)) / np.log(2) if (~on).sum() > smoothing else residual
    return Reading(runs, frequency, float(np.sqrt(np.mean(abs(y) ** 2))), noise, residual)


def spell(
    runs: np.ndarray, length: int, on: np.ndarray, widths: np.ndarray, common: np.ndarray
) -> tuple[list[int], float]:
    """Codes for a window's pulses and gaps, and how much of the first had passed as it began.

    A run that no code fits is spelt with several, and each makes up for the error of those before.
    """
    tokens: list[int] = []
    ends, time, elapsed = np.r_[runs.ravel(), length], 0.0, 0.0
    for index, end in enumerate(ends.tolist()):
        if end <= 0 or time >= length - 1:
            continue
        codes = np.flatnonzero(on == index % 2)
        own, spelt = widths[codes], list[int]()
        cut = not tokens or end >= length - 1  # its true width is unknown
        while not spelt or end - time > own.min() / 2:
            left = end - time
            miss = abs(own - left) + np.where(common[codes], 0, FITS / 2 * own)
            if cut and (own >= left).any():
                choice = np.where(own >= left, own + np.where(common[codes], 0, own.max()), np.inf).argmin()
            elif miss.min() <= FITS * left or not (own < left).any():
                choice = miss.argmin()
            else:
                choice = np.where(own < left, own, 0).argmax()
            spelt.append(int(codes[choice]))
            time += float(own[choice])
            if abs(end - time) <= FITS * left:
                break
        if not tokens:
            elapsed, time = time - end, end
        tokens += spelt
    return tokens, elapsed
